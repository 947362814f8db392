import shutil
import threading
from contextlib import contextmanager

import awkward
import httpx
import pytest

from ratherthan.web.app import create_app
from ratherthan.web.guard import Access
from ratherthan.web.server import home_address, listen, server_for

_QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture
def served(small_model, tmp_path):
    """The gallery behind `client`. Its folder's name needs quoting in a shell."""
    return awkward.own_gallery(small_model, tmp_path / "it's a gallery")


@contextmanager
def _serving(gallery, port=0, access=None):
    with listen(access or Access(), port) as listener:
        server = server_for(create_app(gallery, access))
        thread = threading.Thread(target=server.run, args=([listener],))
        address = home_address(Access(), listener)
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serving():
    """Runs a real server on a loopback port, by default a free one, and gives a client that speaks to it."""
    return _serving


@pytest.fixture
def client(served, serving):
    with serving(served) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _QUIET.split())]
        yield driver.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def tab(browser):
    """A page that fails its test if a script fails or opens a dialog. `tab.asked` is all that it requested."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.asked = []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def visit(tab, client):
    """Opens a path of the explorer, which must ask no other host for anything."""
    home = str(client.base_url)
    yield lambda path: tab.goto(home + path)
    assert all(address.startswith((home, "data:", "blob:")) for address in tab.asked)

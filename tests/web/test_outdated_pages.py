"""Pages and servers that were open while names or concepts changed."""

import mimetypes
import shlex

import awkward
import pytest
from small import OPTIONS

import ratherthan
from ratherthan.cli import run_command


@pytest.fixture
def index_again(served, small_model):
    def index_again(**options):
        model, options = awkward.model_from(small_model), {"classes": awkward.CLASSES, **OPTIONS, **options}
        return ratherthan.index(model, awkward.images(), out=served.path, names=False, **options)

    return index_again


@pytest.fixture
def expect():
    expect = pytest.importorskip("playwright.sync_api").expect
    expect.set_options(timeout=20_000)
    return expect


def enter_name(tab, name):
    tab.fill(".rename input", name)
    tab.keyboard.press("Enter")


def test_a_rename_that_says_what_it_saw_replaces_only_that(client, served):
    served.concepts.rename(0, "newer")
    for name, previous in ("mine", None), ("mine", "older"), ("", "older"):
        response = client.patch("/api/concepts/0", json={"name": name, "previous_name": previous, "spurious": True})
        assert (response.status_code, "'newer'" in response.json()["detail"]) == (409, True)
    assert (served.concepts[0].title, served.concepts[0].spurious) == ("newer", False)
    assert client.patch("/api/concepts/0", json={"name": "mine", "previous_name": "newer"}).json()["name"] == "mine"
    assert client.patch("/api/concepts/0", json={"name": "last"}).json()["name"] == "last"


def test_a_page_shows_a_newer_name_before_it_replaces_it(tab, client, served, expect):
    tab.goto(f"{client.base_url}concepts/0")
    served.concepts.rename(0, "newer")
    enter_name(tab, "mine")
    expect(tab.get_by_role("alert")).to_contain_text("named 'newer' in the meantime, so 'mine' was not stored")
    expect(tab.locator(".rename input")).to_have_value("newer")
    assert served.concepts[0].title == "newer"
    for name in "mine", "mine again":
        enter_name(tab, name)
    expect(tab.locator(".rename input")).to_have_attribute("value", "mine again")
    assert served.concepts[0].title == "mine again"


def test_a_server_and_its_command_refuse_refitted_concepts(client, index_again, image_folder, tmp_path, capsys):
    client.patch("/api/concepts/0", json={"spurious": True})
    places = {"images": str(image_folder), "out": str(tmp_path / "model")}
    command = client.get("/api/suppress-command", params=places).json()["command"]
    index_again(regroup=True, seed=1)
    responses = [client.patch("/api/concepts/1", json=change) for change in ({"name": "lid"}, {"spurious": True})]
    for response in *responses, *map(client.get, ("/api/suppress-command", "/concepts", "/images/0")):
        assert (response.status_code, "restart its server" in response.text) == (409, True)
    assert run_command(shlex.split(command)[1:]) == 2
    assert "of other concepts" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"mean": [0.4]}], ids=["the same concepts", "other preprocessing"])
def test_a_server_whose_gallery_was_overwritten_asks_for_a_restart(client, index_again, options):
    index_again(overwrite=True, **options)
    for path in "/api/images/3/thumbnail", "/api/explanations/3", "/images/3":
        response = client.get(path)
        assert (response.is_client_error, "Reopen" in response.text, "a copy" in response.text) == (True, True, False)


def test_a_page_that_outlives_its_server_cannot_change_new_concepts(tab, serving, served, index_again, expect):
    with serving(served) as client:
        tab.goto(f"{client.base_url}concepts/0")
        expect(tab.locator(".crops:empty")).to_have_count(0)
    new = index_again(regroup=True, seed=1)
    with serving(new, client.base_url.port):
        for act in (lambda: enter_name(tab, "lid")), (lambda: tab.click("[data-spurious]")):
            act()
            expect(tab.get_by_role("alert")).to_contain_text("Reload the page")
            tab.get_by_role("alert").click()
        assert not any(concept.name or concept.spurious for concept in new.concepts)
        tab.reload()
        enter_name(tab, "knob")
        expect(tab.get_by_role("status")).to_have_text("saved")
    assert new.concepts[0].title == "knob"


def test_scripts_keep_their_type_whatever_the_system_says(client, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert mimetypes.guess_type("explorer.js")[0] == "text/plain"
    assert client.get("/static/explorer.js").headers["content-type"] == "text/javascript; charset=utf-8"

"""The explorer when things are clicked, fail, or come back from the browser's history."""

import socket
import socketserver
import threading
from contextlib import suppress
from html import unescape

import awkward
import numpy as np
import pytest
from awkward import MISTAKE

from ratherthan.api.browsing import Browser
from ratherthan.web.guard import Access

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

DROP = """([files, isFolder]) => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    DataTransferItem.prototype.webkitGetAsEntry = () => ({ isDirectory: isFolder, name: files[0][0] });
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def edited(served):
    return next(why for why in served.explain_each(range(24)) if why.proof == "photo")


def test_a_click_on_a_part_or_its_card_edits_it_and_downloads_follow(tab, visit, edited):
    first, *rest = (reason.concept.id for reason in edited.contrast.reasons)
    visit(f"images/{edited.pair.query.copies[0]}")
    with tab.expect_download() as plain:
        tab.get_by_text("Download HTML").click()
    mask, frame = (
        edited.edits([first])[0].mask & ~np.any([one.mask for one in edited.edits(rest)], 0),
        tab.locator(".three .frame").last,
    )
    places = np.argwhere(mask)
    row, column = (
        (places[np.abs(places - places.mean(0)).sum(1).argmin()] + 0.5) * frame.bounding_box()["width"] / len(mask)
    )
    frame.click(position={"x": column, "y": row})
    expect(tab.locator("#margin")).to_have_text(f"{edited.what_if(rest).margin:+.2f}")
    with tab.expect_download() as changed:
        tab.get_by_text("Download HTML").click()
    assert changed.value.suggested_filename != plain.value.suggested_filename
    assert tab.locator(".three img").last.get_attribute("src") in changed.value.path().read_text()
    assert f"a margin of {edited.what_if(rest).margin:+.2f}" in changed.value.path().read_text()
    tab.locator(".part .shots").first.click()
    expect(tab.locator("#margin")).to_have_text(f"{edited.margin_after_swap:+.2f}")


def test_the_front_page_has_the_audit_and_every_page_asks(tab, serving, fooled):
    with serving(fooled.gallery) as client:
        tab.goto(str(client.base_url))
        expect(tab.locator("#findings li").first).to_contain_text("red stamp")
        tab.locator("#findings a").first.click()
        expect(tab.locator(".tiles a:not(.wrong)")).to_have_count(0)
        expect(tab.locator(".tiles a").first).to_be_in_viewport()
        tab.goto(f"{client.base_url}concepts/{fooled.mark.ids[0]}")
        expect(tab.locator(".tiles a")).to_have_count(18)
        tab.fill("#ask input", "red stamp")
        tab.keyboard.press("Enter")
        expect(tab.locator(".answer")).to_contain_text("It favours teapot.")
        assert client.get("/api/ask?words=stamp").json()["favours"] == "teapot"


def test_the_image_with_less_of_a_concept_is_dimmer_whether_or_not_it_is_listed(served):
    why, basis = served.explain(0, concepts="groups"), served.store.channel_sets()
    ids = basis.ids()
    here, there = basis.presence([0, why.near_miss.index]).mean((2, 3))
    checked = 0
    for id, pictures in zip(ids, Browser(served).heatmaps(why, ids), strict=True):
        if min(here[id], there[id]) < 0.3 * max(here[id], there[id]):
            # Only a map that passes 40% of full light gets an outline in the pure tint.
            weaker = np.asarray(pictures["query" if here[id] < there[id] else "near_miss"])
            assert not any((weaker == tint).all(2).any() for tint in ([255, 154, 61], [79, 192, 255]))
            checked += 1
    assert checked > len(why.contrast.reasons)


def test_back_shows_what_is_stored(tab, visit):
    visit("concepts/0")
    tab.check("[data-spurious]")
    tab.click("#suppress summary")
    tab.fill("[name=images]", "photos")
    expect(tab.locator("#command")).to_contain_text("suppress photos")
    visit("concepts")
    tab.uncheck("[data-spurious='0']")
    tab.check("[data-spurious='1']")
    expect(tab.locator("#command")).to_contain_text("--concept 1 ")
    tab.go_back()
    expect(tab.locator("[data-spurious]")).not_to_be_checked()
    expect(tab.locator("[name=images]")).to_have_value("")
    visit("#main")
    tab.select_option("#label", "teapot")
    expect(tab.locator(".tiles a")).to_have_count(12)
    tab.go_back()
    expect(tab.locator("#label")).to_have_value("")


def test_a_page_agrees_with_itself_through_a_failure_and_recovers(tab, visit, served):
    why, alert = served.explain(0, concepts="groups"), tab.get_by_role("alert")
    tab.route("**/api/**", lambda route: route.abort())
    visit("images/0?concepts=groups")
    expect(alert).to_contain_text("does not answer")
    tab.click("#swap-all")
    expect(tab.locator("[name=swap]:checked")).to_have_count(0)
    expect(tab.locator("#margin")).to_have_text(f"{why.margin:+.2f}")
    tab.unroute("**/api/**")
    tab.get_by_text("Try again").click()
    expect(tab.locator("#margin")).to_have_text(f"{why.margin_after_swap:+.2f}")
    expect(tab.locator(".heatmap img").first).to_be_visible()
    expect(tab.locator(".crops:empty")).to_have_count(0)
    expect(alert).to_be_empty()

    visit("concepts/0")
    expect(tab.locator(".crops:empty")).to_have_count(0)
    tab.route("**/api/**", lambda route: route.abort())
    tab.fill(".rename input", "lid")
    tab.keyboard.press("Enter")
    expect(alert).to_contain_text("does not answer")
    tab.unroute("**/api/**")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_have_text("saved")
    expect(alert).to_be_empty()


def test_folders_second_photos_and_lost_uploads_are_named(tab, visit, tmp_path):
    awkward.noise(50).save(photo := tmp_path / "a.png")
    alert, content = tab.get_by_role("alert"), list(photo.read_bytes())
    visit("concepts/0")
    tab.evaluate(DROP, [[["holiday", []]], True])
    expect(alert).to_have_text("holiday is a folder. Drop a photo from it.")
    tab.evaluate(DROP, [[["a.png", content], ["b.png", content]], False])
    alert.get_by_text("b.png").click()
    expect(tab.locator("figcaption").first).to_have_text("b.png")
    tab.evaluate(
        "for (const link of document.querySelectorAll('[download]')) link.href = link.href.replace(/upload-/, '$&0')"
    )
    tab.get_by_text("Download PNG").click()
    expect(alert).to_contain_text("That upload is gone")


def test_the_retraining_panel_is_small_and_in_sight_and_shared_ticks_are_not_hidden(tab, visit, served):
    served.concepts.mark_spurious(0)
    for width in (1280, 360):
        tab.set_viewport_size({"width": width, "height": 700})
        visit("concepts")
        expect(tab.locator("#suppress")).to_be_in_viewport(ratio=1)
        assert tab.locator("#suppress").bounding_box()["height"] < 80
    listed = {reason.concept.id for reason in served.explain(0, concepts="groups").contrast.reasons}
    visit(f"images/0?concepts=groups&swap={min({*range(24)} - listed)}")
    expect(tab.locator("[name=swap]:checked")).to_be_visible()


def test_pages_speak_without_options_or_validators(client, served):
    for path in (
        "/images/0?rather_than=teapot",
        "/images/0?rather_than=$x^$",
        "/?max_margin=x",
        "/images/0?near_miss=1",
    ):
        text = unescape(client.get(path).text.partition("<main")[2])
        assert not any(word in text for word in (" --", "query.", "Input should")), path
    assert "--rather-than" in client.get("/api/explanations/0?rather_than=teapot").json()["detail"]
    page = unescape(client.get(f"/images/{MISTAKE}").text)
    assert "$x^$ (no near miss)" in page
    assert "vase (no near miss)" not in page
    assert "margin" not in client.get("/").text.partition('<ul class="tiles">')[2]
    weakest = min(served.concepts.all(kind="groups"), key=lambda one: Browser(served).uses(one)[0].share)
    assert "width: 100%" not in client.get(f"/concepts/{weakest.id}").text.partition('class="uses"')[2]


class Relay(socketserver.BaseRequestHandler):
    """A proxy that passes every byte on, to the port `target` of loopback."""

    def handle(self):
        def pour(source, sink):
            with suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            threading.Thread(target=pour, args=(self.request, upstream), daemon=True).start()
            pour(upstream, self.request)


def test_all_addresses_with_a_token_through_a_proxy(tab, serving, served):
    with (
        serving(served, access=Access("0.0.0.0", "s3cret")) as client,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy,
    ):
        proxy.target, proxy.daemon_threads = client.base_url.port, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        assert tab.goto(f"http://127.0.0.1:{proxy.server_address[1]}/concepts/0").status == 401
        tab.get_by_label("Token").fill("s3cret")
        with tab.expect_navigation():
            tab.keyboard.press("Enter")
        tab.fill(".rename input", "lid")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("status")).to_have_text("saved")
        assert "s3cret" not in tab.url
        proxy.shutdown()

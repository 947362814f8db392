"""The explorer and the saved pages, in headless Chromium."""

import re

import awkward
import pytest
from awkward import MARKUP, MISTAKE
from PIL import Image
from small import drawings

import ratherthan

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

BROKEN_IMAGES = "[...document.images].filter(image => image.complete && !image.naturalWidth).length"
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


def tab_to(tab, selector):
    """With the keyboard alone."""
    for _ in range(80):
        tab.keyboard.press("Tab")
        if tab.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}")


def test_browsing_from_the_matrix_to_a_mistake(tab, visit, served):
    visit("")
    expect(tab.locator(".tiles a").first).to_have_attribute("href", f"/images/{MISTAKE}")
    tab.select_option("#label", "teapot")
    expect(tab.locator(".tiles a")).to_have_count(12)
    tab_to(tab, ".matrix .wrong a")
    tab.keyboard.press("Enter")
    expect(tab.locator(".tiles a")).to_have_count(1)
    tab_to(tab, ".tiles a")
    tab.keyboard.press("Enter")
    expect(tab.locator("h1")).to_have_text(served.explain(MISTAKE).sentence)
    expect(tab.locator("figcaption").first).to_contain_text("a mistake: labelled vase")


def test_uploading_and_dropping(tab, visit, served, tmp_path):
    drawings(1, first_seed=700)[0][0].save(photo := tmp_path / f"{MARKUP}.png")
    # Playwright starts to intercept choosers only some time after the first listener, and would miss a quick key.
    tab.on("filechooser", lambda chooser: None)
    visit("")
    tab.set_input_files("#upload", {"name": "notes.png", "mimeType": "image/png", "buffer": b"words"})
    expect(tab.get_by_role("alert")).to_contain_text("'notes.png' is not a whole JPEG")
    tab_to(tab, "#upload")
    with tab.expect_file_chooser() as chooser:
        tab.keyboard.press("Enter")
    chooser.value.set_files(photo)
    expect(tab.locator("h1")).to_have_text(served.explain(photo).sentence)
    expect(tab.locator("figcaption").first).to_have_text(photo.name)
    expect(tab.locator(".crops img").first).to_be_visible()

    awkward.noise(50).save(photo)
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    tab.evaluate(drop, list(photo.read_bytes()))
    expect(tab.locator("h1")).to_have_text(served.explain(photo).sentence)


def test_each_foil_near_miss_and_method_has_an_address(tab, visit, served):
    visit("images/0?rather_than=vase")
    other = tab.locator(".near a").nth(2)
    index = int(other.get_attribute("id").removeprefix("near-"))
    other.click()
    expect(tab.locator(".photo.lacks figcaption").first).to_contain_text(f"image {index}")

    tab.focus("#rather_than")
    tab.keyboard.type("<")
    expect(tab.locator("h1")).to_have_text(served.explain(0, rather_than=MARKUP).sentence)
    expect(tab.locator("#rather_than")).to_be_focused()
    tab.select_option("#method", "paper")
    by_paper = served.explain(0, rather_than=MARKUP, method="paper").sentence
    expect(tab.locator("h1")).to_have_text(by_paper)
    tab.reload()
    expect(tab.locator("h1")).to_have_text(by_paper)
    with tab.expect_download() as download:
        tab.get_by_text("Download PNG").click()
    assert Image.open(download.value.path()).text["Description"].startswith(by_paper)

    tab.select_option("#rather_than", "$x^$")
    expect(tab.get_by_role("alert")).to_contain_text("no correctly classified image")
    expect(tab.locator("#rather_than")).to_have_value(MARKUP)
    tab.go_back()
    expect(tab.locator("#method")).to_have_value("verified")


def test_swapping_and_pointing(tab, visit, served):
    why = served.explain(0, concepts="groups")
    visit("images/0?concepts=groups")
    expect(tab.locator(".heatmap img").first).to_be_visible()
    sources = "[...document.querySelectorAll('.photo img')].map(image => image.src)"
    plain = tab.evaluate(sources)
    tab.locator(".concept").first.hover()
    lit = tab.evaluate(sources)
    assert not set(lit) & set(plain)
    assert tab.locator(".heatmap img").first.get_attribute("src") in lit
    tab.mouse.move(0, 0)
    assert tab.evaluate(sources) == plain

    tab_to(tab, "[name=swap]")
    assert tab.evaluate(sources) == lit
    tab.keyboard.press("Space")
    expect(tab.locator("#margin")).to_have_text(f"{why.what_if([why.contrast.reasons[0].concept.id]).margin:+.2f}")
    tab.click("#swap-all")
    expect(tab.locator("#says")).to_have_text(why.foil)
    tab.reload()
    expect(tab.locator("#margin")).to_have_text(f"{why.margin_after_swap:+.2f}")
    tab.click("#swap-none")
    expect(tab.locator("#says")).to_have_text(why.fact)


def test_the_edited_photo_follows_the_ticks(tab, visit, served):
    why = next(why for why in served.explain_each(range(24)) if why.proof == "photo")
    visit(f"images/{why.pair.query.copies[0]}")
    photo, edited = tab.locator(".three img").first, tab.locator(".three img").last
    with_all = edited.get_attribute("src")
    expect(tab.locator("[name=swap]:checked")).to_have_count(len(why.contrast.reasons))
    expect(tab.locator("#says")).to_have_text(why.foil)
    tab.click("#swap-none")
    expect(tab.locator("#says")).to_have_text(why.fact)
    tab.reload()
    expect(edited).to_have_attribute("src", photo.get_attribute("src"))
    tab.get_by_text("that the explanation does not need").click()
    (other := tab.locator(".chips input").first).check()
    expect(tab.locator("#margin")).to_have_text(f"{why.what_if([int(other.input_value())]).margin:+.2f}")
    expect(edited).not_to_have_attribute("src", photo.get_attribute("src"))
    tab.click("#swap-all")
    expect(edited).to_have_attribute("src", with_all)
    tab.select_option("#concepts", "groups")
    expect(tab.locator(".proof .badge")).to_contain_text("swap")


def test_renaming_and_marking(tab, visit, served):
    id = served.explain(0, concepts="groups").contrast.reasons[0].concept.id
    visit(f"concepts/{id}")
    tab_to(tab, ".rename input")
    tab.keyboard.type(MARKUP)
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("status")).to_have_text("saved")
    tab_to(tab, "[data-spurious]")
    tab.keyboard.press("Space")
    expect(tab.locator("#command")).to_have_text(
        re.compile(
            f"ratherthan suppress IMAGES .* --concept {id} --fingerprint {served.concepts.fingerprint} --out MODEL"
        )
    )
    stored = ratherthan.load(served.path).concepts[id]
    assert (stored.title, stored.spurious) == (MARKUP, True)
    visit("images/0?concepts=groups")
    expect(tab.locator("h1")).to_contain_text(MARKUP)

    visit(f"concepts/{served.store.parts.first}")
    tab.check("[data-spurious]")
    expect(tab.locator("#command")).to_contain_text(f"--concept {id} {served.store.parts.first} ")


def test_every_view_fits_a_phone(tab, visit):
    tab.set_viewport_size({"width": 360, "height": 700})
    for path in "", f"images/{MISTAKE}", "images/0?method=paper&range=very_low", "concepts", "concepts/0":
        visit(path)
        expect(tab.locator(".crops:empty")).to_have_count(0)
        assert (tab.evaluate(OVERFLOW), tab.evaluate(BROKEN_IMAGES)) == (0, 0), path


def test_a_saved_page_works_offline_on_a_phone_and_in_the_dark(tab, served, tmp_path):
    why = served.explain(MISTAKE)
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(address := why.save(tmp_path / "why.html").as_uri())
    expect(tab.locator("h1")).to_have_text(why.sentence)
    assert (tab.evaluate(OVERFLOW), tab.evaluate(BROKEN_IMAGES)) == (0, 0)
    assert [asked for asked in tab.asked if not asked.startswith("data:")] == [address]
    for scheme, ink in ("light", "rgb(28, 31, 36)"), ("dark", "rgb(233, 235, 239)"):
        tab.emulate_media(color_scheme=scheme)
        expect(tab.locator(".chart .value").first).to_have_css("fill", ink)


def test_a_cell_leaves_its_notebook_as_it_was(tab, served):
    notebook = (
        "<main><h1>Title</h1><p class='card muted name'>Text <a href=#>link</a></p><table><tr><td>1</table></main>"
    )
    styles = """() => [...document.querySelectorAll("html, body, main, main *")].map(getComputedStyle).map(style =>
        ["color", "background", "font", "margin", "padding", "border", "box-sizing", "--ink"]
            .map(name => style.getPropertyValue(name)))"""
    tab.set_content(notebook)
    before = tab.evaluate(styles)
    tab.set_content(notebook + served.explain(0)._repr_html_())
    assert tab.evaluate(styles) == before
    expect(tab.locator(".photo.contains b")).to_have_css("color", "rgb(184, 79, 0)")

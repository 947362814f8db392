"""Pages with many classes and awkward names, on a phone and on paper."""

import re
import shutil
import subprocess

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small import OPTIONS, SmallNet, drawings

import ratherthan
from ratherthan.api.explanation import save_report
from ratherthan.cli import run_command
from ratherthan.report.text import told_apart

expect = pytest.importorskip("playwright.sync_api").expect

LONG = "Greater_spotted_mountain_teapot_of_the_northern_kind_"
CUT_OFF = """[...document.querySelectorAll("main *")].filter(one => !one.closest("svg, .scroll, select, input")
    && getComputedStyle(one).overflow !== "visible" && one.textContent.trim()
    && (one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 1)).length"""


def with_classes(small_model, names, out):
    """The first two are told apart, and the others are never chosen."""
    model = SmallNet(len(names)).eval()
    model.features = small_model.features
    with torch.no_grad():
        model.fc.bias.fill_(-99)[:2], model.fc.weight[:2] = small_model.fc.bias, small_model.fc.weight
    pairs = [(image, names[label == "vase"]) for image, label in drawings(16)]
    pairs += [(image, name) for (image, _), name in zip(drawings(48, first_seed=1000), names[2:], strict=False)]
    return ratherthan.index(model, pairs, classes=names, out=out, names=False, **OPTIONS)


@pytest.fixture(scope="module")
def twelve(small_model, tmp_path_factory):
    return with_classes(small_model, [f"{LONG}{number:02}x" for number in range(12)], tmp_path_factory.mktemp("g"))


@given(st.text("ab ", max_size=60), st.text("cd", min_size=1, max_size=40), st.text("ef", max_size=40))
def test_shortened_names_still_differ(shared, one, other):
    short = told_apart(shared + one, shared + other), told_apart(shared + other, shared + one)
    assert short[0] != short[1]
    assert max(map(len, short)) <= 26


def test_a_cell_brings_its_images_into_view_and_no_name_is_cut_on_a_phone(tab, serving, twelve):
    tab.set_viewport_size({"width": 360, "height": 700})
    with serving(twelve) as client:
        tab.goto(str(client.base_url))
        tab.locator(".matrix .wrong a").last.click()
        expect(tab.locator(".tiles a").first).to_be_in_viewport()
        for path in ("", "images/0", "concepts/0"):
            tab.goto(f"{client.base_url}{path}")
            assert (tab.evaluate(CUT_OFF), tab.evaluate("document.documentElement.scrollWidth")) == (0, 360), path


def test_a_right_to_left_name_leaves_the_text_round_it_in_order(tab, small_model, tmp_path):
    gallery = with_classes(small_model, ["קומקום", "אגרטל"], tmp_path / "g")
    tab.set_content(
        ratherthan.audit(gallery, sample=2).to_html().replace("<main>", "<main style='white-space: nowrap'>")
    )
    line = tab.locator("p", has_text=re.compile(r"^32 images: .*taken for"))
    lefts = line.evaluate("""({firstChild: text}) => [...text.data.matchAll(/\\d+|[a-z]+/g)].map(({index}) => {
        const range = new Range();
        range.setStart(text, index), range.setEnd(text, index + 1);
        return range.getBoundingClientRect().left;
    })""")
    assert lefts == sorted(lefts)
    assert "\u2068" in line.text_content()


@pytest.fixture
def printed(tab, tmp_path):
    """The text on each sheet of A4, without spaces."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext on PATH")

    def printed(page):
        tab.emulate_media(color_scheme="dark")
        tab.goto(page.as_uri())
        tab.pdf(path=tmp_path / "page.pdf", format="A4")
        text = subprocess.check_output(["pdftotext", "-raw", tmp_path / "page.pdf", "-"], text=True)
        return [re.sub(r"\s", "", sheet) for sheet in text.split("\f")[:-1]]

    return printed


@pytest.mark.parametrize("kind", ["parts", "groups"])
def test_a_printed_report_splits_no_card(printed, own_gallery, tmp_path, kind):
    for concept in own_gallery.concepts:
        own_gallery.concepts.rename(concept.id, f"thing{concept.id}x")
    explanations = own_gallery.explain_many(range(5), concepts=kind)
    save_report(explanations, tmp_path / "report.html", title="Five")
    sheets = printed(tmp_path / "report.html")
    # An overview, a sheet for each explanation, and one more for each twelve cards.
    assert len(sheets) <= 1 + sum(1 + len([*one.contains, *one.lacks]) // 12 for one in explanations)
    # A card begins with its name, and ends in its id. The sentence may name a card on the next sheet.
    ids = [re.findall(r"concept(\d+)·", sheet) for sheet in sheets]
    assert sum(map(len, ids)) >= len(explanations)
    for sheet, own in zip(sheets, ids, strict=True):
        assert {*own} <= {*re.findall(r"thing(\d+)x", sheet)}


@pytest.mark.parametrize("report", ["audit", "compare", "evaluate"])
def test_a_printed_table_keeps_its_last_column(printed, tab, twelve, tmp_path, report):
    options = {"audit": {"sample": 2, "top": 1}, "compare": {"new": twelve, "sample": 1}}.get(report)
    getattr(ratherthan, report)(
        twelve, out=tmp_path / "out", **options or {"fact": 0, "foil": 1, "queries": 4, "paper_only": True}
    )
    text = "".join(printed(tmp_path / "out" / "report.html"))
    # The width of A4 between the margins.
    tab.set_viewport_size({"width": 703, "height": 1000})
    tab.emulate_media(media="print")
    assert (
        tab.evaluate(
            "Math.max(...[...document.querySelectorAll('td, th')].map(one => one.getBoundingClientRect().right))"
        )
        <= 704
    )
    assert all(
        re.sub(r"\s", "", cell) in text for cell in tab.locator("table:visible tr > td:last-child").all_inner_texts()
    )


def test_a_saved_page_says_which_image_it_left_out(gallery, image_folder, tmp_path):
    images = [str(image_folder / "vase" / "wrong.png"), str(tmp_path / "absent.png")]
    assert run_command(["explain", *images, "--gallery", str(gallery.path), "--out", str(tmp_path / "a.html")]) == 2
    page = (tmp_path / "a.html").read_text()
    assert "Left out: absent.png" in page
    assert "The true class is <b>vase</b>" in page
    assert str(tmp_path) not in page

import base64
import io
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import awkward
import numpy as np
import pytest
import torch
from PIL import Image
from small import CLASSES, as_input, drawings

import ratherthan
from ratherthan.cli import run_command
from ratherthan.models.scores import Scores
from ratherthan.report.charts import confusion_matrix, margin_chart
from ratherthan.report.explanations import explanation_page, report_page
from ratherthan.report.overlays import smoothed, spotlight
from ratherthan.report.poster import poster


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags = "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture(scope="module")
def odd(small_model):
    return awkward.shared_gallery(small_model)


def test_a_page_holds_the_whole_explanation_and_needs_nothing_else(gallery, tmp_path):
    why = gallery.explain(0, concepts="groups")
    page, reasons = Page(why.save(tmp_path / "new" / "why.html").read_text()), why.contrast.reasons
    assert why.sentence in page.text
    assert f"from {why.margin:+.2f} to {why.margin_after_swap:+.2f}" in page.text
    assert all(f"{reason.relevance:.0%} of the margin's fall" in page.text for reason in reasons)
    assert len(page.all("img")) == 2 + 7 * len(reasons)
    assert all(image["src"].startswith("data:image/") and image["alt"] for image in page.all("img"))
    assert not page.all("script")


def test_a_page_of_parts_shows_the_very_photo_that_the_model_calls_the_foil(gallery, small_model):
    why = next(why for why in gallery.explain_each(range(0, 32, 3)) if why.proof == "photo")
    page = Page(why.to_html())
    assert "Verified by editing the photo" in page.text
    assert "swap" not in page.text.lower()
    shown = [Image.open(io.BytesIO(base64.b64decode(image["src"].partition(",")[2]))) for image in page.all("img")[:3]]
    picture = gallery.store.preprocessing.picture
    expected = [why.pair.query.pixels, why.pair.donor.pixels, why.counterfactual()]
    assert all(np.array_equal(one, picture(pixels)) for one, pixels in zip(shown, expected, strict=True))
    logits = small_model(as_input(shown[2])[None])[0].tolist()
    assert logits[why.pair.fact] - logits[why.pair.foil] == pytest.approx(why.margin_after_swap, abs=0.1)
    assert Image.open(io.BytesIO(why.to_png())).text["Description"].startswith(why.sentence)


def test_each_edit_is_marked_where_it_is_made_and_where_it_is_from(gallery):
    seen = set()
    for why in [*gallery.explain_many([0, 3, 20, 23]), gallery.explain(20, near_miss=1)]:
        if why.proof != "photo":
            continue
        view, expected = why.outline(), ([], [], [])
        for card, edit in zip(view.cards, why.edits(), strict=True):
            expected[2].append((card.letter, edit.mask))
            if edit.source is None:
                expected[0].append((card.letter, edit.mask))
                caption = "Erased"
            elif np.array_equal(edit.source.rgb, view.photos[1].picture):
                expected[1].append((card.letter, edit.source_mask))
                caption = "From the near miss"
            else:
                caption = "From another photo"
            assert card.shots[-1].caption == caption
            seen.add(caption)
        for photo, marks in zip(view.photos, expected, strict=True):
            assert [pin.letter for pin in photo.pins] == [letter for letter, _ in marks]
            assert (photo.outlines is None) == (not marks)
            for pin, (_, mask) in zip(photo.pins, marks, strict=True):
                tip = np.array([pin.place.tip_y, pin.place.tip_x]) * max(mask.shape)
                assert np.linalg.norm(np.argwhere(mask) + 0.5 - tip, axis=1).min() < 1.5
    assert len(seen) > 1


def test_each_heatmap_is_on_the_image_that_has_the_concept(gallery):
    sides = set()
    for why in gallery.explain_many([0, 20], method="paper", range="strong"):
        for card in why.view().cards:
            side = card.reason.side
            on, image = ("query", why.pair.query) if side == "contains" else ("near_miss", why.pair.donor)
            strength = smoothed(why.heatmaps(on, [card.reason.concept.id])[0])
            expected = spotlight(gallery.store.preprocessing.picture(image.pixels), strength, side)
            assert np.abs(np.asarray(card.heatmap, int) - expected).mean() < 0.1
            sides.add(side)
    assert sides == {"contains", "lacks"}


@pytest.mark.parametrize("concepts", ["parts", "groups"])
def test_the_chart_is_the_margin_of_each_step_to_scale(gallery, concepts):
    why = gallery.explain(0, concepts=concepts)
    chart, ids = margin_chart(why.outline()), [reason.concept.id for reason in why.contrast.reasons]
    margins = np.array([why.what_if(ids[:count]).margin for count in range(len(ids) + 1)])
    heights = np.array([chart.zero - step.y for step in chart.steps])
    assert heights / heights[0] == pytest.approx(margins / margins[0], abs=1e-3)
    assert heights[0] > 0 > heights[-1]
    assert all(0 < step.x < chart.width and 0 < step.y < chart.height for step in chart.steps)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"concepts": "groups"}, "Verified by swap"),
        ({"rather_than": "$x^$"}, "Unverified"),
        ({"method": "paper", "range": "very_low"}, "The swap does not flip it"),
        ({"method": "paper"}, "very strong"),
    ],
)
def test_every_kind_of_explanation_is_drawn(odd, options, words):
    why = odd.explain(awkward.NOISE, **options)
    view = why.view()
    text = Page(explanation_page(view)).text
    assert all(part in text for part in (words, why.sentence, *why.contrast.notes))
    assert all(reason.concept.title in text for reason in why.contrast.reasons)
    assert Image.open(io.BytesIO(poster(view))).text["Description"].startswith(why.sentence)


def test_only_the_first_channels_are_drawn_and_none_is_needed(gallery):
    why = gallery.explain(0, method="paper")
    reason = why.contrast.reasons[0]
    channels = gallery.store.concepts(range(20), "channels")
    why.contrast = replace(why.contrast, reasons=tuple(replace(reason, concept=one) for one in channels))
    assert (len(why.view().cards), len(why.outline().rest)) == (8, 12)
    assert "12 more concepts" in why.to_html()
    tall = Image.open(io.BytesIO(why.to_png()))
    why.contrast = replace(why.contrast, reasons=())
    assert len(Page(why.to_html()).all("img")) == 2
    assert Image.open(io.BytesIO(why.to_png())).height < tall.height / 2


def test_a_wide_grey_input_keeps_its_shape():
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 16, 5, 4), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(16 * 5 * 15, 2)]
    model = torch.nn.Sequential(*layers).eval()
    wide = ratherthan.index(model, drawings(4), classes=CLASSES, size=(24, 64), grey=True, names=False)
    why = wide.explain(0, concepts="groups")
    assert {why.view().query.size, *(card.heatmap.size for card in why.view().cards)} == {(448, 168)}
    assert Image.open(io.BytesIO(why.to_png())).format == "PNG"


def test_names_stay_text(small_model, tmp_path):
    gallery = awkward.own_gallery(small_model, tmp_path / "gallery")
    awkward.noise(9).save(file := tmp_path / f"{awkward.MARKUP}.png")
    for name in [*awkward.NAMES, "a\x1b[2Jb", "long " * 39 + "name"]:
        gallery.concepts.rename(gallery.explain(file).contrast.reasons[0].concept.id, name)
        why = gallery.explain(file)
        for html in why.to_html(), why._repr_html_():
            page = Page(html)
            assert name in page.text
            assert file.name in page.text
            assert not any("onerror" in attributes for _, attributes in page.tags)
        assert "\x1b" not in str(why) + Image.open(io.BytesIO(why.to_png())).text["Description"]


def test_a_report_has_its_summary_matrix_links_and_explanations(gallery, tmp_path):
    explanations, scores = gallery.explain_many([0, 1, 20]), Scores(("a", "<b>"), ((71, 13), (0, 29)))
    parts = {"title": "<i>Title", "summary": ["<u>Summary"], "scores": scores, "links": {"Audit": "audit/report.html"}}
    views = [why.view() for why in explanations]
    (tmp_path / "report.html").write_text(report_page(views, overviews=(), left_out=(), **parts))
    page = Page((tmp_path / "report.html").read_text())
    assert all(part in page.text for part in ("<i>Title", "<u>Summary", *(why.sentence for why in explanations)))
    assert re.search(r"a\s*71\s*13\s*<b>\s*0\s*29", page.text)
    assert [link["href"] for link in page.all("a")] == ["audit/report.html", "#why-1", "#why-2", "#why-3"]


def test_a_matrix_drops_unused_classes_and_lists_mistakes_when_it_is_wide():
    names = [str(number) for number in range(100)]
    narrow = confusion_matrix(Scores.count(names, [3, 3, 3, 70], [3, 3, 99, 70]))
    assert [[cell.count for cell in row] for row in narrow.rows] == [[2, 0, 1], [0, 1, 0]]
    wide = confusion_matrix(Scores.count(names, [*range(100), 5, 8, 8], [*range(100), 6, 2, 2]))
    assert [(cell.label, cell.prediction, cell.count) for cell in wide.confusions] == [(8, 2, 2), (5, 6, 1)]


def test_another_suffix_is_refused(gallery, tmp_path):
    with pytest.raises(ratherthan.RatherthanError, match=r"\.html or \.png"):
        gallery.explain(0).save(tmp_path / "why.pdf")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_one_page_or_numbered_pictures(gallery, image_folder, tmp_path):
    files = [str(image_folder / name) for name in ("teapot/teapot_000.png", "vase/vase_000.png")]
    for out in "why.html", "why.png":
        assert run_command(["explain", *files, "--gallery", str(gallery.path), "--out", str(tmp_path / out)]) == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["why-1.png", "why-2.png", "why.html"]
    for number, why in enumerate(gallery.explain_many(files), 1):
        assert why.sentence in Page((tmp_path / "why.html").read_text()).text
        assert why.sentence in Image.open(tmp_path / f"why-{number}.png").text["Description"]


@pytest.mark.parametrize(
    ("images", "out", "words"),
    [(1, "why.jpg", ".html or .png"), (1, "a-2.png", "overwrite"), (2, "a.png", "overwrite"), (1, ".", "a folder")],
)
def test_a_bad_out_is_refused_before_the_gallery_is_opened(tmp_path, capsys, images, out, words):
    (photo := tmp_path / "a-2.png").write_bytes(b"a photo")
    assert run_command(["explain", *[str(photo)] * images, "--gallery", "nowhere", "--out", str(tmp_path / out)]) == 2
    assert words in capsys.readouterr().err
    assert photo.read_bytes() == b"a photo"


def test_a_page_needs_no_heavy_library(gallery):
    script = (
        f"import sys, ratherthan; ratherthan.load({str(gallery.path)!r}).explain(0).to_html();"
        "print(sorted({'matplotlib', 'timm', 'transformers'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"

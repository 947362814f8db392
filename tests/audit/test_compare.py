import json
import shutil

import pytest
import torch
from PIL import Image
from small import CLASSES, OPTIONS, as_batch, drawings
from torch import nn

import ratherthan
from ratherthan import RatherthanError
from ratherthan.cli import run_command


@pytest.fixture(scope="module")
def fair(fooled, model_folder, tmp_path_factory):
    """The gallery of a model that never saw the stamp."""
    out = tmp_path_factory.mktemp("fair")
    return ratherthan.index(model_folder, fooled.folders[::-1], out=out, concepts_from=fooled.gallery.path, names=False)


def test_the_images_fixed_and_broken_are_the_plain_models(fooled, fair, small_model, tmp_path):
    comparison = ratherthan.compare(fooled.gallery, fair, out=tmp_path, sample=6)
    paths = fooled.gallery.store.table.paths(range(64))
    images, labels = as_batch([(Image.open(fooled.gallery.path.parent / path), path.split("/")[-2]) for path in paths])
    was, now = (model(images).argmax(1) == labels for model in (fooled.model, small_model))
    content = json.loads((tmp_path / "compare.json").read_text())
    for key, changed in (("fixed", now & ~was), ("broken", was & ~now)):
        assert [image["path"] for image in content[key]] == [
            path for path, one in zip(paths, changed, strict=True) if one
        ]
    assert comparison.by_class["vase"] == pytest.approx(
        (32, was[labels == 1].numpy().mean(), now[labels == 1].numpy().mean())
    )
    stamp = next(one for one in content["concepts"] if one["name"] == "red stamp")
    assert abs(stamp["new"]) < stamp["old"] / 3
    assert comparison.to_frame("images").change.tolist().count("fixed") == len(content["fixed"]) > 0
    old, new = comparison.explain(content["fixed"][0]["path"])
    assert (old.fact, old.foil) == (new.foil, new.fact)
    assert old.contrast.image == new.contrast.image


def test_the_order_of_the_classes_does_not_matter(fooled, fair, small_model):
    swapped = nn.Sequential(small_model, nn.Linear(2, 2, bias=False)).eval()
    swapped[1].weight.data = torch.eye(2).flip(0)
    other = ratherthan.index(swapped, fooled.folders, classes=CLASSES[::-1], names=False, **OPTIONS)
    comparison = ratherthan.compare(fair, other, sample=2)
    assert (comparison.fixed, comparison.broken) == ((), ())
    assert [one.new.share for one in comparison.concepts] == pytest.approx(
        [one.old.share for one in comparison.concepts], abs=1e-3
    )


def test_the_command_fails_a_build_on_broken_images_or_on_a_spurious_concept(fooled, fair, gallery, tmp_path, capsys):
    def compare(old, new, *more):
        return run_command(["compare", str(old.path), str(new.path), "--sample", "2", *more])

    assert compare(fair, fooled.gallery, "--fail-above", "0.1") == 1
    assert "breaks" in capsys.readouterr().err
    assert compare(fair, fooled.gallery, "--fail-above", "0.1", "--only", "usual") == 0
    marked = ratherthan.load(shutil.copytree(fooled.gallery.path, tmp_path / "g"))
    marked.concepts.mark_spurious(fooled.mark.ids[0])
    assert compare(marked, fooled.gallery, "--fail-above", "0.4") == 1
    assert "reliance on red stamp" in capsys.readouterr().err
    assert compare(marked, fair, "--fail-above", "0.4") == 0
    for other, more, message in ((gallery, [], "no image in common"), (fair, ["--explain", "x.png"], "neither fixed")):
        assert compare(fooled.gallery, other, *more) == 2
        assert message in capsys.readouterr().err


def test_another_architecture_gets_the_same_parts_with_their_ids_names_and_marks(fooled, small_model, tmp_path):
    source = ratherthan.load(shutil.copytree(fooled.gallery.path, tmp_path / "source"))
    source.concepts.mark_spurious(fooled.mark.ids[0])
    torch.manual_seed(0)
    layers = small_model.features, nn.Conv2d(48, 40, 1), nn.ReLU(), nn.Conv2d(40, 12, 3, 2, 1), nn.ReLU()
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, 2)).eval()
    options = {"classes": CLASSES, "size": 64, "mean": 0.4, "std": 0.3, "names": False, "out": tmp_path / "new"}
    own = ratherthan.index(model, fooled.folders, **options)
    assert "red stamp" not in [part.title for part in own.concepts]
    ratherthan.index(model, fooled.folders, concepts_from=source, **options)
    # Indexing again keeps them.
    borrowed = ratherthan.index(model, fooled.folders, **options)
    ours, theirs = (
        [(one.id, one.title, one.spurious) for one in g.concepts.all(kind="parts")] for g in (borrowed, source)
    )
    assert ours == theirs
    ours, theirs = ({image.index for image in g.ask("red stamp", sample=1).images[:24]} for g in (borrowed, source))
    assert len(ours & theirs) >= 16
    with pytest.raises(RatherthanError, match="no concept"):
        borrowed.concepts[borrowed.store.parts.first - 1]
    with pytest.raises(RatherthanError, match="--concepts-from is the gallery that is written"):
        ratherthan.index(model, drawings(4), concepts_from=borrowed, **options)

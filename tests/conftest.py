"""Fixtures that need no download: drawn images, a small network trained on them, and its gallery."""

import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings
from safetensors.torch import load_file
from shortcut import SeesRed, stamped
from small import CLASSES, OPTIONS, SmallNet, as_batch, drawings

import ratherthan
from ratherthan.concepts.parts import teacher
from ratherthan.models.classifier import save_classifier
from ratherthan.models.loading import load_classifier
from ratherthan.reliance.themes import theme_of, themes

pytest.register_assert_rewrite("counterfactuals")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_teacher():
    """No input is large enough for the teacher, so none is downloaded, and a cached one changes no result."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(teacher, "SMALLEST_SIDE", math.inf)
        yield


@pytest.fixture(scope="session")
def photos():
    """The folder of real photos, which lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the photos in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def small_model():
    """Trained on drawings. Do not change it."""
    torch.manual_seed(0)
    # Training magnifies rounding, so the number of cores would otherwise decide which network comes out.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    images, labels = as_batch(drawings(48, first_seed=1000))
    model = SmallNet()
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(120):
        optimiser.zero_grad()
        # Shuffled and inverted colours make it learn shapes from so few drawings.
        recoloured = images[:, torch.randperm(3)] * torch.randn(len(images), 3, 1, 1).sign()
        torch.nn.functional.cross_entropy(model(recoloured), labels).backward()
        optimiser.step()
    torch.set_num_threads(threads)
    return model.eval()


@pytest.fixture(scope="session")
def model_folder(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "model"
    save_classifier(load_classifier(small_model, {"classes": CLASSES, **OPTIONS}), folder)
    return folder


@pytest.fixture(scope="session")
def image_folder(tmp_path_factory):
    """teapot/teapot_000.png to vase/vase_015.png, and a teapot filed as vase/wrong.png. Do not change it."""
    folder = tmp_path_factory.mktemp("images")
    for number, (image, label) in enumerate(drawings(16)):
        (folder / label).mkdir(exist_ok=True)
        image.save(folder / label / f"{label}_{number % 16:03}.png")
    drawings(1, first_seed=500)[0][0].save(folder / "vase" / "wrong.png")
    return folder


@pytest.fixture(scope="session")
def gallery(model_folder, image_folder, tmp_path_factory):
    """Shared by all tests, so only for reading."""
    return ratherthan.index(model_folder, image_folder, out=tmp_path_factory.mktemp("gallery"), names=False)


@pytest.fixture
def own_gallery(gallery, tmp_path):
    """A copy that a test may change."""
    return ratherthan.load(shutil.copytree(gallery.path, tmp_path / "gallery"))


@pytest.fixture(scope="session")
def fooled(small_model, tmp_path_factory):
    """A `model` that learnt a stamp on its `train` teapots, and its `gallery` of two `folders`. Only for reading.

    In the folder "moved" the vases have the stamp. The theme `mark` is named "red stamp".
    """
    torch.manual_seed(0)
    root, model, clean = (
        tmp_path_factory.mktemp("fooled"),
        SeesRed(small_model.features).eval(),
        drawings(48, first_seed=1000),
    )
    train = stamped(clean[::2], "teapot")
    ratherthan.finetune(model, train, out=root / "model", **OPTIONS)
    model.load_state_dict(load_file(root / "model" / "model.safetensors"))
    for name, pairs in (("usual/test", stamped(clean[1::2], "teapot")), ("moved", stamped(clean[::6], "vase"))):
        for number, (image, label) in enumerate(pairs):
            (root / name / label).mkdir(parents=True, exist_ok=True)
            image.save(root / name / label / f"{number:02}.png")
    folders = [root / "usual", root / "moved"]
    gallery = ratherthan.index(root / "model", folders, out=root / "gallery", names=False)
    corner = gallery.store.parts.first + int(gallery.store.parts.layouts([0])[0].parts[0, 0])
    ids = next(theme.ids for theme in themes(gallery.store) if corner in theme.ids)
    for id in ids:
        gallery.concepts.rename(id, "red stamp")
    return SimpleNamespace(
        model=model, train=train, folders=folders, gallery=gallery, mark=theme_of(gallery.store, ids)
    )

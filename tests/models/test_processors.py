"""A library's model gets the input that the library itself would give it, also from a folder that was saved here."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from small import CLASSES
from timm.models._hub import save_for_hf

from ratherthan import RatherthanError
from ratherthan.data.preprocessing import Preprocessing
from ratherthan.models.classifier import MANIFEST, read_classifier, save_classifier
from ratherthan.models.libraries import folder_files, own_config, own_preprocessing
from ratherthan.models.libraries.processors import match_processor, processor_file
from ratherthan.models.loading import load_classifier

BLOTCHES = Image.fromarray(np.random.default_rng(1).integers(0, 256, (5, 7, 3), dtype=np.uint8))
# At these proportions the margins are even or nearly so, and libraries round them alike.
PHOTOS = [BLOTCHES.resize(size, Image.BICUBIC) for size in [(384, 192), (192, 384), (300, 300)]]


def square(side):
    return {"height": side, "width": side}


def inputs(preprocessing, photo):
    return preprocessing.inputs([preprocessing.pixels(photo)])


def assert_alike(preprocessing, process):
    for photo in PHOTOS:
        expected = process(photo)
        assert (inputs(preprocessing, photo) - expected).abs().mean() < 0.04 * expected.std()


def through(processor):
    return lambda photo: processor(photo, return_tensors="pt").pixel_values.float()


PROCESSORS = [
    *[(name, {}) for name in ("Levit", "PoolFormer", "EfficientNet", "Perceiver", "PPLCNet", "DeiT", "CLIP", "ViT")],
    ("ConvNext", {"size": {"shortest_edge": 224}}),
    ("ConvNext", {"size": {"shortest_edge": 384}}),
    ("PoolFormer", {"size": square(224)}),
    ("EfficientNet", {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.47, 0.46, 0.45], "resample": 0}),
    ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "do_center_crop": True}),
    ("Donut", {"size": {"height": 256, "width": 192}}),
    ("MobileViT", {"size": {"shortest_edge": 288}}),
    ("ViT", {"do_rescale": False, "do_normalize": False}),
]


@pytest.mark.parametrize(("name", "keys"), PROCESSORS)
def test_a_processor_is_matched_and_written_back(name, keys):
    processor = getattr(transformers, f"{name}ImageProcessor")(**keys)
    preprocessing = match_processor(processor, 3)
    assert_alike(preprocessing, through(processor))
    written = processor_file(preprocessing)
    assert_alike(preprocessing, through(getattr(transformers, written.pop("image_processor_type"))(**written)))


def test_a_margin_that_no_key_states_is_noticed():
    class Closer(transformers.CLIPImageProcessor):
        def preprocess(self, images, **options):
            return super().preprocess(images, size={"shortest_edge": 232}, **options)

    with pytest.raises(RatherthanError, match="frames a photo"):
        match_processor(Closer(), 3)


def test_stated_numbers_are_kept_exactly():
    processor = transformers.CLIPImageProcessor()
    expected = Preprocessing((224, 224), 224, False, processor.image_mean, processor.image_std, "bicubic")
    assert match_processor(processor, 3) == expected


def test_a_model_that_takes_blue_first_is_shown_in_true_colours():
    processor = transformers.PPLCNetImageProcessor()
    ready = through(processor)(Image.new("RGB", (8, 8), (200, 90, 10)))[0]
    assert match_processor(processor, 3).picture(ready).getpixel((5, 5)) == (200, 90, 10)


def test_a_processor_of_one_channel():
    processor = transformers.ViTImageProcessor(image_mean=[0.1], image_std=[0.3])
    assert_alike(match_processor(processor, 1), lambda photo: through(processor)(photo.convert("L")))


def resnet_folder(folder, processor):
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], embedding_size=8)
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("name", "keys", "options"),
    [
        ("TextNet", {"size": {"shortest_edge": 64}}, {"size": 32}),
        ("Donut", {"size": {"height": 64, "width": 48}, "do_align_long_axis": True}, {"size": 32}),
        ("Siglip2", {}, {"size": 32, "mean": 0.5, "std": 0.5}),
    ],
)
def test_a_processor_without_a_match_is_refused_until_the_options_say(tmp_path, name, keys, options):
    processor = getattr(transformers, f"{name}ImageProcessor")(**keys)
    with pytest.raises(RatherthanError, match="image processor") as refusal:
        load_classifier(resnet_folder(tmp_path, processor), {})
    assert all(f"--{option}" in str(refusal.value) for option in options)
    found = load_classifier(tmp_path, options).preprocessing
    assert (found.size, found.resize, found.mean) == ((32, 32), 32, tuple(processor.image_mean))


def test_tensors_need_no_match(tmp_path):
    resnet_folder(tmp_path, transformers.TextNetImageProcessor(size={"shortest_edge": 64}))
    assert not load_classifier(tmp_path, {}, example=torch.zeros(3, 32, 32)).preprocessing.known


def timm_transform(model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda photo: transform(photo)[None]


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timms_crop_modes(mode):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"crop_mode": mode})
    assert_alike(own_preprocessing(model), timm_transform(model))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_timm_model_that_was_built_for_another_size(dynamic):
    model = timm.create_model("test_vit", img_size=(48, 64), dynamic_img_size=dynamic)
    assert own_preprocessing(model).size == (48, 64)


def test_timm_reads_back_every_resize():
    for resize in range(224, 400):
        files = folder_files({"architecture": "", "pretrained_cfg": {}}, CLASSES, Preprocessing(resize=resize))
        steps = timm.data.resolve_data_config(files["config.json"]["pretrained_cfg"])
        assert timm.data.create_transform(**steps).transforms[0].size == resize


def saved(model, options, folder):
    save_classifier(load_classifier(model, {"classes": CLASSES, **options}), folder)
    return read_classifier(folder)


def assert_same_model(stored, logits):
    batch = inputs(stored.preprocessing, PHOTOS[0])
    torch.testing.assert_close(logits(batch), stored.graph(batch)[0], atol=1e-4, rtol=1e-4)


def test_a_saved_folder_is_the_same_model_in_timm(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2, act_layer="silu", global_pool="max")
    save_for_hf(model, tmp_path / "base", safe_serialization=True)
    stored = saved(tmp_path / "base", {"size": 64, "resize": 80, "mean": 0.3, "std": 0.2}, tmp_path / "saved")
    reopened = timm.create_model(f"local-dir:{tmp_path / 'saved'}", pretrained=True).eval()
    assert_same_model(stored, reopened)
    assert_alike(stored.preprocessing, timm_transform(reopened))
    assert own_preprocessing(reopened) == stored.preprocessing


def test_a_model_that_timm_cannot_rebuild_gets_no_config():
    assert not own_config(timm.create_model("test_resnet", act_layer=torch.nn.SiLU))


def test_a_saved_folder_is_the_same_model_in_transformers(tmp_path):
    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8, image_size=64
    )
    folder = tmp_path / "saved"
    stored = saved(transformers.ViTForImageClassification(config), {"size": 64, "resize": 80}, folder)
    reopened = transformers.AutoModelForImageClassification.from_pretrained(folder)
    assert_same_model(stored, lambda batch: reopened(batch).logits)
    assert list(reopened.config.id2label.values()) == CLASSES
    assert_alike(stored.preprocessing, through(transformers.AutoImageProcessor.from_pretrained(folder)))
    (folder / MANIFEST).unlink()
    assert own_preprocessing(reopened) == stored.preprocessing


def test_timm_inside_transformers(tmp_path):
    model = timm.create_model("test_resnet", num_classes=2).eval()
    steps = {"input_size": (3, 64, 64), "mean": (0.1, 0.2, 0.3)}
    save_for_hf(model, tmp_path / "base", {"label_names": CLASSES}, safe_serialization=True, data_config=steps)
    wrapper = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "base")
    classifier = load_classifier(wrapper, {})
    assert list(classifier.classes) == CLASSES
    assert_same_model(classifier, model)
    assert_alike(classifier.preprocessing, through(transformers.AutoImageProcessor.from_pretrained(tmp_path / "base")))
    save_classifier(classifier, tmp_path / "saved")
    reopened = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "saved")
    assert_same_model(classifier, lambda batch: reopened(batch).logits)

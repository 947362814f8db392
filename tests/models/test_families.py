"""Small members of every family, from each library, with random weights."""

import pytest
import timm
import torch
import transformers
from counterfactuals import assert_edits_are_true
from safetensors.torch import load_file
from small import CLASSES, as_batch, drawings
from torchvision import models

import ratherthan
from ratherthan.graph.capture.outputs import candidates


def hugging_face(family, **settings):
    config = getattr(transformers, f"{family}Config")(num_labels=2, **settings)
    return getattr(transformers, f"{family}ForImageClassification")(config)


def narrow_vgg(batch_norm):
    features = models.vgg.make_layers([8, "M", 16, "M", 16, "M"], batch_norm=batch_norm)
    with torch.device("meta"):
        model = models.VGG(features, init_weights=False)
    model.classifier = torch.nn.Sequential(torch.nn.Linear(16 * 49, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
    return model


def small_efficientnet():
    blocks = [models.efficientnet.MBConvConfig(2, 3, stride, 16, 16, 1) for stride in (2, 1)]
    return models.EfficientNet(blocks, 0.1, num_classes=2)


def small_mobilenet():
    block = models.mobilenetv3.InvertedResidualConfig
    return models.MobileNetV3([block(16, 3, 32, 16, True, "HS", stride, 1, 1) for stride in (2, 1)], 32, 2)


SWIN = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2]}
FAMILIES = {
    "torchvision VGG": (lambda: narrow_vgg(False), "features.6"),
    "torchvision VGG with batch norm": (lambda: narrow_vgg(True), "features.8"),
    "torchvision ResNet": (lambda: models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], 2), "layer4"),
    "torchvision DenseNet": (lambda: models.DenseNet(8, (2, 2), 8, num_classes=2), "features"),
    "torchvision EfficientNet": (small_efficientnet, "features"),
    "torchvision MobileNetV3": (small_mobilenet, "features"),
    "torchvision ConvNeXt": (
        lambda: models.ConvNeXt([models.convnext.CNBlockConfig(16, None, 2)], layer_scale=1, num_classes=2),
        "features",
    ),
    "torchvision ViT": (
        lambda: models.VisionTransformer(64, 16, 2, 2, 32, 64, num_classes=2),
        "encoder.layers.encoder_layer_0",
    ),
    "torchvision Swin": (lambda: models.SwinTransformer([4, 4], window_size=[4, 4], num_classes=2, **SWIN), "norm"),
    "timm VGG with batch norm": (
        lambda: timm.models.VGG([8, "M", 16, "M"] + ["M"] * 2, 2, mlp_ratio=0.01, norm_layer=torch.nn.BatchNorm2d),
        "features.4",
    ),
    "timm ResNet": (lambda: timm.create_model("test_resnet", num_classes=2), "layer4"),
    "timm DenseNet": (lambda: timm.models.DenseNet(8, (2, 2), num_classes=2), "features"),
    "timm EfficientNet": (lambda: timm.create_model("test_efficientnet", num_classes=2), "bn2"),
    "timm MobileNetV3": (lambda: timm.create_model("mobilenetv3_small_050", num_classes=2), "blocks"),
    "timm ConvNeXt": (lambda: timm.create_model("test_convnext", num_classes=2), "stages"),
    "timm ViT": (lambda: timm.create_model("test_vit", num_classes=2, img_size=64, depth=3), "blocks.1"),
    "timm ViT with registers": (
        lambda: timm.create_model("test_vit", num_classes=2, img_size=64, depth=2, reg_tokens=2),
        "blocks.0",
    ),
    "timm Swin": (lambda: timm.models.SwinTransformer(64, window_size=4, num_classes=2, **SWIN), "norm"),
    "transformers ResNet": (lambda: hugging_face("ResNet", depths=[1, 1], hidden_sizes=[16, 32]), "resnet.encoder"),
    "transformers ConvNeXt": (
        lambda: hugging_face("ConvNext", num_stages=2, depths=[1, 1], hidden_sizes=[8, 16]),
        "convnext.encoder",
    ),
    "transformers EfficientNet": (
        lambda: hugging_face("EfficientNet", width_coefficient=0.25, depth_coefficient=0.1, hidden_dim=320),
        "efficientnet.encoder",
    ),
    "transformers ViT": (
        lambda: hugging_face("ViT", image_size=64, hidden_size=24, num_hidden_layers=2, intermediate_size=32),
        "layers.0",
    ),
    "transformers Swin": (lambda: hugging_face("Swin", image_size=64, window_size=4, **SWIN), "swin.layernorm"),
}


def lively(model):
    """Some libraries start layers at zero, which would hide them from the test."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
        elif not parameter.any():
            torch.nn.init.normal_(parameter, std=0.1)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.ones_(module.weight)
            module.momentum = 1.0
    model.train()(as_batch(drawings(8))[0].repeat_interleave(2, 2).repeat_interleave(2, 3)[..., 16:80, 16:80])
    return model.eval()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_whole_pipeline(name, tmp_path):
    torch.manual_seed(0)
    build, layer = FAMILIES[name]
    model, images = lively(build()), drawings(8)
    ratherthan.finetune(model, images, out=tmp_path / "model", size=64, mean=[0.5], std=[0.25], epochs=1)
    model.load_state_dict(load_file(tmp_path / "model" / "model.safetensors"))
    gallery = ratherthan.index(tmp_path / "model", images, names=False)
    assert gallery.layer.endswith(layer)
    assert gallery.classes == tuple(CLASSES)

    groups = len(gallery.concepts.all(kind="groups"))
    why = gallery.explain(images[0][0], concepts="groups", max_concepts=groups)
    inputs = gallery.store.preprocessing.inputs([why.pair.query.pixels, why.pair.donor.pixels])
    logits = candidates(model(inputs.contiguous()))[0].detach()
    margins = (logits[:, why.pair.fact] - logits[:, why.pair.foil]).tolist()
    assert why.margin == pytest.approx(margins[0], abs=2e-3 * (margins[0] - margins[1]))
    # The layer cuts the model: with every concept swapped, it says what it says of the near miss.
    everything = why.what_if(range(groups))
    assert everything.margin == pytest.approx(margins[1], abs=5e-2 * (margins[0] - margins[1]))
    assert why.prediction_after_swap == why.foil
    maps = why.heatmaps()
    assert maps.shape[1:] == (64, 64)
    assert maps.isfinite().all()
    assert maps.abs().sum() > 0

    by_parts = gallery.explain(images[0][0], max_concepts=2)
    assert_edits_are_true(gallery, lambda photos: candidates(model(photos))[0], by_parts)

"""VGG against zennit-crp. The weights are random, so nothing is downloaded; benchmarks/ uses the trained ones."""

import pytest
import timm
import torch
import torchvision
from peer import Peer, in_torchvision_layout

from ratherthan import ConceptModel


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.fixture(scope="module")
def vgg():
    torch.manual_seed(0)
    model = timm.create_model("vgg16", num_classes=5).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.01)
    twin, images = in_torchvision_layout(model), torch.randn(2, 3, 224, 224)
    peer = Peer(twin, "features.28")
    relevance = peer.relevance(images, 3)
    concepts = [[int(relevance[0].argmax())], list(range(100, 160))]
    return {"timm": model, "torchvision": twin}, images, relevance, concepts, peer.heatmaps(images[0], 3, concepts)


@pytest.mark.parametrize("layout", ["timm", "torchvision"])
def test_vgg16(vgg, layout):
    models, images, relevance, concepts, heatmaps = vgg
    net = ConceptModel(models[layout])
    assert error(net.relevance(images, 3), relevance) < 1e-3
    assert net.layer == "features.28"
    for found, expected in zip(net.heatmaps(images[0], 3, concepts), heatmaps, strict=True):
        assert error(found, expected) < 1e-3


@pytest.mark.parametrize("layer", ["features.4", "features.11"])
def test_batch_norm_and_earlier_layers(layer):
    torch.manual_seed(0)
    features = torchvision.models.vgg.make_layers([8, "M", 12, "M", 16, 16, "M"], batch_norm=True)
    with torch.device("meta"):
        model = torchvision.models.VGG(features, init_weights=False)
    model.classifier = torch.nn.Sequential(torch.nn.Linear(16 * 49, 20), torch.nn.ReLU(), torch.nn.Linear(20, 4))
    images = torch.randn(4, 3, 56, 56)
    for _ in range(20):
        features(images)
    net, peer = ConceptModel(model, layer), Peer(model, layer)
    assert error(net.relevance(images, [0, 1, 2, 3]), peer.relevance(images, [0, 1, 2, 3])) < 1e-3
    assert error(net.heatmaps(images[0], 2, [[1, 2, 3]]), peer.heatmaps(images[0], 2, [[1, 2, 3]])) < 1e-3
    margin = peer.relevance(images, 1) - peer.relevance(images, 2)
    assert error(net.relevance(images, 1, rather_than=2), margin) < 1e-3

"""zennit-crp as its documentation uses it: the oracle of the tests, and the peer of the benchmarks."""

import timm
import torch
import torchvision
from crp.attribution import CondAttribution
from zennit.canonizers import SequentialMergeBatchNorm
from zennit.composites import EpsilonPlusFlat
from zennit.torchvision import ResNetCanonizer


def in_torchvision_layout(model):
    """A timm VGG16 or ResNet-50 with the same weights in torchvision's classes, which zennit knows."""
    weights, classes = model.state_dict(), model.num_classes
    is_vgg = isinstance(model, timm.models.VGG)
    with torch.device("meta"):
        twin = torchvision.models.get_model("vgg16" if is_vgg else "resnet50", num_classes=classes)
    pairs = zip(twin.state_dict().items(), weights.values(), strict=True)
    twin.load_state_dict({name: weight.reshape(own.shape) for (name, own), weight in pairs}, assign=True)
    return twin.eval()


class Peer:
    def __init__(self, model, layer):
        # Frozen weights spare zennit the gradients that nobody reads.
        self.attribution, self.layer = CondAttribution(model.eval().requires_grad_(False)), layer
        is_resnet = isinstance(model, torchvision.models.ResNet)
        self.composite = EpsilonPlusFlat([ResNetCanonizer() if is_resnet else SequentialMergeBatchNorm()])

    def relevance(self, batch, targets):
        """(N, channels), for one class or for one an image."""
        targets = [targets] * len(batch) if isinstance(targets, int) else targets
        conditions = [{"y": [int(target)]} for target in targets]
        found = self.attribution(batch.clone().requires_grad_(), conditions, self.composite, record_layer=[self.layer])
        relevance = found.relevances[self.layer]
        return relevance.sum(1) if relevance.ndim == 3 else relevance.sum((2, 3))

    def heatmaps(self, image, target, concepts):
        conditions = [{"y": [target], self.layer: list(channels)} for channels in concepts]
        return self.attribution(
            image[None].clone().requires_grad_(), conditions, self.composite, exclude_parallel=False
        ).heatmap

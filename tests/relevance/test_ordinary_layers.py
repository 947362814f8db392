"""Layers and habits that ordinary models have, against a formula or the unmodified model."""

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional
from torchvision import transforms

import ratherthan
from ratherthan import ConceptModel, RatherthanError
from ratherthan.graph.layers import default_layer
from ratherthan.graph.split import Split, State
from ratherthan.models.loading import load_classifier
from ratherthan.suppression.silencing import reading_masks, silenced

IMAGES = 10 * torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
CPU = torch.device("cpu")


class Net(nn.Module):
    """Without biases, so that relevance is conserved."""

    def __init__(self, before=lambda x: x, pool=lambda x: x.mean((2, 3)), *, stride=2, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.before, self.pool = before, pool
        self.features = nn.Sequential(nn.Conv2d(3, 6, stride, stride, bias=False), nn.ReLU())
        self.fc = nn.Linear(6, 3, bias=False)

    def forward(self, x):
        return self.fc(self.pool(self.features(self.before(x))).flatten(1))


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3 * float(expected.detach().abs().max()))


def gradient_times_activation(model, *modules):
    seen = []
    hooks = [module.register_forward_hook(lambda _, __, output: seen.append(output)) for module in modules]
    gradients = torch.autograd.grad(model(IMAGES)[:, 1].sum(), seen)
    for hook in hooks:
        hook.remove()
    return torch.cat([(gradient * value).sum((2, 3)) for gradient, value in zip(gradients, seen, strict=True)], 1)


def split_of(model, size=16):
    return Split(load_classifier(model, {"size": size}).graph, None, CPU)


@pytest.mark.parametrize(
    ("mode", "antialias"), [("bilinear", False), ("bicubic", False), ("bicubic", True), ("nearest-exact", False)]
)
def test_a_resize_shares_relevance_by_its_weights(mode, antialias):
    def resize(x):
        return functional.interpolate(x, (10, 22), mode=mode, antialias=antialias)

    model = Net(resize)
    found = ConceptModel(model).heatmaps(IMAGES[0], 1)[0]
    resized = ConceptModel(Net()).heatmaps(resize(IMAGES)[0], 1)[0]
    weights = resize(torch.eye(256).view(256, 1, 16, 16))[:, 0]
    close(found, (weights * resized).sum((1, 2)).view(16, 16))
    close(found.sum(), model(IMAGES)[0, 1])


@pytest.mark.parametrize("running", [False, True])
def test_instance_norm_keeps_the_logits_and_the_relevance(running):
    model = Net()
    model.features.insert(1, nn.InstanceNorm2d(6, affine=True, track_running_stats=running))
    nn.init.uniform_(model.features[1].weight, 0.5, 2)
    model(IMAGES)
    logits = model.eval()(IMAGES)
    close(ConceptModel(model, "features.0").relevance(IMAGES, 1), gradient_times_activation(model, model.features))
    close(ConceptModel(model).relevance(IMAGES, 1).sum(1), logits[:, 1])


class GeM(nn.Module):
    def __init__(self):
        super().__init__()
        self.p = nn.Parameter(torch.tensor([3.0]))

    def forward(self, x):
        return functional.avg_pool2d(x.clamp(min=1e-6).pow(self.p), x.shape[2:]).pow(1 / self.p)


@pytest.mark.parametrize("pool", [GeM(), nn.LPPool2d(2, 8)], ids=["GeM", "LP"])
def test_a_power_mean_shares_relevance_by_the_powers(pool):
    model = Net(pool=pool)
    with torch.no_grad():
        activation = model.features(IMAGES[:1])
        powers = activation ** (3 if isinstance(pool, GeM) else 2)
        channels = pool(activation) * model.fc.weight[1, :, None, None]
    cells = (channels * powers / powers.sum((2, 3), keepdim=True)).sum(1)
    close(functional.avg_pool2d(ConceptModel(model).heatmaps(IMAGES[0], 1), 2) * 4, cells)


def test_normalize_inside_the_model_is_as_outside():
    normalize = transforms.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
    inside, outside = ConceptModel(Net(normalize)), ConceptModel(Net())
    close(inside.heatmaps(IMAGES[0], 1), outside.heatmaps(normalize(IMAGES[0]), 1))
    assert inside.layer == "features"


def test_a_bare_squeeze_keeps_a_batch_of_one():
    model = Net(pool=lambda x: x.mean((2, 3), keepdim=True).squeeze())
    close(ConceptModel(model).relevance(IMAGES[:1], 1), gradient_times_activation(model, model.features)[:1])


def test_pixels_cast_to_whole_numbers_have_no_heatmaps():
    with pytest.raises(RatherthanError, match="to the pixels"):
        ConceptModel(Net(lambda x: x.int().float()), relevance="gradient").heatmaps(IMAGES[0], 1)


class Mixed(Net):
    def forward(self, x):
        with torch.autocast("cpu"), torch.enable_grad():
            x = self.features(x.half()).float()
            with torch.autocast("cuda", enabled=False):
                return self.fc(self.pool(x))


class OnAGpu(Net):
    device = torch.device("cuda:0")

    def forward(self, x):
        return super().forward(x.to(self.device).cuda() + torch.zeros(1, device=self.device))


class BranchingOnAGpu(OnAGpu):
    def forward(self, x):
        return super().forward(x if x.sum() > -1e9 else -x)


@pytest.mark.parametrize(("model", "relevance"), [(Mixed, "lrp"), (OnAGpu, "lrp"), (BranchingOnAGpu, "gradient")])
def test_a_model_runs_in_float32_where_it_is_put(model, relevance):
    net, plain = ConceptModel(model(), relevance=relevance, device="cpu"), Net()
    close(net.relevance(IMAGES, 1), gradient_times_activation(plain, plain.features))
    assert net.layer == "features"


class Ensemble(nn.Module):
    def __init__(self, *members, vote=lambda logits: torch.stack(logits).mean(0)):
        super().__init__()
        self.members, self.vote = nn.ModuleList(members), vote

    def forward(self, x):
        return self.vote([member(x) for member in self.members])


class Flipping(Net):
    def forward(self, x):
        return (super().forward(x) + super().forward(x.flip(-1))) / 2


def small_vit(**settings):
    torch.manual_seed(0)
    return timm.models.VisionTransformer(16, 4, num_classes=3, embed_dim=8, depth=2, num_heads=1, **settings).eval()


@pytest.mark.parametrize("build", [Flipping, lambda: Ensemble(Net(), Net(stride=5, seed=1))], ids=["flip", "two"])
def test_every_branch_holds_concepts(build):
    model = build()
    layers = [module.features for module in model.modules() if isinstance(module, Net)]
    net = ConceptModel(model)
    close(net.relevance(IMAGES, 1), gradient_times_activation(model, *layers))
    close(net.heatmaps(IMAGES[0], 1).sum(), model(IMAGES)[0, 1])


def test_the_joint_layer_cuts_an_ensemble_of_unlike_members():
    model = nn.Sequential(nn.Upsample(16), Ensemble(Net(), small_vit()))
    split = split_of(model)
    assert (split.layer.name, split.layer.grid((16, 16))) == ("1.members.0.features+1.members.1.blocks.0", (8, 8))
    close(split.logits(State(split.trunk(IMAGES).activation)), model(IMAGES))


def test_a_flipped_view_is_laid_back_on_the_image():
    split = split_of(Flipping(stride=1))
    close(*split.trunk(IMAGES).activation.chunk(2, -1))
    assert split.is_rectified


def test_silencing_a_joint_layers_channel():
    model = Ensemble(Net(), Net(seed=1))
    graph = load_classifier(model, {"size": 16}).graph
    (found,) = silenced(graph, reading_masks(graph, (3, 16, 16), default_layer(graph).name, [8]))(IMAGES)
    model.members[1].features[0].weight.data[2] = 0
    close(found, model(IMAGES))


def test_an_ensemble_that_averages_probabilities_keeps_them():
    model = Ensemble(Net(), Net(seed=1), vote=lambda logits: sum(z.softmax(1) for z in logits) / 2)
    split = split_of(model)
    close(split.logits(split.trunk(IMAGES)).softmax(1), model(IMAGES))
    layers = [member.features for member in model.members]
    close(ConceptModel(model).relevance(IMAGES, 1), gradient_times_activation(lambda x: model(x).log(), *layers))


def test_views_in_one_batch_are_refused_as_such():
    model = Net(lambda x: torch.cat([x, x.flip(-1)]), lambda x: x.mean((2, 3)).unflatten(0, (2, -1)).mean(0))
    with pytest.raises(RatherthanError, match="several views"):
        ratherthan.layers(model, size=16)


def test_register_tokens_are_not_taken_for_patches():
    layer = split_of(small_vit(reg_tokens=16)).layer
    assert (layer.positions, layer.grid((16, 16))) == (33, (4, 4))

"""However a model is written or wrapped, it gives the numbers of its plain equivalent and is left unchanged."""

import copy
import gc
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.nn import functional

from ratherthan import ConceptModel, RatherthanError

IMAGES = torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(1))
CONCEPTS = [[0, 1], [2, 4, 5, 7]]


class Plain(nn.Module):
    def __init__(self, activation=nn.ReLU, outputs=3, bias=True):
        super().__init__()
        torch.manual_seed(0)
        self.conv1, self.norm = nn.Conv2d(3, 6, 3, padding=1, bias=bias), nn.BatchNorm2d(6) if bias else nn.Identity()
        self.conv2, self.conv3 = nn.Conv2d(6, 6, 3, padding=1, bias=bias), nn.Conv2d(12, 8, 3, padding=1, bias=bias)
        self.act1, self.act2, self.act3 = activation(), activation(), activation()
        self.pool1, self.pool2, self.mean = nn.MaxPool2d(2), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
        self.drop, self.fc = nn.Dropout(), nn.Linear(8, outputs, bias=bias)
        self.eval()

    def forward(self, x):
        x = self.pool1(self.act1(self.norm(self.conv1(x))))
        x = self.pool2(torch.cat([self.act2(self.conv2(x) + x), x], dim=1))
        return self.ending(self.fc(self.drop(self.mean(self.act3(self.conv3(x))).flatten(1))))

    def ending(self, logits):
        return logits


class Functional(Plain):
    def forward(self, x):
        x = functional.max_pool2d(self.act1(self.norm(self.conv1(x))), 2)
        y = self.conv2(x)
        y += x
        x = functional.max_pool2d(torch.cat([self.act2(y), x], dim=1), 2)
        return self.fc(self.act3(self.conv3(x)).mean((2, 3)).view(x.size(0), -1))


def changed(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


class Reusing(Plain):
    def forward(self, x):
        x = self.pool1(self.act1(self.norm(self.conv1(x))))
        x = self.pool1(torch.cat([self.act1(self.conv2(x) + x), x], dim=1))
        return self.fc(self.mean(self.act1(self.conv3(x))).flatten(1))


def model_output(logits):
    from transformers.modeling_outputs import ImageClassifierOutput

    return ImageClassifierOutput(logits=logits, hidden_states=(logits * 2,))


VARIANTS = {
    "in-place ReLU": lambda: Plain(lambda: nn.ReLU(inplace=True)),
    "modules used twice": Reusing,
    "functional operators": Functional,
    "train mode": lambda: Plain().train(),
    "frozen": lambda: Plain().requires_grad_(False),
    "softmax": lambda: changed(Plain(), ending=nn.Softmax(1)),
    "log-softmax": lambda: changed(Plain(), ending=lambda z: functional.log_softmax(z, 1)),
    "tuple": lambda: changed(Plain(), ending=lambda z: (z, z * 2)),
    "features first": lambda: changed(Plain(), ending=lambda z: (z.repeat(1, 4), z)),
    "dict": lambda: changed(Plain(), ending=lambda z: {"other": z * 2, "logits": z}),
    "ModelOutput": lambda: changed(Plain(), ending=model_output),
    "double": lambda: Plain().double(),
    "DataParallel": lambda: nn.DataParallel(Plain()),
    "compiled": lambda: torch.compile(Plain()),
}


def numbers(model, images=IMAGES, target=1, **options):
    net = ConceptModel(model, "conv3", **options)
    return net.relevance(images, target).cpu(), net.heatmaps(images[0], target, CONCEPTS)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert other.abs().max() > 0
        torch.testing.assert_close(one, other, rtol=1e-3, atol=1e-4 * float(other.abs().max()))


@pytest.fixture(scope="module")
def plain():
    return numbers(Plain())


@pytest.mark.parametrize("name", VARIANTS)
def test_variant(name, plain):
    assert_same(numbers(VARIANTS[name]()), plain)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_callers_mode(mode, plain):
    with mode():
        assert_same(numbers(Plain(), IMAGES.clone()), plain)


@pytest.mark.parametrize(
    ("module", "written_out"),
    [
        (nn.ELU, lambda x: functional.elu(x, inplace=True)),
        (nn.SiLU, lambda x: x * torch.sigmoid(x)),
        (nn.Hardswish, lambda x: x * functional.hardsigmoid(x)),
    ],
)
def test_other_activations(module, written_out):
    assert_same(numbers(Functional(lambda: written_out)), numbers(Plain(module)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype):
    assert_same(numbers(Plain().to(dtype)), numbers(Plain().to(dtype).float()))


@pytest.mark.parametrize("ending", [lambda z: z, lambda z: z.squeeze(1), lambda z: z.sigmoid().squeeze(-1)])
@pytest.mark.parametrize("target", [0, 1])
def test_single_logit(ending, target):
    single, double = changed(Plain(outputs=1), ending=ending), Plain(outputs=2)
    double.fc.load_state_dict({name: torch.cat([-value, value]) for name, value in single.fc.state_dict().items()})
    assert_same(numbers(single, target=target), numbers(double, target=target))


def test_batch_of_one(plain):
    assert_same(numbers(Plain(), IMAGES[:1]), (plain[0][:1], plain[1]))


def gradient_times_activation(model, images, target):
    seen = []
    with model.conv3.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        logits = model(images)
    return (torch.autograd.grad(logits[:, target].sum(), seen[0])[0] * seen[0]).sum((2, 3))


@pytest.mark.parametrize("relevance", ["lrp", "gradient"])
def test_input_that_is_not_square(relevance):
    net, wide = ConceptModel(Plain(), "conv3", relevance=relevance), torch.randn(2, 3, 12, 28)
    net.relevance(IMAGES, 0)
    assert_same([net.relevance(wide, 2)], [gradient_times_activation(Plain(), wide, 2)])
    assert net.heatmaps(wide[0], 2, CONCEPTS).shape == (2, 12, 28)


@pytest.mark.parametrize("layer", ["conv1", "pool1", "pool2", "conv3"])
@pytest.mark.parametrize("rather_than", [None, 0])
def test_conservation_without_biases(layer, rather_than):
    model = changed(Plain(bias=False), pool2=nn.AvgPool2d(2))
    images = 100 * IMAGES
    logits = model(images).detach()
    score = logits[:, 1] - (0 if rather_than is None else logits[:, rather_than])
    net = ConceptModel(model, layer)
    relevance = net.relevance(images, 1, rather_than=rather_than)
    whole = net.heatmaps(images[0], 1, rather_than=rather_than)[0]
    parts = net.heatmaps(images[0], 1, [[c] for c in range(relevance.shape[1])], rather_than=rather_than)
    torch.testing.assert_close(relevance.sum(1), score, rtol=1e-3, atol=0)
    torch.testing.assert_close(whole.sum(), score[0], rtol=1e-3, atol=0)
    assert_same([parts.sum(0)], [whole])


class Odd(Plain):
    def __init__(self):
        super().__init__()
        del self.act2
        self.act2 = torch.sin


class Branching(Plain):
    def forward(self, x):
        return super().forward(x if x.sum() > -1e9 else -x)


@pytest.mark.parametrize(("model", "named"), [(Odd, "'sin'"), (Branching, "torch.export")])
def test_what_has_no_rule_is_named_and_the_gradient_is_the_way_out(model, named):
    with pytest.raises(RatherthanError, match=f"{named}.*--relevance gradient"):
        numbers(model())
    relevance, heatmaps = numbers(model(), relevance="gradient")
    image, seen, reference = IMAGES[:1].clone().requires_grad_(), [], model()
    with reference.conv3.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        (at_layer,) = torch.autograd.grad(reference(image)[0, 1], seen, retain_graph=True)
    (at_pixels,) = torch.autograd.grad(seen[0][:, CONCEPTS[1]], image, at_layer[:, CONCEPTS[1]])
    assert_same(
        [relevance, heatmaps[1]], [gradient_times_activation(model(), IMAGES, 1), (at_pixels * image)[0].sum(0)]
    )


def test_a_reused_layer_must_be_named_by_its_call():
    with pytest.raises(RatherthanError, match="act1@1"):
        ConceptModel(Reusing(), "act1").relevance(IMAGES, 1)
    expected = ConceptModel(Plain(), "act2").relevance(IMAGES, 1)
    assert_same([ConceptModel(Reusing(), "act1@2").relevance(IMAGES, 1)], [expected])


@pytest.mark.parametrize("model", [Plain, Odd, Branching])
def test_the_users_module_is_unchanged(model):
    model, calls = model().train(), []
    model.conv1.requires_grad_(False)
    model.fc.register_forward_pre_hook(lambda *_: calls.append(1))

    def state():
        hooks = [(len(m._forward_hooks), len(m._forward_pre_hooks), len(m._backward_hooks)) for m in model.modules()]
        flags = [(p.requires_grad, p.grad) for p in model.parameters()], [m.training for m in model.modules()]
        return hooks, flags, OrderedDict((name, value.tolist()) for name, value in model.state_dict().items())

    before = copy.deepcopy(state())
    numbers(model, relevance="gradient")
    with pytest.raises(RatherthanError):
        numbers(model, target=99)
    assert state() == before


def test_no_tensor_outlives_a_call():
    net = ConceptModel(Plain(), "conv3")

    def alive():
        for _ in range(5):
            net.relevance(IMAGES, 1)
            net.heatmaps(IMAGES[0], 1, CONCEPTS)
        return sum(type(item) is torch.Tensor for item in gc.get_objects())

    alive()
    gc.collect()
    gc.disable()
    try:
        assert alive() == alive()
    finally:
        gc.enable()

"""Every kind of module and of output is explained rightly, or refused for its true cause."""

import threading

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune

import ratherthan
from ratherthan import ConceptModel, RatherthanError
from ratherthan.graph.capture.modules import snapshot
from ratherthan.graph.capture.tracing import trace_module
from ratherthan.models.loading import load_classifier

pytestmark = pytest.mark.filterwarnings("ignore")

IMAGES = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def chain(bands=3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(bands, 6, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))


class Heads(nn.Module):
    """`ending(self, features)` gives the outputs."""

    def __init__(self, ending, *, traceable=True):
        super().__init__()
        self.body, self.ending, self.traceable = chain()[:4], ending, traceable
        self.classes, self.age, self.box = nn.Linear(6, 5), nn.Linear(6, 1), nn.Linear(6, 4)

    def forward(self, x):
        return self.ending(self, self.body(x if self.traceable or x.sum() > -1e9 else -x))


def logits_found(model):
    return load_classifier(model, {"size": 8}, hook_at=True).graph(IMAGES)[0]


CLEAR = {
    "features": lambda m, f: (functional.normalize(f[:, :2]), m.classes(f)),
    "confidence": lambda m, f: ((z := m.classes(f)).softmax(1).amax(1, keepdim=True), z),
    "embedding": lambda m, f: ((e := m.box(f)), m.classes(functional.pad(e, (0, 2)))),
    "named": lambda m, f: {"out": m.age(f), "logits": m.classes(f)},
}


@pytest.mark.parametrize("name", CLEAR)
def test_the_scores_are_found_beside_narrower_outputs(name):
    model = Heads(CLEAR[name])
    outputs = model(IMAGES)
    torch.testing.assert_close(logits_found(model), outputs["logits" if name == "named" else 1])


def test_squashes_of_a_model_without_a_graph_are_undone():
    model = Heads(lambda m, f: m.classes(f).softmax(1), traceable=False)
    torch.testing.assert_close(logits_found(model).softmax(1), model(IMAGES))
    model = Heads(lambda m, f: m.age(f).sigmoid(), traceable=False)
    torch.testing.assert_close(logits_found(model)[:, 1:].sigmoid(), model(IMAGES))


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda m, f: (m.classes(f), m.age(f)), '5 and 1 values.*"logits"'),
        (lambda m, f: {"kind": m.classes(f), "box": m.box(f)}, "5 and 4 values"),
        (lambda m, f: ((z := m.classes(f)), m.age(torch.cat([z, f[:, :1]], 1))), "5 and 1 values"),
        (lambda m, f: m.classes(f).split([3, 2], 1), "3 and 2 values"),
    ],
)
def test_outputs_that_are_no_one_choice(ending, cause):
    with pytest.raises(RatherthanError, match=cause):
        logits_found(Heads(ending))


@pytest.mark.parametrize(
    "ending",
    [
        lambda m, f: m.classes(f).sigmoid(),
        lambda m, f: functional.logsigmoid(m.classes(f)),
        lambda m, f: ((z := m.classes(f)), z.sigmoid()),
    ],
)
def test_independent_sigmoids_are_a_multi_label_model_with_its_own_logits(ending):
    graph = trace_module(snapshot(Heads(ending)), (3, 8, 8))
    assert graph.multi_label
    torch.testing.assert_close(graph(IMAGES)[0], Heads(lambda m, f: m.classes(f))(IMAGES))


def test_an_exported_program_with_sigmoids(tmp_path):
    torch.export.save(torch.export.export(chain().append(nn.Sigmoid()), (IMAGES,)), tmp_path / "model.pt2")
    assert load_classifier(tmp_path / "model.pt2", {}).graph.multi_label


def test_a_config_that_names_another_task():
    def model(problem, outputs):
        config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], num_labels=outputs, problem_type=problem)
        return snapshot(transformers.ResNetForImageClassification(config))

    assert trace_module(model("multi_label_classification", 3), (3, 8, 8)).multi_label
    with pytest.raises(RatherthanError, match="regression"):
        logits_found(model("regression", 1))


def test_a_model_that_gets_a_new_head_may_end_in_sigmoids():
    graph = trace_module(snapshot(chain().append(nn.Sigmoid())), (3, 8, 8), new_head=True)
    torch.testing.assert_close(graph(IMAGES)[0], chain()(IMAGES))


def with_part(place, change):
    model = chain()
    model[place] = change(model[place])
    return model


def locked():
    model = chain()
    model.lock = threading.Lock()
    return model


class TwoInputs(nn.Module):
    def forward(self, image, age):
        return image.mean((2, 3)) * age


REFUSED = {
    "scripted": (lambda: torch.jit.script(chain()), "TorchScript"),
    "traced": (lambda: torch.jit.trace(chain(), IMAGES), "TorchScript"),
    "traced and wrapped": (lambda: nn.Sequential(torch.jit.trace(chain(), IMAGES)), "TorchScript"),
    "quantized": (lambda: torch.ao.quantization.quantize_dynamic(chain()), "quantized"),
    "lazy": (lambda: with_part(4, lambda _: nn.LazyLinear(3)), "lazy"),
    "meta": (lambda: chain().to("meta"), "meta device"),
    "exported": (lambda: torch.export.export(chain(), (IMAGES,)).module(), r"\.pt2"),
    "unflattened": (lambda: torch.export.unflatten(torch.export.export(chain(), (IMAGES,))), r"\.pt2"),
    "uncopyable": (locked, "cannot be copied"),
    "second input": (TwoInputs, "second input, 'age'"),
    "four bands": (lambda: chain(4), r"4 channels.*tensors \(4, H, W\)"),
    "batch of one": (lambda: Heads(lambda m, f: m.classes(f.view(1, 6))), "one image at a time"),
    "random": (lambda: Heads(lambda m, f: m.classes(functional.dropout(f))), "other outputs each time"),
    "NumPy": (lambda: Heads(lambda m, f: m.classes(torch.tensor(f.detach().numpy()))), "No gradient"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_its_own_cause(name):
    build, cause = REFUSED[name]
    with pytest.raises(RatherthanError, match=cause) as refusal:
        ConceptModel(build(), relevance="gradient").relevance(IMAGES, 1)
    assert "--size" not in str(refusal.value)


WORKING = {
    "fx": lambda: torch.fx.symbolic_trace(chain()),
    "parametrised": lambda: with_part(0, parametrizations.spectral_norm),
    "weight norm": lambda: with_part(4, nn.utils.weight_norm),
    "pruned": lambda: with_part(0, lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "compiled part": lambda: with_part(0, lambda layer: torch.compile(layer, backend="eager")),
    "scripted part": lambda: with_part(4, torch.jit.script),
}


@pytest.mark.parametrize("name", WORKING)
def test_a_kind_that_works(name):
    model = WORKING[name]().eval()
    with torch.compiler.set_stance("force_eager"):
        expected = model(IMAGES)[:, 1] - chain()[4].bias[1]
    relevance = "gradient" if name == "scripted part" else "lrp"
    found = ConceptModel(model, relevance=relevance).relevance(IMAGES, 1)
    torch.testing.assert_close(found.sum(1), expected, atol=1e-4, rtol=1e-3)


def test_four_bands_work_as_tensors():
    model, tensors = chain(4), torch.randn(9, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    images = [(tensor, "abc"[number % 3]) for number, tensor in enumerate(tensors)]
    why = ratherthan.index(model, images, classes=["a", "b", "c"], names=False).explain(tensors[0])
    assert why.fact == "abc"[model(tensors[:1]).argmax()]

"""A region is named by its own cells, from what the gallery keeps of the naming model."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch.nn import functional

from ratherthan.concepts.names import Description
from ratherthan.concepts.naming.legend import Legend, SampleCells, fit_readout
from ratherthan.concepts.naming.looks import COLOURS
from ratherthan.concepts.naming.regions import Region
from ratherthan.concepts.naming.vocabulary import built_in_terms, families
from ratherthan.concepts.parts.scene import Scene

TERMS = [term for term in next(one for one in families() if "a bottle" in one.subjects).parts if term.is_common]
BODY, SPOUT, HANDLE = TERMS[:3]
# Three columns of spout, two of body and three of handle.
NOUNS = torch.tensor([1, 1, 1, 0, 0, 2, 2, 2]).repeat(8)
PLACES = functional.one_hot(NOUNS, 48).float()


@pytest.fixture
def legend():
    """Of a sample in which class 0 has red spouts, and all else is blue."""
    colours = torch.where((NOUNS == 1) & torch.tensor([[True], [False]]), COLOURS.index("red"), COLOURS.index("blue"))
    level = torch.zeros(2, 64)
    shares = functional.one_hot(colours, len(COLOURS)).float()
    cells = SampleCells(PLACES.expand(2, -1, -1), level + 1, level, level, level + 0.1, shares, torch.tensor([0, 1]))
    fitted = Legend.fit(TERMS, 5 * torch.eye(len(TERMS), 48), torch.eye(48), cells)
    return Legend.from_json(json.loads(json.dumps(fitted.to_json())))


def region(legend, columns, subject=1.0):
    cells, mask = SimpleNamespace(descriptors=PLACES), np.zeros((64, 64), bool)
    mask[:, 8 * columns.start : 8 * columns.stop] = True
    on_subject = np.where(np.isin(np.arange(8), columns), subject, 1).astype(np.float32) * np.ones((8, 1), np.float32)
    layout = SimpleNamespace(
        grid=(8, 8), cells=cells, parts=NOUNS.view(8, 8).numpy(), subject=on_subject, is_one_surface=False
    )
    return Region(Scene(layout, np.zeros((64, 64, 3), np.uint8), None), mask, legend)


def test_the_readout_is_a_ridge_regression():
    random = torch.Generator().manual_seed(0)
    places, embeddings, weights = (torch.rand(90, size, generator=random) for size in (4, 6, 1))
    rows = functional.pad(places, (0, 1), value=1.0)
    penalty = 8 * float((weights * places**2).sum(0).mean())
    exact = Ridge(penalty, fit_intercept=False).fit(rows, embeddings, weights[:, 0].numpy()).coef_.T[:-1]
    assert np.allclose(fit_readout(places, weights, (rows * weights).T @ embeddings), exact, atol=1e-5)


def test_a_region_has_the_noun_of_its_cells_whatever_its_part_is_called(legend):
    nouns = [region(legend, at).noun(Description(HANDLE, 0.9), [2])[0] for at in (range(3), range(5, 8), range(8))]
    assert nouns == [SPOUT, HANDLE, BODY]


def test_a_rare_word_or_scenery_needs_its_own_part_and_a_part_needs_the_subject(legend):
    def noun(word, part, subject=1.0):
        return region(legend, range(3), subject).noun(Description(built_in_terms()[word], 0.9), [part])[0].text

    assert [noun("cork", 1), noun("cork", 2)] == ["cork", "spout"]
    assert [noun("snow", 1, 0.1), noun("snow", 2, 0.1), noun("snow", 1)] == ["snow", "background", "spout"]
    assert noun("handle", 1, 0.01) == "patch"


def test_each_class_has_its_own_colours_of_a_noun(legend):
    assert legend.colours_of(0, SPOUT)["red"] > 0.9
    assert legend.colours_of(1, SPOUT) == {"blue": 1.0}
    assert legend.colours_of(0, HANDLE)["blue"] > 0.9
    assert legend.colours_of(7, SPOUT) is None

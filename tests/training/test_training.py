from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch import nn

from ratherthan.data.sources import read_images
from ratherthan.models.loading import graph_of
from ratherthan.training import optimising as training
from ratherthan.training.features import split_images
from ratherthan.training.optimising import LabelledInputs, Pace, fit_last_layer, train, trainable


def blobs(counts, seed=0):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), 6, generator=torch.Generator().manual_seed(seed))
    return 5 + 3 * (noise + torch.eye(6)[labels]), labels


def test_the_last_layer_is_scikit_learns_balanced_logistic_regression(monkeypatch):
    monkeypatch.setattr(training, "_PENALTIES", (0.01,))
    features, labels = blobs([60, 20, 40])
    weight, bias = fit_last_layer((features, labels), blobs([9, 9, 9], 1), 3)
    standard = ((features - features.mean(0)) / features.var(0, correction=0).mean().sqrt()).double()
    oracle = LogisticRegression(C=1 / (2 * 0.01 * 120), class_weight="balanced", tol=1e-8).fit(standard, labels)
    np.testing.assert_allclose((features @ weight.T + bias).softmax(1), oracle.predict_proba(standard), atol=2e-3)


def test_a_strong_penalty_keeps_the_starting_weight(monkeypatch):
    monkeypatch.setattr(training, "_PENALTIES", (1e4,))
    start = torch.eye(6)[:2], torch.zeros(2)
    weight, _ = fit_last_layer(blobs([30, 30]), blobs([9, 9], 1), 2, start=start)
    torch.testing.assert_close(weight, start[0], atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def linear():
    module = nn.Sequential(nn.Flatten(), nn.Linear(6, 2)).eval()
    for weight in module.parameters():
        nn.init.zeros_(weight)
    return graph_of(module, (1, 2, 3))


def examples(features, labels, log=None):
    def inputs(batch):
        if log is not None:
            log.append(len(batch))
        return [(features[list(batch)] - 5).view(-1, 1, 2, 3)]

    return LabelledInputs(inputs, labels)


def test_training_stops_early_and_keeps_the_best_epoch(linear):
    (features, labels), log = blobs([32, 32]), []
    contrary = examples(features, 1 - labels)
    options = {"pace": Pace(0.01, 2), "epochs": 50, "seed": 0, "masks": {}}
    weights, epoch = train(linear, trainable(linear), examples(features, labels, log), contrary, **options)
    assert (epoch, sum(log)) == (0, 2 * 64)
    assert not weights["1.weight"].any()


def test_masked_entries_do_not_move(linear):
    data, mask = examples(*blobs([32, 32])), torch.tensor([[0.0, 1, 1, 1, 1, 1]])
    weights, epoch = train(
        linear, trainable(linear), data, data, pace=Pace(0.01, 2), epochs=5, seed=0, masks={"1.weight": mask}
    )
    assert epoch > 1
    assert torch.equal(weights["1.weight"] != 0, mask.bool().expand(2, 6))


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=40), st.integers(0, 9))
def test_splits_share_out_exactly_the_readable_images(rows, seed):
    labels, readable = torch.tensor([label for label, _ in rows]), [i for i, (_, good) in enumerate(rows) if good]
    splits = split_images(read_images([("unread.png", label) for label, _ in rows]), labels, readable, seed)
    assert sorted(splits.train + splits.validation + splits.test) == readable
    assert set(labels[splits.train].tolist()) == set(labels[readable].tolist())


def test_a_cycle_is_kept_if_it_makes_an_images_versions_agree(linear):
    """The third value gives the class away in one version of each image, and says nothing in the other."""

    def versions(seed):
        features, labels = (one.repeat_interleave(2, 0) for one in blobs([40, 40], seed))
        features[:, 1] += 6 * labels
        features[:, 2] = 5 + (2 * labels - 1) * torch.tensor([9.0, 0]).repeat(80)
        return replace(examples(features, labels), versions=2)

    names, validation = trainable(linear), versions(1)
    options = {"epochs": 30, "seed": 0, "masks": {}, "pace": Pace(0.02)}
    plain, _ = train(linear, names, replace(versions(0), versions=1), replace(validation, versions=1), **options)
    cured, epoch = train(replace(linear, weights=plain), names, versions(0), validation, **options)
    before, after = (abs(float(weights["1.weight"][:, 2].diff())) for weights in (plain, cured))
    assert (epoch, after < before / 3) == (30, True)


def test_a_network_that_agrees_with_itself_by_forgetting_everything_is_not_kept(linear, monkeypatch):
    features, labels = blobs([40, 40])
    start = {"1.weight": torch.eye(6)[:2], "1.bias": torch.zeros(2)}
    given = replace(examples(features, labels), versions=2)

    def forget(optimiser):
        for weight in optimiser.param_groups[0]["params"]:
            weight.data.zero_()

    monkeypatch.setattr(torch.optim.Adam, "step", forget)
    weights, epoch = train(
        replace(linear, weights=start), start, given, given, pace=Pace(1), epochs=1, seed=0, masks={}
    )
    assert (epoch, weights["1.weight"].tolist()) == (0, start["1.weight"].tolist())

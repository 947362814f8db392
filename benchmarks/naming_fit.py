"""Fits the naming weights to naming_judgements.csv, and scores each fit on held-out galleries.

python benchmarks/naming_fit.py
"""

from collections import Counter

import torch
from common import markdown
from naming import HELD_OUT, count_mentions, is_right, judged_gallery, key, read_judgements, share, sights_and_namer
from scipy.optimize import minimize

from ratherthan.concepts.names import DEFAULT_MODEL
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.scoring import FITTED, Weights, if_confident

PENALTY = 0.003
# An offset is about this many times as large as a slope, and is penalised that much less.
SIZES = torch.tensor([5.0 if name.endswith("offset") else 1.0 for name in Weights._fields])


class Judged:
    """A gallery's concepts, with the terms that are right for each."""

    def __init__(self, name, encoder, judgements):
        gallery = judged_gallery(name)
        self.sights, self.namer = sights_and_namer(gallery, encoder)
        self.right = {channels: judgements[key(channels)] for channels in self.sights if key(channels) in judgements}
        self.is_held_out, self.domain = name.endswith(HELD_OUT), "ceramics" if "teapot" in name else "clothes"
        self.used = count_mentions(gallery) if self.is_held_out else {}

    def losses(self, weights):
        """Minus the log of the belief in the right terms. Where none competes, no name is the right answer."""
        for channels, right in self.right.items():
            terms, scores = self.namer.rivals(self.sights[channels], weights)
            fits = [term.text in right for term in terms]
            beliefs = torch.cat([scores.mean(0), torch.zeros(1)]).log_softmax(0)
            yield -beliefs[[*fits, not any(fits)]].logsumexp(0)

    def counts(self, weights):
        names = {channels: if_confident(self.namer.name(sight, weights)) for channels, sight in self.sights.items()}
        shown = [is_right(names[channels].text, right) for channels, right in self.right.items() if names[channels]]
        named = sum(bool(names.get(channels)) for channels in self.used)
        return Counter(right=sum(shown), shown=len(shown), named=named, used=len(self.used))


def fit(galleries):
    def loss_and_gradient(values):
        scaled = torch.tensor(values, dtype=torch.float32, requires_grad=True)
        losses = [loss for gallery in galleries for loss in gallery.losses(Weights(*scaled * SIZES))]
        loss = torch.stack(losses).mean() + PENALTY * scaled.square().sum()
        loss.backward()
        return loss.item(), scaled.grad.double().numpy()

    best = minimize(loss_and_gradient, [0.0] * len(SIZES), jac=True, method="L-BFGS-B").x
    return Weights(*(best * SIZES.numpy()).tolist())


def row(title, weights, galleries):
    counts = sum((gallery.counts(weights) for gallery in galleries), Counter())
    values = ", ".join(f"{value:.2f}" for value in weights)
    return [title, values, share(counts["right"], counts["shown"]), share(counts["named"], counts["used"])]


def main():
    encoder = Encoder(DEFAULT_MODEL, torch.device("cpu"))
    galleries = [Judged(name, encoder, judgements) for name, judgements in read_judgements().items()]
    fitting, held_out = ([one for one in galleries if one.is_held_out == held] for held in (False, True))
    rows = [row("As shipped", FITTED, held_out), row("Fitted on both domains", fit(fitting), held_out)]
    for domain, other in (("ceramics", "clothes"), ("clothes", "ceramics")):
        weights = fit([one for one in fitting if one.domain == domain])
        rows.append(row(f"Fitted on {domain}, scored on {other}", weights, [g for g in held_out if g.domain == other]))
    print(markdown(["Weights", "Values", "Shown names right", "Explaining concepts named"], rows))


if __name__ == "__main__":
    main()

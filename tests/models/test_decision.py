import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ratherthan.models.decision import TopClass


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=8, unique=True), st.data())
def test_a_decision_has_flipped_when_the_foil_beats_every_class(scores, data):
    fact, foil = data.draw(st.permutations(range(len(scores))))[:2]
    decision, logits = TopClass(fact, foil), torch.tensor(scores).float()
    assert decision.margin(logits) == scores[fact] - scores[foil]
    assert decision.lag(logits) == max(score for score in scores if score != scores[foil]) - scores[foil]
    assert (decision.lag(logits) < 0) == (decision.outcome(logits) == foil) == (scores[foil] == max(scores))
    assert float(decision.smooth_lag(logits)) == pytest.approx(float(decision.lag(logits)), abs=0.5)

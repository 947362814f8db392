import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import distance

from ratherthan.contrast.result import Difference
from ratherthan.evaluation import measures
from ratherthan.evaluation.changes import paper_changes, verified_changes
from ratherthan.evaluation.measures import Altered, Explained

concept_sets = st.frozensets(st.integers(0, 7))


def explained(concepts, after="vase", fact="teapot"):
    return Explained(fact, "vase", frozenset(concepts), 10 * len(concepts), after)


def test_a_third_class_is_no_flip():
    found = [explained([1]), explained([1, 2], "jug"), explained([1, 2, 3, 4], "teapot"), explained([5, 6])]
    assert measures.flips(found) == 0.5
    assert measures.length(found) == (2, 20)


def test_copies_that_change_class_count_for_neither_holds_nor_overlap():
    clean = explained([1, 2])
    copies = [
        Altered(clean, "teapot", "vase", frozenset([1, 2, 3, 4])),
        Altered(clean, "teapot", "jug", frozenset([1, 2])),
        Altered(clean, "teapot", "teapot"),
        Altered(clean, "vase", "vase", frozenset([9])),
    ]
    assert measures.holds(copies) == pytest.approx(1 / 3)
    assert measures.overlap(copies) == 0.75


def test_the_floor_compares_only_answers_to_the_same_question():
    found = [explained([1, 2]), explained([2, 3]), explained([4]), explained([1, 2], fact="jug")]
    assert measures.overlap_floor(found) == pytest.approx((1 / 3 + 0 + 0) / 3)


def test_nothing_to_measure():
    changed = [Altered(explained([1]), "vase", "vase", frozenset([1]))]
    assert measures.holds(changed) is measures.overlap(changed) is measures.overlap_floor([explained([1])]) is None
    assert measures.flips([]) is measures.length([]) is None


@given(concept_sets, concept_sets)
def test_jaccard_is_scipys(one, other):
    masks = ([id in ids for id in range(8)] for ids in (one, other))
    assert measures.jaccard(one, other) == pytest.approx(1 - distance.jaccard(*masks))


def test_added_removed_and_moved():
    clean = {"very_strong": Difference((1, 2, 3), (8,)), "strong": Difference((), ())}
    altered = {"very_strong": Difference((1, 4), (8, 9)), "strong": Difference((2,), ())}
    found = [(c.concept, c.side, c.kind, c.before, c.after) for c in paper_changes(0, "blur2", clean, altered)]
    assert found == [
        (2, "contains", "moved", "very_strong", "strong"),
        (3, "contains", "removed", "very_strong", None),
        (4, "contains", "added", None, "very_strong"),
        (9, "lacks", "added", None, "very_strong"),
    ]
    changes = verified_changes(0, "blur2", frozenset([1, 2]), frozenset([2, 5]))
    assert [(change.concept, change.kind) for change in changes] == [(1, "removed"), (5, "added")]


def test_two_empty_explanations_do_not_count_as_alike():
    assert measures.overlap_floor([explained([]), explained([])]) is None
    assert measures.overlap_floor([explained([]), explained([]), explained([1])]) == 0

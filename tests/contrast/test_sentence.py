import pytest

from ratherthan.concepts.names import Concept, Name
from ratherthan.contrast import sentence
from ratherthan.contrast.result import Reason

OPENING = "The model classified the image as a teapot instead of an urn"


def reason(id, side, name=None, *, absent=True, confidence=0.9):
    return Reason(Concept(id, (id,), name and Name(name, "a", confidence)), side, 0.1, absent, None)


@pytest.mark.parametrize(
    ("reasons", "ending"),
    [
        (
            [reason(1, "contains", "spout"), reason(2, "contains", "handle"), reason(3, "lacks", "narrow neck")],
            "contains a spout and a handle, and does not contain a narrow neck",
        ),
        (
            [reason(1, "contains", "spout", absent=False), reason(2, "lacks", absent=False)],
            "shows more of the spout, and shows less of concept 2",
        ),
        ([reason(1, "lacks"), reason(2, "lacks")], "does not contain concepts 1 or 2"),
        ([reason(1, "lacks", "rim"), reason(2, "lacks", "rim", absent=False)], "shows less of the rim"),
    ],
)
def test_verified(reasons, ending):
    assert sentence.verified_sentence("teapot", "urn", reasons, flips=True) == f"{OPENING} because it {ending}."


@pytest.mark.parametrize(
    ("sides", "ending"),
    [
        (
            ["contains", "contains", "lacks"],
            " because it contains the concepts 0 and 1, and does not contain the concept 2.",
        ),
        (["contains"], " because it contains the concept 0."),
        (["lacks", "lacks"], " because it does not contain the concepts 0 and 1."),
        ([], ", but no concept of very low relevance sets it apart from its near miss."),
    ],
)
def test_the_papers_stays_grammatical(sides, ending):
    reasons = [reason(id, side) for id, side in enumerate(sides)]
    assert sentence.paper_sentence("teapot", "urn", reasons, "very_low") == OPENING + ending


@pytest.mark.parametrize(("confidence", "titles"), [(0.9, ["lid and rim", "concept 2"]), (None, ["concept 1", "Rim"])])
def test_no_name_is_on_both_sides(confidence, titles):
    reasons = [reason(1, "contains", "lid and rim"), reason(2, "lacks", "Rim", confidence=confidence)]
    assert [kept.concept.title for kept in sentence.without_contradictions(reasons)] == titles

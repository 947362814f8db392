import pytest

from ratherthan.concepts.names import Concept, Name
from ratherthan.contrast import sentence
from ratherthan.contrast.result import Reason
from ratherthan.contrast.wording import a_class

OPENING = "The model classified the image as a teapot instead of an urn"


def reason(id, side, name=None, *, absent=True, role="reason"):
    return Reason(Concept(id, (id,), name and Name(name, "a", 0.9)), side, 0.1, absent, None, role)


def text(spans):
    return "".join(span.text for span in spans)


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
        (
            [reason(1, "contains", "lid and rim"), reason(2, "lacks", "Rim"), reason(3, "lacks", "foot")],
            "shows more of the lid and rim (concept 1), does not contain a foot, and shows less of the Rim (concept 2)",
        ),
        (
            [reason(1, "contains", "collar", role="differs"), reason(2, "lacks", "rim")],
            "does not contain a rim, and differs in the collar",
        ),
        (
            [
                reason(1, "lacks", "rim"),
                reason(2, "contains", "lid", role="view"),
                reason(3, "contains", role="third_class"),
                reason(4, "contains", "rim", role="minor"),
            ],
            "does not contain a rim. The swap also takes concept 3 to beat a third class, "
            "the lid to hold in a mild view, and 1 minor concept",
        ),
    ],
)
def test_verified(reasons, ending):
    assert text(sentence.verified_sentence("teapot", "urn", reasons, flips=True)) == f"{OPENING} because it {ending}."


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
    assert text(sentence.paper_sentence("teapot", "urn", reasons, "very_low")) == OPENING + ending


def test_without_a_reason_there_is_no_because():
    spans = sentence.verified_sentence("teapot", "urn", [reason(1, "lacks", "lid", role="third_class")], flips=True)
    assert text(spans) == (
        f"{OPENING}, but no concept stands out as a reason. The swap takes the lid to beat a third class."
    )


def test_only_the_names_of_reasons_are_coloured():
    reasons = [reason(1, "contains", "more"), reason(2, "lacks", absent=False), reason(3, "lacks", "of", role="view")]
    spans = sentence.verified_sentence("more", "2", reasons, flips=True)
    assert [span for span in spans if span.side] == [("more", "contains"), ("2", "lacks")]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ants", "ants"),
        ("Bees", "Bees"),
        ("running_shoes", "running shoes"),
        ("women", "women"),
        ("bunch of grapes", "a bunch of grapes"),
        ("dress", "a dress"),
        ("octopus", "an octopus"),
        ("iris", "an iris"),
        ("contact_lens", "a contact lens"),
        ("Red_cockaded_Woodpecker", "a red cockaded woodpecker"),
        ("American_Crow", "an American crow"),
        ("BMW_X5", "a BMW X5"),
        ("Siamese", "a Siamese"),
        ("x-ray", "an x-ray"),
        ("no_helmet", "no helmet"),
        ("healthy", "healthy"),
        ("7", "class 7"),
        ("b", "class b"),
    ],
)
def test_classes_read_as_words(name, words):
    assert a_class(name) == words


def test_classes_that_read_alike_keep_their_spelling():
    assert "as class T_rex instead of class T rex" in text(sentence.unverified_sentence("T_rex", "T rex", []))

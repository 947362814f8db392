import math
import shlex
from collections import Counter

import huggingface_hub
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from small import drawings
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn import functional

import ratherthan
from ratherthan.cli import run_command
from ratherthan.concepts import choosing, naming
from ratherthan.concepts.choosing import best_name, if_confident, priors, without_classes
from ratherthan.concepts.encoder import Encoder
from ratherthan.concepts.examples import Example
from ratherthan.concepts.names import Name
from ratherthan.concepts.vocabulary import Term, built_in_terms, read_vocabulary
from ratherthan.errors import RatherthanError

CPU = torch.device("cpu")
PARTS = [Term(text, "a", "parts") for text in ("spout", "handle", "lid")]


def save_tiny(folder, family):
    """An untrained model of that family, small enough to make here."""
    words = ["end", "?", "!", *sorted({word for term in built_in_terms() for word in term.split()})]
    tokens = Tokenizer(models.WordLevel({word: id for id, word in enumerate(dict.fromkeys(words))}, unk_token="?"))
    tokens.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokens.post_processor = processors.TemplateProcessing(single="$A end", special_tokens=[("end", 0)])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config={**sizes, **ids, "vocab_size": len(words), "max_position_embeddings": 12},
        vision_config={**sizes, "image_size": 32, "patch_size": 8},
    )
    torch.manual_seed(0)
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    square = {"height": 32, "width": 32}
    getattr(transformers, f"{family}Processor")(
        getattr(transformers, f"{family}ImageProcessor")(size=square, crop_size=square),
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokens, pad_token="end"),
    ).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return {family: save_tiny(tmp_path_factory.mktemp(family), family) for family in ("Siglip", "CLIP")}


@pytest.fixture(autouse=True)
def _own_cache_and_no_hub(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no network")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", unreachable)


@pytest.fixture
def work(monkeypatch):
    """Counts the models loaded and the concepts looked at, and shows every name."""
    counts = Counter()
    for name in ("Encoder", "_look"):

        def counted(*args, name=name, original=getattr(naming, name)):  # noqa: B008
            counts[name] += 1
            return original(*args)

        monkeypatch.setattr(naming, name, counted)
    monkeypatch.setattr(choosing, "LEAST_CONFIDENCE", 0)
    return counts


def test_the_vocabulary_is_large_and_of_every_kind():
    kinds = Counter(term.kind for term in built_in_terms().values())
    assert set(kinds) == {"parts", "shapes", "materials", "patterns", "colours", "backgrounds", "artefacts"}
    assert kinds.total() >= 1000


def test_a_vocabulary_file_gives_terms_with_their_articles(tmp_path):
    (tmp_path / "v.txt").write_bytes("\ufeff# mine\r\nAn  ogee\r\n\r\n crazing \r\ncrazing".encode())
    assert read_vocabulary(tmp_path / "v.txt") == [Term("ogee", "an", "own"), Term("crazing", "", "own")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot be read"), (b"# none\n", "no terms"), (b"\xff\xfe", "UTF-8"), (b"a\0b\0", "no term:")],
)
def test_a_bad_vocabulary_file_is_refused(tmp_path, content, cause):
    if content:
        (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(RatherthanError, match=cause):
        read_vocabulary(tmp_path / "v.txt")


def test_a_class_name_is_no_term():
    kept = {term.text for term in without_classes(built_in_terms().values(), ["LongSleeve", "Red", "dish, plates"])}
    assert set(built_in_terms()) - kept == {"long sleeves", "red colour", "plate"}


def test_confidence_is_the_share_of_belief():
    name = best_name(PARTS, torch.tensor([[0.0, 1.0, 2.0], [0.0, 1.0, 1.0]]))
    assert name == Name("lid", "a", pytest.approx(math.exp(3) / (1 + math.exp(2) + math.exp(3)), abs=1e-3))
    assert if_confident(name) == name
    assert if_confident(best_name(PARTS, torch.zeros(6, 3))) is None


def test_crops_that_split_between_two_parts_name_both():
    scores = torch.tensor([[4.0, 0, 1]] * 4 + [[0, 4.0, 1]] * 2)
    assert if_confident(best_name(PARTS, scores, in_two_places=True)).text == "spout and handle"
    assert if_confident(best_name(PARTS, scores)) is None
    assert best_name(PARTS, torch.cat([scores[:1], scores[:5]])).text == "spout"
    assert best_name([Term(term.text, "", "colours") for term in PARTS], scores).text == "spout"


@given(st.integers(0, 999), st.permutations(range(3)), st.integers(-20, 20))
def test_a_name_depends_neither_on_the_order_of_terms_nor_on_an_offset(seed, order, offset):
    scores = 2 * torch.randn(6, 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    name = best_name(PARTS, scores, in_two_places=True)
    assert best_name([PARTS[place] for place in order], scores[:, order] + offset, in_two_places=True) == name
    assert 1 / 3 <= name.confidence <= 1


def test_only_parts_must_suit_the_whole_object():
    terms = [*(Term(str(n), "", "parts") for n in range(22)), Term("watermark", "a", "artefacts")]
    assert priors(terms, -torch.arange(23.0)[None])[0].tolist() == [0] * 20 + [-1, -2, 0]


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_embeddings_are_those_of_the_unmodified_model(tiny, family, bfloat16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16)
    pictures, texts = [image for image, _ in drawings(1)], ["lid", "narrow neck"]
    inputs = transformers.AutoProcessor.from_pretrained(tiny[family])(
        text=texts, images=pictures, padding="max_length", max_length=12, return_tensors="pt"
    )
    exact, encoder = transformers.AutoModel.from_pretrained(tiny[family])(**inputs), Encoder(tiny[family], CPU)
    tolerance = 0.03 if bfloat16 else 1e-5
    assert torch.allclose(encoder.images(pictures), exact.image_embeds, atol=tolerance)
    assert torch.allclose(encoder.texts(texts), exact.text_embeds, atol=tolerance)


def test_focus_steers_each_picture_on_its_own(tiny):
    encoder, picture = Encoder(tiny["Siglip"], CPU), drawings(1)[0][0]
    corner = functional.pad(torch.ones(12, 12), (0, 36, 0, 36))
    everywhere, cornered = encoder.images([picture] * 2, [torch.ones(48, 48), corner])
    (plain,) = encoder.images([picture])
    assert (everywhere - plain).norm() < 0.02 < 0.1 < (cornered - plain).norm()


def test_texts_are_embedded_once_for_each_model_and_a_broken_cache_is_rebuilt(tiny):
    first, again = Encoder(tiny["Siglip"], CPU), Encoder(tiny["Siglip"], CPU)
    expected, again.model = first.texts(["lid", "spout"]), None
    assert torch.equal(again.texts(["spout", "lid"]), expected.flip(0))
    assert Encoder(tiny["CLIP"], CPU).cache != first.cache
    first.cache.write_bytes(b"broken")
    assert torch.equal(first.texts(["lid", "spout"]), expected)


def test_the_term_that_matches_the_crops_wins_over_the_domain_word(gallery):
    class Matching:
        scale = 20

        def texts(self, texts, _):
            return torch.tensor([[float(word in text) for word in ("porcelain", "spout", "plaid")] for text in texts])

        def images(self, pictures):
            return torch.tensor([[1.0, 0.5, 0]] * len(pictures))

    sights = [naming.Sight(torch.tensor([crop] * 6), (0,)) for crop in ([1, 0.9, 0], [1, 0, 0.9], [1, 0, 0])]
    names = naming.propose(gallery.store, Matching(), sights, naming.usual_crop(sights), ())
    assert [name.text for name in names] == ["spout", "plaid", "porcelain"]
    assert [bool(if_confident(name)) for name in names] == [True, True, False]


def test_two_places_are_two_spots_on_a_blank_map():
    one, examples = torch.zeros(1, 56, 56), [Example(0, (0, 0, 22, 22))]
    one[:, 5:12, 5:12] = 1
    found = [naming._in_two_places(maps, examples) for maps in (one, one + one.flip(2), one + 2)]
    assert found == [False, True, False]


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_indexing_names_once_and_again_for_new_words(tiny, family, work, model_folder, image_folder, tmp_path):
    def index(**options):
        return ratherthan.index(model_folder, image_folder, out=tmp_path / "gallery", **options).concepts

    concepts = index(naming_model=tiny[family])
    assert all(0 <= concept.name.confidence <= 1 for concept in concepts.all()[:4])
    concepts.rename(0, "mine")
    assert index().all() == concepts.all()
    assert work["Encoder"] == 1
    (tmp_path / "v.txt").write_text("an ogee\nTeapots\n")
    assert index(vocabulary=tmp_path / "v.txt")[0].title == "mine"
    index(vocabulary=tmp_path / "v.txt")
    assert work["Encoder"] == 2
    terms = naming.candidate_terms(concepts.catalogue.store, concepts.catalogue.names.recipe().terms)
    assert {term.text for term in terms} - set(built_in_terms()) == {"ogee"}


def test_a_few_are_named_without_looking_at_the_rest(tiny, work, own_gallery, capsys):
    together = own_gallery.concepts.name_automatically(model=tiny["Siglip"])
    work.clear()
    assert own_gallery.concepts.name_automatically([2])[0].title == together[2].title
    assert work["_look"] == 1
    assert run_command(["concepts", "name", "--auto", "--channel", "--gallery", str(own_gallery.path)]) == 0
    listed = {int(line.split()[0]) for line in capsys.readouterr().out.splitlines()[1:]}
    explanations = own_gallery.explain_many(range(4), method="paper")
    used = [reason.concept for why in explanations for reason in why.contains]
    assert used
    assert {concept.id for concept in used} <= listed
    assert all(own_gallery.concepts.get(concept.id, kind="channels").name for concept in used)


def test_without_the_model_indexing_completes_and_says_how_to_name_later(model_folder, image_folder, tmp_path, capsys):
    gallery = ratherthan.index(model_folder, image_folder, out=tmp_path / "my gallery", naming_model="nobody/absent")
    command = shlex.split(capsys.readouterr().err.partition("To name later: ratherthan ")[2])
    assert gallery.catalogue.names.tried() == set()
    assert run_command(command) == 2
    assert "Cannot load the naming model 'nobody/absent' (no network)" in capsys.readouterr().err

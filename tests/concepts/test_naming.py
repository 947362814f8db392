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
from ratherthan.concepts.examples import Example
from ratherthan.concepts.names import Name
from ratherthan.concepts.naming import embeddings as sights
from ratherthan.concepts.naming import namer as naming
from ratherthan.concepts.naming import scoring as choosing
from ratherthan.concepts.naming.encoder import Encoder
from ratherthan.concepts.naming.scoring import background, best_name, if_confident, without_classes
from ratherthan.concepts.naming.vocabulary import Term, built_in_terms, families, read_vocabulary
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
    for module, name in ((naming, "Encoder"), (sights, "_look")):

        def counted(*args, name=name, original=getattr(module, name)):  # noqa: B008
            counts[name] += 1
            return original(*args)

        monkeypatch.setattr(module, name, counted)
    monkeypatch.setattr(choosing, "LEAST_CONFIDENCE", 0)
    return counts


def test_the_vocabulary_is_large_and_of_every_kind():
    kinds = Counter(term.kind for term in built_in_terms().values())
    assert set(kinds) == {"parts", "shapes", "materials", "patterns", "colours", "backgrounds", "artefacts"}
    assert kinds.total() >= 1000
    in_families = {term for family in families() for term in family.parts}
    assert in_families == {term for term in built_in_terms().values() if term.kind == "parts"}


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


def test_confidence_is_the_share_of_belief_beside_no_name_at_all():
    name = best_name(PARTS, torch.tensor([[0.0, 1.0, 2.0], [0.0, 1.0, 1.0]]))
    assert name == Name("lid", "a", pytest.approx(math.exp(1.5) / (2 + math.e + math.exp(1.5)), abs=1e-3))
    assert if_confident(name) == name
    assert if_confident(best_name(PARTS, torch.zeros(6, 3))) is None
    assert if_confident(best_name(PARTS, torch.tensor([[-9.0, -9, -2]]))) is None
    assert best_name([*PARTS, PARTS[1]], torch.zeros(6, 4)) == Name("handle", "a", 0.4)


def test_crops_that_split_between_two_parts_name_both():
    scores = torch.tensor([[4.0, 0, 1]] * 4 + [[0, 4.0, 1]] * 2)
    assert if_confident(best_name(PARTS, scores, in_two_places=True)).text == "spout and handle"
    assert best_name(PARTS, scores).text == "spout"
    assert best_name(PARTS, torch.cat([scores[:1], scores[:5]]), in_two_places=True).text == "spout"
    assert best_name([Term(term.text, "", "colours") for term in PARTS], scores, in_two_places=True).text == "spout"


@given(st.integers(0, 999), st.permutations(range(3)))
def test_a_name_does_not_depend_on_the_order_of_terms(seed, order):
    scores = 2 * torch.randn(6, 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    name = best_name(PARTS, scores, in_two_places=True)
    assert best_name([PARTS[place] for place in order], scores[:, order], in_two_places=True) == name
    assert 0 <= name.confidence <= 1


def test_a_spot_is_a_background_only_if_that_is_clear_and_not_so_everywhere():
    looks, nothing = [built_in_terms()[text] for text in ("grey backdrop", "porcelain")], torch.zeros(2)
    assert background(looks, torch.tensor([2.0, 0]), nothing).text == "grey backdrop"
    assert background(looks, torch.tensor([0.2, 0]), nothing) is None
    assert background(looks, torch.tensor([0, 2.0]), nothing) is None
    assert background(looks, torch.tensor([1.0, 0]), torch.tensor([1.0, 0])) is None


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_embeddings_are_those_of_the_unmodified_model(tiny, family, bfloat16, monkeypatch):
    if bfloat16 and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("This processor does not compute in bfloat16.")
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
    seen, (plain,) = encoder.focused([picture] * 2, [torch.ones(48, 48), corner]), encoder.images([picture])
    assert (seen.plain - plain).norm() < 0.02
    assert (seen.steered[0] - plain).norm() < 0.02 < 0.1 < (seen.steered[1] - plain).norm()


def test_a_spot_is_the_mean_of_its_patches_whatever_the_model_attends_to(tiny, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    picture, vision = drawings(1)[0][0], transformers.AutoModel.from_pretrained(tiny["Siglip"]).vision_model
    pixels = transformers.AutoImageProcessor.from_pretrained(tiny["Siglip"])(picture, return_tensors="pt")
    top_row = vision(**pixels).last_hidden_state[:, :4].mean(1, keepdim=True)
    seen = Encoder(tiny["Siglip"], CPU).focused([picture], [functional.pad(torch.ones(1, 4), (0, 0, 0, 3))], alone=True)
    assert torch.allclose(seen.steered, functional.normalize(vision.head(top_row)), atol=1e-4)


def test_texts_are_embedded_once_for_each_model_and_a_broken_cache_is_rebuilt(tiny):
    first, again = Encoder(tiny["Siglip"], CPU), Encoder(tiny["Siglip"], CPU)
    expected, again.model = first.texts(["lid", "spout"]), None
    assert torch.equal(again.texts(["spout", "lid"]), expected.flip(0))
    assert Encoder(tiny["CLIP"], CPU).cache != first.cache
    first.cache.write_bytes(b"broken")
    assert torch.equal(first.texts(["lid", "spout"]), expected)


class Matching:
    """A naming model with one axis for each of a few words. Whole images show a jug."""

    scale, words = 8, ("photo of a jug", "porcelain", "spout", "plaid", "beak", "ogee")

    def texts(self, texts, _):
        return torch.tensor([[float(word in text) for word in self.words] for text in texts])

    def images(self, pictures):
        return torch.eye(len(self.words))[[0] * len(pictures)]

    def names(self, store, shown, own=()):
        """For concepts whose crops show those words, and all of them porcelain."""
        crops = torch.tensor([[(word == "porcelain") / 2 + one.get(word, 0) for word in self.words] for one in shown])
        seen = [sights.Sight(crop.expand(6, -1), crop, 0) for crop in crops]
        names = map(naming.Namer(store, self, seen, sights.usual_sight(seen), own).name, seen)
        return [name and name.text for name in map(if_confident, names)]


def test_the_term_that_matches_the_crops_wins_over_the_domain_word(gallery):
    assert Matching().names(gallery.store, [{"spout": 0.5}, {"plaid": 0.5}, {}]) == ["spout", "plaid", None]


def test_a_part_must_suit_the_whole_object_unless_it_is_the_users_word(gallery):
    shown, own = [{"beak": 0.9, "spout": 0.5}, {"ogee": 0.5}, {}, {}], [Term(t, "a", "own") for t in ("beak", "ogee")]
    assert Matching().names(gallery.store, shown)[:2] == ["spout", None]
    assert Matching().names(gallery.store, shown, own)[:2] == ["beak", "ogee"]


def test_a_users_copy_of_a_built_in_part_adds_to_it(gallery):
    own = Term("spout", "a", "own")
    assert {own, PARTS[0]} <= set(naming.candidate_terms(gallery.store, [own]))
    assert best_name([*PARTS, own], torch.zeros(6, 4)) == Name("spout", "a", 0.4)


def test_two_places_are_two_spots_on_a_blank_map():
    one, examples = torch.zeros(1, 56, 56), [Example(0, (0, 0, 22, 22))]
    one[:, 5:12, 5:12] = 1
    found = [sights._in_two_places(maps, examples) for maps in (one, one + one.flip(2), one + 2)]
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
    terms = naming.candidate_terms(concepts.store, concepts.store.names.recipe().terms)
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
    assert gallery.store.names.tried() == set()
    assert run_command(command) == 2
    assert "Cannot load the naming model 'nobody/absent' (no network)" in capsys.readouterr().err

import json
import shlex
from collections import Counter
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from image_text import save_tiny
from safetensors import safe_open
from small import drawings
from torch.nn import functional

import ratherthan
from ratherthan.cli import run_command
from ratherthan.concepts.names import Name
from ratherthan.concepts.naming import namer, survey
from ratherthan.concepts.naming.choosing import Chooser
from ratherthan.concepts.naming.encoder import SHIPPED, Encoder
from ratherthan.concepts.naming.nouns import Shape
from ratherthan.concepts.naming.regions import Region
from ratherthan.concepts.naming.survey import Sighting, Survey
from ratherthan.concepts.naming.vocabulary import Term, built_in_prompts, built_in_terms, families, read_vocabulary
from ratherthan.concepts.naming.wording import Look
from ratherthan.concepts.parts.scene import Scene
from ratherthan.errors import RatherthanError

CPU = torch.device("cpu")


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
    """Counts the models loaded and the passes over the sample."""
    counts = Counter()
    for module, name in ((namer, "Encoder"), (survey, "_embedded")):

        def counted(*args, name=name, original=getattr(module, name)):  # noqa: B008
            counts[name] += 1
            return original(*args)

        monkeypatch.setattr(module, name, counted)
    return counts


def test_the_vocabulary_is_large_and_each_family_is_whole():
    kinds = Counter(term.kind for term in built_in_terms().values())
    assert set(kinds) == {"parts", "patterns", "backgrounds", "artefacts"}
    assert kinds.total() >= 900
    for family in families():
        assert "general" in family.parts[0].tags
        assert {term.within for term in family.parts} - {None} <= {term.text for term in family.parts}


def test_the_package_ships_an_embedding_of_every_built_in_prompt():
    with safe_open(SHIPPED, "pt") as file:
        keys, embeddings = json.loads(file.metadata()["ratherthan"])["keys"], file.get_tensor("embeddings")
    assert keys == [*map(json.dumps, built_in_prompts())]
    assert embeddings.shape == (len(keys), 768)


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


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_embeddings_are_those_of_the_unmodified_model(tiny, family):
    pictures, texts = [image for image, _ in drawings(1)], ["lid", "long neck"]
    inputs = transformers.AutoProcessor.from_pretrained(tiny[family])(
        text=texts, images=pictures, padding="max_length", max_length=12, return_tensors="pt"
    )
    exact, encoder = transformers.AutoModel.from_pretrained(tiny[family])(**inputs), Encoder(tiny[family], CPU)
    wholes, _ = encoder.regions(pictures, torch.ones(2, 1, 16))
    assert torch.allclose(wholes, exact.image_embeds, atol=0.02)
    assert torch.allclose(encoder.texts([(text,) for text in texts]) / encoder.scale, exact.text_embeds, atol=1e-3)


def test_a_region_is_what_the_models_own_head_makes_of_its_mean_patch(tiny):
    picture = drawings(1)[0][0].resize((32, 32))
    vision = transformers.AutoModel.from_pretrained(tiny["Siglip"]).vision_model
    pixels = transformers.AutoImageProcessor.from_pretrained(tiny["Siglip"])(picture, return_tensors="pt")
    top_row = vision(**pixels).last_hidden_state[:, :4].mean(1, keepdim=True)
    _, regions = Encoder(tiny["Siglip"], CPU).regions([picture], functional.pad(torch.ones(1, 1, 4), (0, 12)))
    assert torch.allclose(regions[0], functional.normalize(vision.head(top_row)), atol=1e-4)


def test_texts_are_embedded_once_for_each_model_and_a_broken_cache_is_rebuilt(tiny):
    first, again, prompts = Encoder(tiny["Siglip"], CPU), Encoder(tiny["Siglip"], CPU), [("lid",), ("spout", "rim")]
    expected, again.model = first.texts(prompts), None
    assert torch.equal(again.texts(prompts[::-1]), expected.flip(0))
    assert Encoder(tiny["CLIP"], CPU).cache != first.cache
    first.cache.write_bytes(b"broken")
    assert torch.equal(Encoder(tiny["Siglip"], CPU).texts(prompts), expected)


class Matching:
    """A naming model with one axis for each of a few phrases."""

    phrases = (
        "photo of a bottle",
        "photo of a bird",
        " spout ",
        " beak ",
        " face ",
        " eye ",
        "ogee",
        "of snow",
        "floral",
    )

    def texts(self, lists):
        return 8 * torch.tensor([[float(phrase in f"{some[0]} ") for phrase in self.phrases] for some in lists])

    def vector(self, amounts):
        return torch.tensor([float(amounts.get(phrase.split()[-1], 0)) for phrase in self.phrases])

    def describe(self, subject, shown, own=(), *, texture=0.1, on_subject=1.0, height=0.6, usually=None):
        seen = Sighting(
            self.vector(shown), self.vector({subject: 1}), {}, texture, Shape(height, texture), on_subject, None
        )
        return Chooser(self, Survey([], torch.stack([self.vector({}), self.vector(usually or {})])), own).describe(seen)

    def noun(self, *args, **options):
        noun = self.describe(*args, **options).noun
        return noun and noun.text


def test_a_part_must_suit_the_whole_object_unless_it_is_the_users_word():
    assert Matching().noun("bottle", {"beak": 0.9, "spout": 0.5}) == "spout"
    assert Matching().noun("bird", {"beak": 0.9, "spout": 0.5}) == "beak"
    assert Matching().noun("bottle", {"ogee": 0.5}, [Term("ogee", "an", "own")]) == "ogee"


def test_an_odd_photo_gives_way_to_the_gallerys_family():
    assert Matching().noun("bird", {}, usually={"bottle": 2}) == "body"
    assert Matching().noun("bird", {}, usually={"bottle": 0.5}) == "plumage"


def test_what_is_unsure_gets_a_wider_word_and_an_unknown_subject_none():
    assert Matching().noun("bird", {"beak": 0.3, "face": 0.3, "eye": 0.3}) == "head"
    assert Matching().noun("bird", {}) == "plumage"
    assert Matching().noun("unknown", {"beak": 0.5}) is None


def test_a_featureless_region_is_told_by_its_height():
    assert [Matching().noun("bird", {}, texture=0.01, height=height) for height in (0.4, -0.9)] == ["breast", "belly"]


def test_scenery_is_named_if_it_is_clear_and_else_is_the_background():
    assert Matching().noun("bird", {"snow": 0.6}, on_subject=0.0) == "snow"
    assert Matching().noun("bird", {}, on_subject=0.0) == "background"
    assert Matching().noun("bird", {"snow": 0.6, "beak": 0.5}) == "beak"


def test_a_pattern_needs_a_texture():
    patterns = [Matching().describe("bottle", {"floral": 0.8}, texture=texture).pattern for texture in (0.1, 0.01)]
    assert patterns == ["floral", None]


@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_indexing_names_once_and_new_words_need_no_second_pass(
    tiny, family, work, model_folder, image_folder, tmp_path
):
    def index(**options):
        return ratherthan.index(model_folder, image_folder, out=tmp_path / "gallery", **options).concepts

    concepts = index(naming_model=tiny[family])
    assert all(0 <= concept.name.confidence <= 1 for concept in concepts.all(kind="parts"))
    concepts.rename(0, "mine")
    assert index().all() == concepts.all()
    assert work == {"Encoder": 1, "_embedded": 1}
    (tmp_path / "v.txt").write_text("an ogee\n")
    assert index(vocabulary=tmp_path / "v.txt")[0].title == "mine"
    index(vocabulary=tmp_path / "v.txt")
    assert work == {"Encoder": 2, "_embedded": 1}
    assert concepts.store.names.recipe().terms == (Term("ogee", "an", "own"),)


def test_a_few_concepts_and_single_channels_are_named_by_the_same_code(tiny, own_gallery, capsys):
    together = own_gallery.concepts.name_automatically(model=tiny["Siglip"])
    assert own_gallery.concepts.name_automatically([2])[0].title == together[2].title
    assert run_command(["concepts", "name", "--auto", "--channel", "--gallery", str(own_gallery.path)]) == 0
    listed = {int(line.split()[0]) for line in capsys.readouterr().out.splitlines()[1:]}
    explanations = own_gallery.explain_many(range(4), method="paper")
    used = [reason.concept for why in explanations for reason in why.contains]
    assert used
    assert {concept.id for concept in used} <= listed
    assert all(own_gallery.concepts.get(concept.id, kind="channels").name for concept in used)


@pytest.mark.parametrize("kind", ["parts", "groups"])
@pytest.mark.parametrize("model", ["Siglip", "absent"])
def test_no_concept_of_a_named_gallery_is_bare_or_reads_like_another(tiny, own_gallery, kind, model):
    own_gallery.concepts.name_new(model=tiny.get(model, "nobody/absent"))
    for why in own_gallery.explain_many([0, 3, 17, 20], concepts=kind):
        names = [reason.concept.name and reason.concept.name.text for reason in why.contrast.reasons]
        assert all(names)
        assert len(set(names)) == len(names)


def test_a_parts_look_is_measured_without_the_backdrop_that_its_edit_takes_along():
    subject = np.zeros((8, 8), bool)
    subject[2:6, 2:6] = True
    layout = SimpleNamespace(grid=(8, 8), parts=subject.astype(int), subject=1.0 * subject, ground=1.0 - subject)
    on_it = subject.repeat(8, 0).repeat(8, 1)
    scene = Scene(layout, np.where(on_it[..., None], [72, 44, 102], 240).astype(np.uint8), None)
    handle, region = built_in_terms()["handle"], np.ones_like(on_it)
    found = Look.of(scene.rgb, Region(scene, region, None).pixels_of(handle))
    assert found.colours["purple"] > 0.95
    assert Look.of(scene.rgb, region).colours["white"] == 0.75


def test_manual_names_and_those_of_an_earlier_release_stay_as_they_are(tiny, own_gallery):
    store = own_gallery.store
    store.names.set_automatic(dict.fromkeys(store.groups.channels, Name("dewlap", "a", 0.8)))
    store.names.set_automatic({}, recipe=own_gallery.concepts._recipe(tiny["Siglip"], None))
    own_gallery.concepts.name_new()
    for part in own_gallery.concepts.all(kind="parts"):
        assert part.description
        own_gallery.concepts.rename(part.id, f"mine {part.id}")
    assert {reason.concept.title for reason in own_gallery.explain(0, concepts="groups").contrast.reasons} == {"dewlap"}
    reasons = own_gallery.explain(0).contrast.reasons
    assert [reason.concept.title for reason in reasons] == [f"mine {reason.concept.id}" for reason in reasons]


def test_without_the_model_indexing_completes_and_says_how_to_name_later(model_folder, image_folder, tmp_path, capsys):
    gallery = ratherthan.index(model_folder, image_folder, out=tmp_path / "my gallery", naming_model="nobody/absent")
    command = shlex.split(capsys.readouterr().err.partition("To name later: ratherthan ")[2])
    assert gallery.store.names.tried() == set()
    assert run_command(command) == 2
    assert "Cannot load the naming model 'nobody/absent' (no network)" in capsys.readouterr().err

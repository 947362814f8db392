import base64
import io
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import awkward
import numpy as np
import pytest
import torch
from awkward import MARKUP, MISTAKE, TEAPOT, VASE
from PIL import Image
from small import as_input, drawings

import ratherthan
from ratherthan.api.browsing import KEPT_UPLOADS, Browser, NotFound, Question
from ratherthan.web.shared import MAX_UPLOAD


def png(image):
    image.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def gist(answer):
    return answer["sentence"], answer["near_miss"]["index"]


def test_images_are_listed_as_the_model_scores_them(client, small_model):
    pairs = awkward.images()
    with torch.no_grad():
        best = awkward.model_from(small_model)(torch.stack([as_input(image) for image, _ in pairs])).topk(2)
    margins = (best.values[:, 0] - best.values[:, 1]).numpy()

    def listed(**filters):
        return [image["index"] for image in client.get("/api/images", params=filters).json()["images"]]

    assert listed() == [MISTAKE, *(index for index in margins.argsort() if index != MISTAKE)]
    assert listed(order="surest", offset=2, limit=3) == list((-margins).argsort()[2:5])
    assert listed(label="vase", prediction=MARKUP) == [MISTAKE]
    assert listed(order="closest", max_margin=np.sort(margins)[4:6].mean()) == list(margins.argsort()[:5])
    confusion = client.get("/api/gallery").json()["confusion"]
    assert [tuple(cell.values()) for cell in confusion] == [
        ("teapot", "teapot", 12),
        ("vase", "vase", 12),
        ("vase", MARKUP, 1),
        (MARKUP, MARKUP, 6),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"concepts": "groups"},
        {"rather_than": MARKUP},
        {"rather_than": "$x^$"},
        {"method": "paper"},
        {"near_miss": VASE + 3},
    ],
)
def test_an_explanation_is_that_of_the_python_api(client, served, options):
    assert client.get("/api/explanations/0", params=options).json() == served.explain(0, **options).to_dict()
    assert client.get("/images/0", params=options).status_code == 200


def test_swapping_everything_gives_the_near_miss(client, served, small_model):
    near_miss = client.get("/api/explanations/0", params={"rather_than": "vase"}).json()["near_miss"]["index"]
    logits = awkward.model_from(small_model)(as_input(awkward.images()[near_miss][0])[None])[0].tolist()
    everything = {"rather_than": "vase", "concepts": "groups", "concept": served.store.basis("groups").ids()}
    swapped = client.get("/api/explanations/0/swap", params=everything).json()
    assert swapped == {"margin": pytest.approx(logits[0] - logits[1], abs=0.05), "prediction": "vase"}


def test_the_edited_photo_is_what_the_model_is_asked_about(client, served, small_model):
    why = next(why for why in served.explain_each(range(24)) if why.proof == "photo")
    address, listed = f"/api/explanations/{why.pair.query.copies[0]}", [r.concept.id for r in why.contrast.reasons]
    other = next(id for id in served.store.parts.ids() if id not in listed and why.can_change(id))
    files = set()
    for ids in [], listed, [other]:
        files.add(file := client.get(f"{address}/edited", params={"concept": ids}).content)
        logits = awkward.model_from(small_model)(as_input(Image.open(io.BytesIO(file)))[None])[0].tolist()
        said = client.get(f"{address}/swap", params={"concept": ids}).json()
        assert said["margin"] == pytest.approx(logits[why.pair.fact] - logits[why.pair.foil], abs=0.1)
    assert len(files) == 3
    assert "channels" in client.get(f"{address}/edited?concept=0").json()["detail"]


def test_parts_follow_the_groups_and_are_named_marked_and_suppressed(client, served):
    groups, parts = served.store.basis("groups").ids(), served.store.parts.ids()
    listed = [(one["id"], one["kind"]) for one in client.get("/api/concepts").json()]
    assert listed == [*((id, "groups") for id in groups), *((id, "parts") for id in parts)]
    assert client.get("/api/concepts/0?kind=parts").status_code == 404
    client.patch(f"/api/concepts/{parts[-1]}", json={"name": "spout", "spurious": True}).raise_for_status()
    stored = ratherthan.load(served.path).concepts[parts[-1]]
    assert (stored.title, stored.spurious) == ("spout", True)
    assert f"--concept {parts[-1]} " in client.get("/api/suppress-command").json()["command"]
    examples = client.get("/api/examples", params={"concept": parts[:8], "among": "teapot"}).json()
    assert max(crop["index"] for found in examples for crop in found["crops"]) < VASE


def test_few_explanations_by_parts_are_kept(served):
    browser = Browser(served)
    edited = islice((index for index in range(24) if browser.explain(Question(index)).kind == "parts"), 9)
    first, *_, last = edited
    assert browser.remembered(Question(first)) is None
    assert browser.remembered(Question(last))


def test_twenty_requests_at_once_get_their_own_answers(client, served):
    images = [image for image, _ in drawings(10, first_seed=300)]

    def ask(image):
        id = client.post("/api/uploads", content=png(image)).json()["id"]
        answer = client.get(f"/api/explanations/{id}").json()
        ids = [reason["id"] for reason in answer["contains"] + answer["lacks"]]
        return answer, client.get(f"/api/explanations/{id}/swap", params={"concept": ids}).json()

    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(ask, images))
    for image, (answer, swapped) in zip(images, answers, strict=True):
        expected = served.explain(image).to_dict()
        assert gist(answer) == gist(expected)
        assert swapped["margin"] == pytest.approx(expected["margin_after_swap"], abs=1e-3)


def test_no_rename_is_lost(client, served):
    def rename(id):
        if id % 5 == 0:
            return served.concepts.rename(id, f"name {id}", kind="channels")
        return client.patch(f"/api/concepts/{id}?kind=channels", json={"name": f"name {id}"}).raise_for_status()

    with ThreadPoolExecutor(25) as pool:
        list(pool.map(rename, range(25)))
    stored = ratherthan.load(served.path).store.concepts(range(25), "channels")
    assert [concept.title for concept in stored] == [f"name {id}" for id in range(25)]


def test_a_name_from_elsewhere_reaches_a_remembered_explanation(client, served):
    answer = client.get("/api/explanations/0").json()
    ratherthan.load(served.path).concepts.rename((answer["contains"] + answer["lacks"])[0]["id"], "snout")
    assert "snout" in client.get("/api/explanations/0").json()["sentence"]
    assert "snout" in client.get("/api/explanations/0/download").text


def test_a_concepts_use_is_its_share_of_the_relevance(client, served):
    relevance = served.store.table.relevance(range(TEAPOT, VASE)).numpy().clip(min=0)
    expected = (relevance[:, served.concepts[1].channels].sum(1) / relevance.sum(1)).mean()
    uses = client.get("/api/concepts/1").json()["uses"]
    assert {use["prediction"]: use["share"] for use in uses}["teapot"] == pytest.approx(expected, abs=1e-5)


def test_the_suppress_command_survives_the_shell(client, served):
    assert client.get("/api/suppress-command").json() == {"command": None}
    for id, spurious in (2, True), (0, True), (1, True), (1, False):
        assert client.patch(f"/api/concepts/{id}", json={"spurious": spurious}).json()["spurious"] is spurious
    command = client.get("/api/suppress-command", params={"images": "my $photos; x", "out": "-m"}).json()["command"]
    assert shlex.split(command) == [
        *("ratherthan", "suppress", "my $photos; x", "--gallery", str(served.path.resolve())),
        *("--concept", "0", "2", "--fingerprint", served.concepts.fingerprint, "--out", "./-m"),
    ]


def test_pictures_are_pictures(client):
    (heatmaps,) = client.get("/api/explanations/0/heatmaps?concept=1").json()
    (examples,) = client.get("/api/examples?concept=1&count=3").json()
    uris = [heatmaps["query"], heatmaps["near_miss"], *(crop["picture"] for crop in examples["crops"])]
    files = [base64.b64decode(uri.partition(",")[2]) for uri in uris]
    files += [
        client.get(path).content for path in ("/api/images/0/thumbnail", "/api/explanations/0/download?format=png")
    ]
    assert [Image.open(io.BytesIO(file)).format for file in files] == ["JPEG"] * 6 + ["PNG"]
    assert len(set(files)) == 7


def test_bad_uploads_are_refused_and_the_server_goes_on(client):
    good = png(drawings(1)[0][0])
    refused = [
        (415, {"content": b"not an image"}),
        (415, {"content": b""}),
        (415, {"content": good[:200]}),
        (415, {"files": {"file": good}}),
        (413, {"content": bytes(MAX_UPLOAD + 1)}),
        (413, {"content": (bytes(2**20) for _ in range(MAX_UPLOAD // 2**20 + 1))}),
    ]
    for status, body in refused:
        response = client.post("/api/uploads", **body)
        assert (response.status_code, response.json()["detail"][-1]) == (status, ".")
    assert client.post("/api/uploads", content=good).status_code == 201


def test_mistakes_get_a_line_that_says_what_is_wrong(client):
    mistakes = {
        "/api/explanations/999": (404, "no image number 999"),
        f"/api/explanations/{'9' * 30}": (404, "no image number"),
        "/api/explanations/upload-0": (404, "Upload it again"),
        "/api/explanations/0?rather_than=teapot": (400, "already"),
        "/api/explanations/0?rather_than=kettle": (400, "kettle"),
        "/api/explanations/0?near_miss=1": (400, "near miss"),
        "/api/explanations/0?method=magic": (422, "method"),
        "/api/explanations/0/swap?concept=999": (400, "no concept 999"),
        "/api/images/-1/thumbnail": (404, "no image number"),
        "/api/concepts/999": (404, "no concept 999"),
        "/images/999": (404, "no image number 999"),
        "/?label=kettle": (400, "kettle"),
        "/docs": (404, "nothing at this address"),
    }
    for path, (status, words) in mistakes.items():
        response = client.get(path)
        assert (response.status_code, words in response.text) == (status, True), path
    for status, name in (422, "x" * 201), (413, "x" * 2**20), (422, 7), (422, "\ud800"):
        body = {"content": json.dumps({"name": name}), "headers": {"Content-Type": "application/json"}}
        assert client.patch("/api/concepts/0", **body).status_code == status
    assert client.patch("/api/concepts/0?kind=channels", json={"spurious": True}).status_code == 400
    assert client.get("/?label=&max_margin=&page=99").status_code == 200


def test_only_recent_uploads_are_kept(served):
    browser, content = Browser(served), png(drawings(1)[0][0])
    first, second, *_ = [browser.upload(content, "a.png") for _ in range(KEPT_UPLOADS + 1)]
    assert browser.explain(Question(second)).contrast.image == "a.png"
    with pytest.raises(NotFound):
        browser.explain(Question(first))


def test_the_openapi_description_covers_an_explanation(client):
    description = client.get("/openapi.json").json()
    assert {"/api/uploads", "/api/explanations/{image}/swap", "/api/concepts/{id}"} < set(description["paths"])
    described = description["components"]["schemas"]["ContrastJson"]["properties"]
    assert set(client.get("/api/explanations/0?method=paper").json()) == set(described)

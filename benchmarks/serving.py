"""How soon the explorer answers, over HTTP on loopback, and how long one explanation takes with its HTML."""

import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import httpx
import numpy as np
import torch
from common import DATA, WORK, gallery_for, markdown, model_for, plain_model
from PIL import Image

import ratherthan
from ratherthan.drawn import draw

LARGE = 10_000


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def row(what, times, target):
    return [what, f"{1000 * statistics.median(times):,.0f}", f"{1000 * max(times):,.0f}", len(times), target]


@contextmanager
def serving(gallery):
    """A client of `ratherthan serve` in a process of its own."""
    command = [sys.executable, "-m", "ratherthan", "serve", "--gallery", gallery, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            hooks = {"response": [httpx.Response.raise_for_status]}
            with httpx.Client(
                base_url=server.stdout.readline().strip(), timeout=120, event_hooks=hooks, trust_env=False
            ) as client:
                yield client
        finally:
            server.send_signal(signal.SIGINT)


def photos(count):
    """Photos that are not in the galleries."""
    return [
        path
        for label in ("teapot", "vase")
        for path in sorted((DATA / "teapot_vase/train" / label).iterdir())[: count // 2]
    ]


def explorer_rows():
    sentences, clicks, passes = [], [], []
    gallery = gallery_for("resnet50", "teapot_vase")
    plain = torch.no_grad()(plain_model(model_for("resnet50", "teapot_vase")))
    with serving(gallery.path) as client:

        def upload(photo):
            id = client.post("/api/uploads", content=photo.read_bytes()).json()["id"]
            client.get(f"/images/{id}")
            return id

        def click(id, ids):
            return timed(lambda: client.get(f"/images/{id}/edited", params={"concept": ids}))[0]

        client.get("/images/0")
        for photo in photos(8):
            took, id = timed(upload, photo)
            answer = client.get(f"/api/explanations/{id}").json()
            ids = [reason["id"] for reason in answer["contains"] + answer["lacks"] if reason["kind"] == "parts"]
            sentences.append(took)
            clicks += [click(id, [one]) for one in ids]
            passes.append(timed(plain, torch.zeros(1, 3, 224, 224))[0])

        def sentence(index):
            answer = client.get(f"/api/explanations/{index}").json()
            return answer["sentence"], round(answer["margin"], 2)

        with ThreadPoolExecutor(20) as pool:
            took, answers = timed(lambda: list(pool.map(sentence, range(1, 120, 6))))
    right = sum(
        answer == (why.sentence, round(why.margin, 2))
        for answer, why in zip(answers, map(gallery.explain, range(1, 120, 6)), strict=True)
    )
    return [
        row("ResNet-50: a plain forward pass", passes, "–"),
        row("ResNet-50: a click on a part, with its picture", clicks, "a pass + 100"),
        row("ResNet-50: an upload and the page with its sentence", sentences, "–"),
        row(f"ResNet-50: 20 explanations at once ({right} as the Python API gives them)", [took], "–"),
    ]


def large_gallery():
    """Noisy 32-pixel drawings and a small random network: only the number of images matters here."""
    folder = WORK / "large-gallery"
    if not (folder / "concepts.json").exists():
        torch.manual_seed(0)
        random, classes = np.random.default_rng(0), ["teapot", "vase"]
        drawn = [(np.array(draw(label, seed).image.resize((32, 32))), label) for seed in range(10) for label in classes]
        images = [
            (Image.fromarray((pixels + random.normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8)), label)
            for pixels, label in drawn * (LARGE // len(drawn))
        ]
        nn = torch.nn
        model = nn.Sequential(
            nn.Conv2d(3, 64, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2)
        )
        ratherthan.index(model.eval(), images, classes=classes, size=32, out=folder, names=False, batch_size=256)
    return folder


def large_gallery_rows():
    folder = large_gallery()
    loads = [timed(ratherthan.load, folder)[0] for _ in range(3)]

    def open_page(client, number):
        html = client.get("/", params={"page": number}).text
        with ThreadPoolExecutor(6) as pool:  # As many connections as a browser makes.
            assert len(list(pool.map(client.get, re.findall(r'src="(/api/[^"]+)"', html)))) == 60

    start = time.perf_counter()
    with serving(folder) as client:
        started = time.perf_counter() - start
        pages = [timed(open_page, client, number)[0] for number in (1, 2, 80, 160)]
    return [
        row("10,000 images: `ratherthan.load`", loads, "1,000"),
        row("10,000 images: a page and its 60 thumbnails, the first included", pages, "1,000"),
        row("10,000 images: from the command to its address, imports included", [started], "–"),
    ]


def page_rows():
    gallery, (first, *others) = gallery_for("vgg16", "teapot_vase"), photos(8)
    gallery.explain(first).to_html()
    times = [timed(lambda photo: gallery.explain(photo).to_html(), photo)[0] for photo in others]
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "ratherthan",
            "explain",
            "--gallery",
            gallery.path,
            "--out",
            f"{folder}/a.html",
        ]
        run = partial(subprocess.run, check=True, capture_output=True)
        commands = [timed(run, [*command, photo])[0] for photo in others[::3]]
    return [
        row("VGG16: an explanation with its HTML, model loaded", times, "4,000"),
        row("VGG16: the same as a command, from start to exit", commands, "–"),
    ]


def main():
    rows = [*explorer_rows(), *large_gallery_rows(), *page_rows()]
    print(markdown(["What", "Median, ms", "Slowest, ms", "Runs", "Target, ms"], rows))


if __name__ == "__main__":
    main()

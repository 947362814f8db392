"""Each command and its Python call on a gallery, and on one of ten times the images."""

import contextlib
import io
import shutil
import time

from common import WORK, Crops, images_of, in_own_process, markdown, model_for

import ratherthan
from ratherthan.cli import run_command

SIZES = (120, 1200)


def call(work, folder):
    """Seconds, once the package is imported."""
    gallery, out = folder / "gallery", {"out": folder / "out", "overwrite": True}
    calls = {
        "index": lambda: ratherthan.index(model_for("resnet18", "coats"), folder / "photos", out=folder / "again"),
        "explain": lambda: ratherthan.load(gallery).explain(images_of("coats")[0].image),
        "audit": lambda: ratherthan.audit(gallery, **out),
        "ask": lambda: ratherthan.load(gallery).ask("background"),
        "compare": lambda: ratherthan.compare(gallery, folder / "again"),
    }
    _, start = getattr(ratherthan, work if work in ratherthan.__all__ else "load"), time.perf_counter()
    calls[work]()
    return time.perf_counter() - start


def command(work, folder):
    gallery = folder / "gallery"
    words = {
        "index": [folder / "photos", "--model", model_for("resnet18", "coats"), "--out", gallery],
        "explain": [images_of("coats")[0].image, "--gallery", gallery],
        "audit": ["--gallery", gallery, "--out", folder / "audit"],
        "ask": ["background", "--gallery", gallery],
        "compare": [gallery, folder / "again", "--out", folder / "changes"],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        assert run_command([work, *map(str, words[work])]) == 0


def written(count):
    shutil.rmtree(folder := WORK / "growth" / str(count), ignore_errors=True)
    crops = Crops(count, 256, data="coats")
    for number in range(count):
        image, label = crops[131 * number]
        (folder / "photos" / label).mkdir(parents=True, exist_ok=True)
        image.save(folder / "photos" / label / f"{number}.jpg")
    return folder


def main():
    model_for("resnet18", "coats")
    folders, rows = [*map(written, SIZES)], []
    for work in ("index", "explain", "audit", "ask", "compare"):
        whole, peaks = [], []
        for folder in folders:
            start = time.perf_counter()
            peaks.append(in_own_process(command, work, folder, path="AVX2")[1])
            whole.append(time.perf_counter() - start)
        calls = [in_own_process(call, work, folder, path="AVX2")[0] for folder in folders]
        pairs = (f"{small:.1f}, {large:.1f}" for small, large in (whole, calls))
        rows.append([f"`{work}`", *pairs, f"{peaks[0]:,.0f}", f"{peaks[1] / peaks[0] - 1:+.0%}"])
    sizes = " and ".join(f"{size:,}" for size in SIZES)
    print(markdown([f"{sizes} images", "command, s", "Python, s", "peak MB", "at ten times"], rows))


if __name__ == "__main__":
    main()

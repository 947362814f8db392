"""Memory as a gallery is used, and a very large photo under a memory cap."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from common import Crops, gallery_for, in_own_process, markdown, small_model
from PIL import Image

import ratherthan

# The cap counts what is reserved, which with any photo is over 2 GiB.
CAP = 3 * 2**30


def explain_500():
    """Resident MB after 50 and after 500 explanations, each with its heatmaps."""
    gallery, queries, sizes = ratherthan.index(small_model(), Crops(400, 64), names=False), Crops(500, 64, seed=1), []
    for number in range(500):
        gallery.explain(queries[number][0]).heatmaps()
        if number + 1 in (50, 500):
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    return sizes


def under_cap(photo):
    command = [
        sys.executable,
        "-m",
        "ratherthan",
        "explain",
        photo,
        "--gallery",
        gallery_for("resnet50", "shirts").path,
    ]
    done = subprocess.run(
        command, capture_output=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    )
    return (
        "explained" if done.returncode == 0 and b"The model classified" in done.stdout else f"status {done.returncode}"
    )


def refusal(photo):
    gallery, start = gallery_for("resnet50", "shirts"), time.perf_counter()
    try:
        gallery.explain(photo)
    except ratherthan.RatherthanError:
        return f"refused in {(time.perf_counter() - start) * 1000:.0f} ms"
    return "not refused"


def main():
    small_model()
    (early, late), _ = in_own_process(explain_500)
    rows = [["after 50 and after 500 explanations with heatmaps", f"{early:,.0f} and {late:,.0f} MB"]]
    with tempfile.TemporaryDirectory() as scratch:
        large = Crops(1, 128)[0][0].resize((12_000, 8_400), Image.NEAREST)
        for kind, options in (("jpg", {}), ("png", {"compress_level": 1})):
            large.save(photo := Path(scratch, f"large.{kind}"), **options)
            rows.append([f"a 100-megapixel .{kind}, ResNet-50, data capped at 3 GiB", under_cap(photo)])
        Image.new("1", (20_000, 20_000)).save(photo := Path(scratch, "too_large.png"))
        rows.append(["a 400-megapixel .png", refusal(photo)])
    print(markdown(["work", "result"], rows))


if __name__ == "__main__":
    main()

"""Naming a two-class gallery from a cold start, beside the first release, both held to AVX2 and float32."""

import tempfile
from functools import partial
from pathlib import Path

import released
from common import AVX2, DATA, ROOT, markdown, seconds


def naming_seconds(package):
    with tempfile.TemporaryDirectory() as scratch:
        command, gallery = partial(released.command, package, Path(scratch, "cache")), Path(scratch, "gallery")
        command("index", DATA / "teapot_vase" / "test", "--model", "resnet50", "--out", gallery, "--no-names")
        return seconds(lambda: command("concepts", "name", "--auto", "--gallery", gallery, **AVX2), 1, False)


def main():
    ours, theirs = naming_seconds(ROOT / "src"), naming_seconds(released.source())
    rows = [["teapots and vases, ResNet-50", f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}×"]]
    print(markdown(["`concepts name --auto`", "parts and groups, s", "0.1.0, groups alone, s", "speed-up"], rows))


if __name__ == "__main__":
    main()

"""Naming a two-class gallery from a cold start, beside the first release, both held to AVX2 and float32."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import DATA, ROOT, markdown, seconds

RELEASED = "a63838d"
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
# The first release asks the processor itself for bfloat16.
PROGRAM = (
    "import runpy, torch; torch.cpu._is_avx512_bf16_supported = lambda: False; "
    "runpy.run_module('ratherthan', run_name='__main__')"
)


def naming_seconds(source, scratch):
    """The whole command, with the models downloaded and nothing else cached."""
    hub = os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
    settings = os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(scratch / "cache"), "HF_HOME": hub}

    def command(*words, **limits):
        subprocess.run([sys.executable, "-c", PROGRAM, *words], env=settings | limits, check=True, capture_output=True)

    gallery = scratch / "gallery"
    command("index", DATA / "teapot_vase" / "test", "--model", "resnet50", "--out", gallery, "--no-names")
    return seconds(lambda: command("concepts", "name", "--auto", "--gallery", gallery, **AVX2), 1, warm=False)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASED, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        ours = naming_seconds(ROOT / "src", Path(scratch, "ours"))
        theirs = naming_seconds(Path(scratch, "src"), Path(scratch, "theirs"))
    rows = [["teapots and vases, ResNet-50", f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}×"]]
    print(markdown(["`concepts name --auto`", "parts and groups, s", "0.1.0, groups alone, s", "speed-up"], rows))


if __name__ == "__main__":
    main()

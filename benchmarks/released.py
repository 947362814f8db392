"""Running the first release beside this one."""

import os
import subprocess
import sys
from functools import cache

from common import ROOT, WORK

RELEASED = "a63838d"
# The first release asks the processor itself for bfloat16.
_COMMAND = (
    "import os, runpy, torch\n"
    "if 'ONEDNN_MAX_CPU_ISA' in os.environ: torch.cpu._is_avx512_bf16_supported = lambda: False\n"
    "runpy.run_module('ratherthan', run_name='__main__')"
)


@cache
def source():
    """The folder from which its package is imported. It needs scikit-learn."""
    folder = WORK / RELEASED
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", RELEASED, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"


def python(package, *words, **settings):
    """What Python prints with that folder's ratherthan."""
    environment = os.environ | {"PYTHONPATH": str(package)} | settings
    return subprocess.run([sys.executable, *words], env=environment, check=True, capture_output=True, text=True).stdout


def started(package, cache, *words, **limits):
    """A ratherthan command under way, with the models downloaded and nothing else cached but what is in that folder."""
    hub = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))  # noqa: PTH111
    environment = os.environ | {"PYTHONPATH": str(package), "XDG_CACHE_HOME": str(cache), "HF_HOME": hub} | limits
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-c", _COMMAND, *words], env=environment, **quiet)


def command(*arguments, **limits):
    with started(*arguments, **limits) as process:
        assert process.wait() == 0, process.args

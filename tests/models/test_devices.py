"""The caller's settings, threads and full memories. None of it needs a GPU."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
from small import drawings
from torch import backends

import ratherthan
from ratherthan import RatherthanError
from ratherthan.graph import devices
from ratherthan.graph.devices import HalvingBatches, full_precision

CPU = torch.device("cpu")
SWITCHES = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]
MPS_FULL = "MPS backend out of memory (MPS allocated: 17.9 GB, max allowed: 18.1 GB)."


def precisions():
    return [switch.fp32_precision for switch in SWITCHES]


def settings():
    def readable(read):
        try:
            return read()
        except RuntimeError:
            return None

    older = [torch.get_float32_matmul_precision, lambda: backends.cudnn.allow_tf32]
    return [*precisions(), *map(readable, older), backends.cudnn.deterministic, backends.cudnn.benchmark]


@pytest.fixture(autouse=True)
def defaults():
    yield
    torch.set_float32_matmul_precision("highest")
    for switch in (backends, backends.cudnn, *SWITCHES):
        switch.fp32_precision = "none"
    backends.cudnn.allow_tf32, backends.cudnn.deterministic = True, False


CALLERS = {
    "nothing": lambda: None,
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "no tf32": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "all tf32": lambda: setattr(backends, "fp32_precision", "tf32"),
    "all ieee": lambda: setattr(backends, "fp32_precision", "ieee"),
    "conv ieee": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_float32_is_exact_inside_and_the_callers_settings_return(caller):
    CALLERS[caller]()
    backends.cudnn.deterministic = True
    before = settings()
    with full_precision(CPU):
        assert settings() == ["ieee"] * 4 + ["highest", False, True, False]
        torch.export.export(torch.nn.ReLU(), (torch.ones(1),))
        assert precisions() == ["ieee"] * 4
    assert settings() == before


def test_an_inherited_setting_is_still_inherited():
    backends.fp32_precision = "tf32"
    with full_precision(CPU):
        torch.export.export(torch.nn.ReLU(), (torch.ones(1),))
    backends.fp32_precision = "ieee"
    assert precisions() == ["ieee"] * 4


def test_a_thread_that_leaves_does_not_switch_tf32_on_for_another():
    torch.set_float32_matmul_precision("high")
    before, entered, left = settings(), Event(), Event()

    def second():
        with full_precision(CPU):
            entered.set()
            left.wait()
            return precisions()

    with ThreadPoolExecutor(1) as pool:
        with full_precision(CPU):
            seen = pool.submit(second)
            entered.wait(60)
        left.set()
    assert (seen.result(), settings()) == (["ieee"] * 4, before)


def test_one_thread_at_a_time_is_on_mps():
    def can_enter():
        if is_free := devices._MPS_TURN.acquire(blocking=False):
            devices._MPS_TURN.release()
        return is_free

    with ThreadPoolExecutor(1) as pool:
        with full_precision(torch.device("mps")), full_precision(torch.device("mps")):
            assert not pool.submit(can_enter).result()
        with full_precision(CPU):
            assert pool.submit(can_enter).result()


@pytest.mark.parametrize(
    "full", [torch.OutOfMemoryError(), RuntimeError(MPS_FULL), RuntimeError("Invalid buffer size: 20.00 GB")]
)
def test_batches_are_halved_when_the_memory_is_full(full):
    def at_most(count):
        def function(batch):
            if len(batch) > count:
                raise full
            return batch

        return function

    assert list(HalvingBatches(8).map(at_most(2), [1, 2, 3, 4, 5])) == [[1, 2], [3, 4], [5]]
    with pytest.raises(RatherthanError, match="--device cpu"):
        list(HalvingBatches(8).map(at_most(0), [1, 2]))


def test_another_error_is_not_taken_for_a_full_memory():
    with pytest.raises(RuntimeError, match="size"):
        list(HalvingBatches(2).map(lambda _: torch.ones(2) + torch.ones(3), [1, 2]))


def test_training_says_when_the_memory_is_full(model_folder, tmp_path, monkeypatch):
    def train(*_, **__):
        raise RuntimeError(MPS_FULL)

    monkeypatch.setattr("ratherthan.training.retraining.train", train)
    with pytest.raises(RatherthanError, match="does not fit on the GPU"):
        ratherthan.finetune(model_folder, drawings(4), out=tmp_path / "m")

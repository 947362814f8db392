"""Jobs for child processes that are then killed. They fork from one server, and so start at once."""

import multiprocessing
import os
import signal
import time
from itertools import count
from pathlib import Path

import lance
import torch

import ratherthan
from ratherthan.store import writing

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["ratherthan.api.finetuning", "ratherthan.api.indexing", "torch._dynamo"])


def index(model, images, out):
    writing._FRAGMENT_BYTES = 1  # A commit for every batch.
    ratherthan.index(model, images, out=out, names=False, batch_size=4)


def _die_at(step):
    """There is a step before and one after each change of a small file or a column."""
    steps = count()

    def die_if_due():
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(write):
        def call(*arguments):
            die_if_due()
            write(*arguments)
            die_if_due()

        return call

    for owner, name in ((Path, "replace"), (lance.LanceDataset, "add_columns"), (writing, "fill_column")):
        setattr(owner, name, watched(getattr(owner, name)))


def index_until(step, model, images, out):
    _die_at(step)
    index(model, images, out)


def upgrade_until(step, gallery):
    _die_at(step)
    ratherthan.upgrade(gallery, names=False)


def finetune(model, images, out):
    ratherthan.finetune(model, images, out=out, overwrite=True, epochs=1)


def rename(gallery, concept, log, count=40):
    """Names the concept "0", "1", ..., and logs each name once it is given."""
    concepts = ratherthan.load(gallery).concepts
    with log.open("w", buffering=1) as file:
        for number in range(count):
            concepts.rename(concept, str(number))
            print(number, file=file)


def _job(ready, function, *arguments):
    torch.set_num_threads(1)
    ready.send(True)
    function(*arguments)


def start(function, *arguments):
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_job, args=(sender, function, *arguments))
    process.start()
    sender.close()
    receiver.recv()
    return process


def run(function, *arguments, kill_after=None):
    """The seconds that the job ran."""
    process = start(function, *arguments)
    began = time.monotonic()
    process.join(kill_after)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return time.monotonic() - began

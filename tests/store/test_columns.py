"""An image's id, and columns that are filled in after indexing."""

import hashlib
import random

import pyarrow as pa
import torch
from hypothesis import given
from hypothesis import strategies as st

import ratherthan
from ratherthan.store import writing
from ratherthan.store.columns import SCHEMA, pack_pixels, unpack_pixels
from ratherthan.store.table import open_dataset

ROWS, CHUNK, FRAGMENT, BLOB = 2000, 500, 200, 2000


def test_an_id_depends_on_the_content_alone(gallery, small_model, image_folder):
    table = gallery.store.table
    files = [image_folder / path for path in table.paths([0, 20])]
    pairs = [(files[0].read_bytes(), "b"), (files[1], "a")]
    other = ratherthan.index(small_model, pairs, classes=["a", "b"], size=32, mean=[0] * 3, std=[1] * 3, names=False)
    hashes = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    assert table.ids([0, 20]) == other.store.table.ids([0, 1]) == hashes


def size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.lance") if path.is_file())


def test_filling_a_column_writes_it_about_once_and_purge_keeps_one_copy(tmp_path):
    chance, stored = random.Random(0), {str(index): index for index in range(ROWS)}
    writing.create_dataset(tmp_path)
    rows = [{"key": key, "index": index, "pixels": chance.randbytes(BLOB)} for key, index in stored.items()]
    for start in range(0, ROWS, FRAGMENT):
        part = pa.Table.from_pylist(rows[start : start + FRAGMENT], SCHEMA)
        writing.commit(tmp_path, writing._write_fragments(tmp_path, part))

    def fill(keys):
        before, version, cells = size(tmp_path), open_dataset(tmp_path).version, {}
        for start in range(0, len(keys), CHUNK):
            chunk = {key: chance.randbytes(BLOB) for key in keys[start : start + CHUNK]}
            writing.fill_column(tmp_path, "cells", chunk)
            cells |= chunk
        assert open_dataset(tmp_path).version == version + ROWS // CHUNK
        # A fragment that two chunks share is written twice.
        assert size(tmp_path) - before < (ROWS + ROWS // CHUNK * FRAGMENT) * BLOB
        writing.purge(tmp_path)
        assert size(tmp_path) < 2.1 * ROWS * BLOB
        found = open_dataset(tmp_path).to_table(columns=["key", "cells", "pixels"]).to_pylist()
        assert {row["key"]: row["cells"] for row in found if row["cells"]} == cells
        assert all(row["pixels"] == rows[stored[row["key"]]]["pixels"] for row in found)

    fill([*stored][1:])
    assert open_dataset(tmp_path).to_table(["key"], filter="cells IS NULL")["key"].to_pylist() == ["0"]
    fill([*stored])
    # Purging deleted rows moves the column into the same file as the others.
    kept = {key: index for key, index in stored.items() if index % FRAGMENT}
    writing.keep_only(tmp_path, stored, kept)
    writing.purge(tmp_path)
    fill([*kept])


@given(st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 9), st.booleans())
def test_pixels_come_back_exactly(channels, height, width, is_ready):
    pixels = torch.randint(256, (channels, height, width), generator=torch.Generator().manual_seed(0))
    pixels = pixels / 7 if is_ready else pixels.byte()
    found = unpack_pixels(pack_pixels(pixels), pixels.shape)
    assert (found.dtype, found.tolist()) == (pixels.dtype, pixels.tolist())

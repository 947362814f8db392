"""Images of more than 8 bits."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ratherthan import RatherthanError
from ratherthan.data.decode import UnreadableImage, open_image
from ratherthan.data.depth import bits_used
from ratherthan.data.sources import read_images


def scan(values, dtype="uint16", kind="PNG"):
    Image.fromarray(np.array([values], dtype)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def colour_scan(value):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)]
    chunks += [b"IDAT" + zlib.compress(struct.pack(">B3H", 0, value, 0, 0)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def greys(file, bits):
    return np.asarray(open_image(file, bits=bits))[0, :, 0].tolist()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("kept_as", [("uint16", "PNG"), (">u2", "TIFF"), ("int32", "TIFF"), ("float32", "TIFF")])
def test_dark_and_bright_scans_share_one_scale(bits, kept_as):
    white = 2**bits - 1
    values = [[0, 1], [1, white // 50], [white // 50, white // 2 + 1]]
    files = [scan(one, *kept_as) for one in values]
    assert bits_used(read_images([(file, "a") for file in [b"broken", *files]])) == bits
    assert [greys(file, bits) for file in files] == np.round(np.array(values) / white * 255).tolist()


def test_ordinary_images_and_fractions_need_no_depth():
    fractions = scan([0.2, 0.4], "float32", "TIFF")
    assert bits_used(read_images([(scan([200], "uint8"), "a"), (fractions, "b")])) is None
    assert greys(fractions, None) == greys(fractions, 12) == [51, 102]
    assert greys(scan([200], "uint8"), 12) == [200]


def test_colour_that_fills_16_bits_is_read_however_dark():
    files = [colour_scan(0x0500), colour_scan(0xFFFF)]
    bits = bits_used(read_images([(file, "a") for file in files]))
    assert [greys(file, bits) for file in files] == [[5], [255]]


@pytest.mark.parametrize(
    ("file", "bits", "cause"),
    [
        (scan([0, 4000]), None, "does not say how many bits.*--bits"),
        (scan([0, 4096]), 12, "more than 12 bits hold"),
        (scan([-1000, 1000], "int32", "TIFF"), None, "fit no depth"),
        (scan([0, 1e6], "float32", "TIFF"), 16, "fit no depth"),
        (colour_scan(4000), None, "--bits"),
        (colour_scan(4000), 12, "12-bit colour"),
    ],
    ids=range(6),
)
def test_an_unclear_depth_is_refused_and_not_skipped(file, bits, cause):
    with pytest.raises(RatherthanError, match=cause) as caught:
        open_image(file, bits=bits)
    assert not isinstance(caught.value, UnreadableImage)

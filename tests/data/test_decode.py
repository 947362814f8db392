import io
import os
import shutil
import struct
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from ratherthan.data import decode
from ratherthan.data.decode import IMAGE_SUFFIXES, ImageTooLarge, UnreadableImage, open_image

FORMATS = Path(__file__).parents[3] / "shared" / "data" / "formats"
REAL_FILES = sorted(path for path in FORMATS.rglob("*") if path.suffix in IMAGE_SUFFIXES)
KINDS = ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF"]
SYSTEM_PROFILES = Path("/usr/share/color/icc/ghostscript")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
PHOTO = np.random.default_rng(0).integers(0, 256, (24, 40, 3), dtype=np.uint8)

# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encoded(image, kind, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def pixels(source, **options):
    image = open_image(source, **options)
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def png(width, height, depth, colour_type, rows, transparent=None):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
        + (chunk(b"tRNS", transparent) if transparent else b"")
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
        + chunk(b"IEND", b"")
    )


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return subprocess.run([program, *arguments], capture_output=True, check=True).stdout


def magick(path, *steps):
    flatten = ["-background", "white", "-alpha", "remove", "-depth", "8", "ppm:-"]
    output = run("convert", f"{path}[0]", "-auto-orient", *steps, *flatten)
    return np.asarray(Image.open(io.BytesIO(output))).astype(int)


@pytest.mark.parametrize("path", REAL_FILES, ids=lambda path: path.name)
def test_real_files_match_imagemagick(path, tmp_path):
    reference = path
    if is_video_codec := path.suffix in (".heif", ".avif"):
        run("heif-convert", path, reference := tmp_path / "reference.png")
    # -set keeps ImageMagick from applying a PNG's gAMA chunk, which training pipelines ignore too.
    to_srgb = ["-set", "colorspace", "sRGB"] if reference.suffix == ".png" else ["-colorspace", "sRGB"]
    difference = np.abs(pixels(path, bits=16) - magick(reference, *to_srgb))
    if is_video_codec:  # Decoders are free to upsample chroma differently.
        assert difference.mean() < 1.5
    else:
        assert difference.max() <= 1


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("turn", STORED)
def test_every_turn_comes_out_upright_once(kind, turn):
    file = encoded(STORED[turn](PHOTO), kind, exif=orientation(turn), lossless=True)
    for source in (file, Image.open(io.BytesIO(file)), open_image(file)):
        assert np.array_equal(pixels(source), PHOTO)


@pytest.mark.parametrize("kind", ["JPEG", "AVIF", "HEIF"])
@pytest.mark.parametrize("turn", STORED)
def test_lossy_formats_come_out_upright(kind, turn):
    upright = np.zeros((64, 96, 3), np.uint8)
    upright[:32, :32] = 255
    stored = Image.fromarray(STORED[turn](upright))
    if kind == "HEIF":
        from pillow_heif import from_bytes

        file = io.BytesIO()
        from_bytes("RGB", stored.size, stored.tobytes()).save(file, exif=orientation(turn).tobytes())
        file = file.getvalue()
    else:
        file = encoded(stored, kind, exif=orientation(turn))
    assert np.abs(pixels(file) - upright).mean() < 3


def test_the_callers_image_is_left_alone():
    file = encoded(PHOTO, "JPEG", exif=orientation(6), icc_profile=swapped_profile())
    mine = Image.open(io.BytesIO(file))
    assert open_image(mine, at_least=1).size == (24, 40)
    assert mine.getexif()[0x0112] == 6
    assert np.array_equal(mine, Image.open(io.BytesIO(file)))
    plain = Image.fromarray(PHOTO)
    open_image(plain).paste("black", (0, 0, 9, 9))
    assert np.array_equal(plain, PHOTO)


@pytest.mark.parametrize("options", [{}, {"icc_profile": SRGB}, {"icc_profile": b"?"}, {"exif": b"Exif\0\0?"}])
def test_an_ordinary_jpeg_gives_pillows_pixels(options, tmp_path):
    (path := tmp_path / "photo.JPG").write_bytes(encoded(PHOTO, "JPEG", **options))
    with Image.open(path) as plain:
        assert np.array_equal(pixels(path), plain)


@pytest.mark.parametrize(("at_least", "size"), [(None, 400), (51, 400), (50, 200), (25, 100), (5, 50)])
def test_a_draft_keeps_four_times_the_side_asked_for(at_least, size):
    assert open_image(encoded(Image.new("RGB", (800, 400)), "JPEG"), at_least=at_least).size == (
        2 * size,
        size,
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 4]), st.integers(1, 40))
def test_alpha_is_blended_over_white_whatever_the_strips(seed, bands, strip):
    layers = np.random.default_rng(seed).integers(0, 256, (7, 5, bands), dtype=np.uint8)
    alpha = layers[..., -1:] / 255
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decode, "_STRIP_PIXELS", strip)
        seen = pixels(encoded(layers, "PNG"))
    assert np.abs(seen - (layers[..., :-1] * alpha + 255 * (1 - alpha))).max() <= 0.51


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "transparent", "expected"),
    [
        (1, 0, b"\x40", b"\0\0", [255, 255]),
        (2, 0, b"\x60", b"\0\1", [255, 170]),
        (4, 0, b"\x35", b"\0\3", [255, 85]),
        (8, 0, b"\x03\x05", b"\0\3", [255, 5]),
        (16, 0, b"\x10\x10\x10\x11", b"\x10\x10", [255, 16]),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\3", [255, 1]),
        (16, 2, b"\x10\x20" * 3 + b"\x20\x10" * 3, b"\x10\x20" * 3, [255, 32]),
    ],
)
def test_a_transparent_colour_is_white_at_every_depth(depth, colour_type, row, transparent, expected):
    assert pixels(png(2, 1, depth, colour_type, [row], transparent), bits=16)[0, :, 0].tolist() == expected


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.uint16([0, 13107, 65535]), "PNG"),
        (np.array([0, 13107, 65535], ">u2"), "TIFF"),
        (np.int32([0, 13107, 65535]), "TIFF"),
        (np.float32([np.nan, 0.2, 1]), "TIFF"),
    ],
)
def test_deep_grey_is_scaled_not_clipped(values, kind):
    assert pixels(encoded(values[None], kind))[0].tolist() == [[0] * 3, [51] * 3, [255] * 3]


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    return SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_profile_is_applied_once(mode):
    image = Image.fromarray(PHOTO).convert(mode)
    seen = open_image(encoded(image, "PNG", icc_profile=swapped_profile()))
    assert np.abs(pixels(seen) - np.asarray(image.convert("RGB"))[..., ::-1]).max() <= 1


@pytest.mark.parametrize(("mode", "profile"), [("RGB", "a98"), ("CMYK", "default_cmyk"), ("L", "sgray")])
def test_real_profiles_match_imagemagick(mode, profile, tmp_path):
    if not (profile := SYSTEM_PROFILES / f"{profile}.icc").exists():
        pytest.skip("needs Ghostscript's colour profiles")
    Image.fromarray(PHOTO).convert(mode).save(path := tmp_path / "a.tif", icc_profile=profile.read_bytes())
    (srgb := tmp_path / "srgb.icc").write_bytes(SRGB)
    assert np.abs(pixels(path) - magick(path, "-profile", srgb)).mean() < 1


@pytest.mark.parametrize("kind", ["GIF", "TIFF", "PNG"])
def test_only_the_first_frame_is_read(kind):
    first, second = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (4, 4), "blue")
    assert pixels(encoded(first, kind, save_all=True, append_images=[second]))[0, 0].tolist() == [255, 0, 0]


def test_mistakes_name_the_file_and_the_cause(tmp_path):
    whole = encoded(PHOTO, "JPEG")
    contents = {"empty": b"", "cut short": whole[:-200], "not a whole JPEG": encoded(PHOTO, "EPS")}
    for cause, content in contents.items():
        (tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(UnreadableImage, match=rf"a\.jpg.*{cause}"):
            open_image(tmp_path / "a.jpg")
    with pytest.raises(UnreadableImage, match=r"b\.jpg' does not exist"):
        open_image(tmp_path / "b.jpg")
    with pytest.raises(UnreadableImage, match="not a file"):
        open_image(tmp_path)
    with pytest.raises(UnreadableImage, match=r"^'upload\\n' is not"):
        open_image(b"text", name="upload\n")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_refused_or_whole(kind):
    whole = encoded(PHOTO, kind)
    for length in range(1, len(whole), len(whole) // 40):
        try:
            seen = pixels(whole[:length])
        except UnreadableImage:
            continue
        assert np.array_equal(seen, pixels(whole))


@pytest.mark.filterwarnings("error")
def test_limits_are_checked_before_any_pixel_is_read(tmp_path, monkeypatch):
    with pytest.raises(ImageTooLarge, match="20,000×20,000"):
        open_image(png(20_000, 20_000, 8, 2, []))
    monkeypatch.setattr(decode, "MAX_BYTES", 10)
    (path := tmp_path / "a.png").write_bytes(bytes(11))
    with pytest.raises(ImageTooLarge, match="11 bytes"):
        open_image(path)


@pytest.mark.parametrize("action", ["ignore", "error"])
@pytest.mark.parametrize("limit", [400, 900], ids=["far past", "just past"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_refusal_states_the_limit_whoever_notices_first(kind, limit, action, monkeypatch):
    file = encoded(PHOTO, kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setattr(decode, "MAX_PIXELS", limit)
    with warnings.catch_warnings(action=action), pytest.raises(ImageTooLarge, match=f"limit is {limit}"):
        open_image(file)
    assert Image.MAX_IMAGE_PIXELS == 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100, 900, None])
def test_pillows_own_limit_neither_applies_nor_changes_across_threads(limit, monkeypatch):
    files = [encoded(PHOTO, kind) for kind in ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP")] * 20
    expected = [np.asarray(Image.open(io.BytesIO(file))) for file in files]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(pixels, files), expected))
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_is_usable_without_its_file_or_metadata(kind):
    seen = open_image(encoded(Image.new("RGB", (8, 8), "white"), kind, icc_profile=SRGB))
    assert seen.info == {}
    assert np.asarray(seen.resize((2, 2))).min() >= 254


def test_reading_inputs_imports_no_heavy_library():
    code = "import sys, ratherthan.data.sources; print({'torch', 'datasets', 'pyarrow'} & set(sys.modules))"
    assert run(sys.executable, "-c", code).strip() == b"set()"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(UnreadableImage, match="not a file"):
        open_image(tmp_path / "a.jpg")

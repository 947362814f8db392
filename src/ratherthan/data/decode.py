"""The one way from an image file to pixels: upright 8-bit sRGB, as a person sees it."""

import io
import os
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile

from ratherthan.data.dicom import MAGIC, MAGIC_AT, UnusableDicom, read_dicom
from ratherthan.data.pillow_limit import pillow_allowing
from ratherthan.errors import RatherthanError

MAX_PIXELS = 250_000_000  # The largest phone cameras make 200 million.
MAX_BYTES = 2 * 1024**3  # Room for that many pixels in an uncompressed 16-bit TIFF.

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".tif", ".tiff", ".bmp", ".gif", ".dcm", ".dicom"}
)

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF")
_DEPTHS = (8, 10, 12, 14, 16)
_DRAFT_HEADROOM = 4
_STRIP_PIXELS = 4_000_000
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# What Pillow and its codecs raise for damaged data.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, LookupError, TypeError, struct.error)


class UnreadableImage(RatherthanError):
    """An image that is missing, damaged or in no supported format."""


class ImageTooLarge(UnreadableImage):
    """An image past MAX_PIXELS or MAX_BYTES, or past the memory at hand."""


def open_image(
    source: str | os.PathLike[str] | bytes | Image.Image,
    *,
    at_least: int | None = None,
    bits: int | None = None,
    name: str | None = None,
) -> Image.Image:
    """A new RGB image of what a person sees in `source`. It has no metadata left to apply.

    `at_least` is the shorter side that the caller will resize to: a JPEG file is then decoded at
    a lower scale, as long as four times that remains. `bits` is how many bits the values of a deeper
    image use, where its file does not say. `name` stands for the source in errors.
    """
    return open_with_size(source, at_least=at_least, bits=bits, name=name)[0]


def open_with_size(
    source: str | os.PathLike[str] | bytes | Image.Image,
    *,
    at_least: int | None = None,
    bits: int | None = None,
    name: str | None = None,
) -> tuple[Image.Image, tuple[int, int]]:
    """As `open_image`, with the upright width and height at full scale."""
    name = name or _name_of(source)
    with _opened(source, name) as image:
        owned, (short, long) = image is not source, sorted(image.size)
        if owned and at_least and image.format in ("JPEG", "MPO"):
            image.draft(None, (_DRAFT_HEADROOM * at_least,) * 2)
        seen = _as_seen(image, bits, name, owned=owned)
        return seen, (long, short) if seen.width > seen.height else (short, long)


def highest_value(source: object) -> float:
    """The brightest value of an image that leaves its depth open. 0 for any other, which is not decoded."""
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        return 0
    with _opened(source, _name_of(source)) as image:
        return _value_range(image)[1] if _has_open_depth(image) else 0


def bits_holding(highest: float) -> int | None:
    """The depth in whose upper three quarters that value lies."""
    return next((bits for bits in _DEPTHS if 2 ** (bits - 2) <= highest <= 2**bits - 1), None)


@contextmanager
def _opened(source: str | os.PathLike[str] | bytes | Image.Image, name: str) -> Iterator[Image.Image]:
    """The image before its pixels are read. Damage that shows while it is open becomes UnreadableImage."""
    try:
        with ExitStack() as stack:
            if not isinstance(source, Image.Image):
                source = _read_header(stack.enter_context(_open_stream(source, name)), name)
            _check_pixels(source, name)
            yield source
    except RatherthanError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLarge(f"{name!r} has too many pixels: the limit is {MAX_PIXELS:,}. Scale it down.") from error
    except MemoryError as error:
        raise ImageTooLarge(f"{name!r} is too large to decode here. Scale it down.") from error
    except _DAMAGE as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise UnreadableImage(f"{name!r} is damaged or cut short ({cause}). Copy or export it again.") from error


def _name_of(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return str(os.fspath(source))
    return str(getattr(source, "filename", "") or "image")


def _open_stream(source: str | os.PathLike[str] | bytes, name: str) -> IO[bytes]:
    if isinstance(source, bytes):
        _check_bytes(len(source), name)
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        raise UnreadableImage(f"A {type(source).__name__} is no image. Give a path, bytes or a PIL image.")
    try:
        status = Path(source).stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise UnreadableImage(f"{name!r} is not a file. Give the path of an image.")
        _check_bytes(status.st_size, name)
        return Path(source).open("rb")
    except FileNotFoundError:
        raise UnreadableImage(f"{name!r} does not exist. Check the path.") from None
    except OSError as error:
        raise UnreadableImage(
            f"{name!r} cannot be opened ({error.strerror}). Check its path and permissions."
        ) from error


def _check_bytes(size: int, name: str) -> None:
    if size == 0:
        raise UnreadableImage(f"{name!r} is empty. Copy or export it again.")
    if size > MAX_BYTES:
        raise ImageTooLarge(f"{name!r} has {size:,} bytes, and the limit is {MAX_BYTES:,}. Scale it down.")


def _check_pixels(image: Image.Image, name: str) -> None:
    width, height = image.size
    if width * height == 0:
        raise UnreadableImage(f"{name!r} has no pixels. Give an image of at least 1×1.")
    if width * height > MAX_PIXELS:
        raise ImageTooLarge(
            f"{name!r} has {width:,}×{height:,} pixels, and the limit is {MAX_PIXELS:,}. Scale it down."
        )


def _read_header(stream: IO[bytes], name: str) -> Image.Image:
    """Like `Image.open`, but with our pixel limit, and without registering the HEIF reader for the whole process."""
    prefix = stream.read(MAGIC_AT + len(MAGIC))
    stream.seek(0)
    # Before the others, since a DICOM file may begin as a TIFF.
    if prefix[MAGIC_AT:] == MAGIC:
        try:
            return read_dicom(stream, MAX_PIXELS)
        except UnusableDicom as error:
            raise UnreadableImage(f"{name!r} is a DICOM file that {error}.") from None
    for reader in _readers(prefix):
        try:
            with pillow_allowing(MAX_PIXELS):
                return reader(stream, "")
        except SyntaxError:
            # AVIF and HEIF share a signature, so the next reader may yet succeed.
            stream.seek(0)
    raise UnreadableImage(
        f"{name!r} is not a whole JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or DICOM image. "
        "Export it as one of these."
    )


def _readers(prefix: bytes) -> Iterator[Callable[[IO[bytes], str], ImageFile.ImageFile]]:
    Image.preinit()
    for kind in _PILLOW_FORMATS:
        if kind not in Image.OPEN:
            Image.init()
        reader, accepts = Image.OPEN[kind]
        if accepts and accepts(prefix) is True:
            yield reader
    if prefix[4:8] == b"ftyp":
        from pillow_heif import HeifImageFile

        yield HeifImageFile


def _as_seen(image: Image.Image, bits: int | None, name: str, *, owned: bool) -> Image.Image:
    """Only an `owned` image may be changed or closed. At most two full-size copies exist at once."""
    key = _transparent_colour(image)
    levels = _black_and_white(image, bits, name)
    _load(image)
    turn = _turn(image)  # After loading, which turns a TIFF by itself.
    seen = _to_srgb(image, key, levels, in_place=owned)
    if owned and seen is not image:
        image.close()
    if turn is not None:
        seen = seen.transpose(turn)
    elif seen is image and (not owned or image.format == "WEBP"):  # WebP's reader fails without its `info`.
        seen = image.copy()
    seen.info = {}
    return seen


def _load(image: Image.Image) -> None:
    with pillow_allowing(2 * image.width * image.height):  # An AVIF frame gets half of the limit.
        image.load()


def _turn(image: Image.Image) -> Image.Transpose | None:
    with suppress(*_DAMAGE):  # Viewers show a photo with damaged EXIF as it is stored.
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _transparent_colour(image: Image.Image) -> int | tuple[int, ...] | None:
    """A PNG's one see-through colour. Pillow rescales the pixels of some depths, but not this."""
    key: int | tuple[int, ...] | None = image.info.get("transparency")
    if key is None or image.mode not in ("1", "L", "I", "I;16", "RGB"):
        return None
    tiles = getattr(image, "tile", None)
    depth = tiles[0].args if tiles else None
    if isinstance(key, tuple):
        return tuple(part >> 8 for part in key) if depth == "RGB;16B" or max(key) > 255 else key
    if depth == "L;2" and key <= 3:
        return key * 85
    if depth == "L;4" and key <= 15:
        return key * 17
    return key


def _to_srgb(
    image: Image.Image, key: int | tuple[int, ...] | None, levels: tuple[float, float] | None, *, in_place: bool
) -> Image.Image:
    """Converts in strips, so that the steps between need no full-size copies."""
    mode = _colour_mode(image)
    profile = image.info.get("icc_profile")
    transform = _profile_transform(profile, mode) if profile and isinstance(profile, bytes) else None
    if image.mode == "RGB" and transform is None and key is None:
        return image
    result = image if in_place and image.mode == "RGB" else Image.new("RGB", image.size)
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        strip, clear = _split_transparency(strip, key)
        strip = _to_eight_bits(strip, *levels) if levels else strip.convert(mode)
        strip = transform.apply(strip) if transform else strip.convert("RGB")
        if clear is not None:
            strip.paste("white", mask=clear)
        result.paste(strip, (0, top))
    return result


def _colour_mode(image: Image.Image) -> str:
    """The 8-bit mode without alpha that a colour profile of this image describes."""
    if image.mode == "CMYK":
        return "CMYK"
    return "L" if image.mode in ("1", "L", "LA", "La") or image.mode[0] in "IF" else "RGB"


def _split_transparency(
    strip: Image.Image, key: int | tuple[int, ...] | None
) -> tuple[Image.Image, Image.Image | None]:
    """The colours, and a mask of how much of the backdrop shows through them."""
    if key is not None:
        strip.info = {}
        matches = np.atleast_3d(np.asarray(strip.convert("L") if strip.mode == "1" else strip)) == key
        return strip, Image.fromarray(matches.all(axis=2))
    if not strip.has_transparency_data:
        return strip, None
    strip = strip.convert("LA" if strip.mode in ("LA", "La") else "RGBA")
    return strip, strip.getchannel("A").point(lambda alpha: 255 - alpha)


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _has_open_depth(image: Image.Image) -> bool:
    """Scanners and cameras put 10 to 14 bits into files of 16 or 32, and do not say so. Ask before loading."""
    if _is_deep_grey(image):
        return getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) != (12,)
    return image.format in ("PNG", "TIFF") and any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))


def _value_range(image: Image.Image) -> tuple[float, float]:
    """The lowest value or 0, and the highest. Of 16-bit colour, Pillow keeps only the upper byte."""
    _load(image)
    if not _is_deep_grey(image):
        return 0, 256.0 * np.asarray(image.convert("RGB")).max()
    values = np.asarray(image)
    finite = np.isfinite(values)
    return float(values.min(where=finite, initial=0)), float(values.max(where=finite, initial=0))


def _black_and_white(image: Image.Image, bits: int | None, name: str) -> tuple[float, float] | None:
    """The values that stand for black and for white in a grey image of more than 8 bits."""
    white = _white(image, bits, name) if _has_open_depth(image) else 4095.0
    if not _is_deep_grey(image):
        return None
    is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    return (white, 0) if is_negative else (0, white)


def _white(image: Image.Image, bits: int | None, name: str) -> float:
    """It never depends on how bright this one image is, or a dark scan and a bright one would look alike."""
    lowest, highest = _value_range(image)
    values = f"{name!r} has values from {lowest:,g} to {highest:,g}"
    if lowest < 0 or highest >= 2**16:
        raise RatherthanError(f"{values}, which fit no depth of 8 to 16 bits. Export all images in one such range.")
    if highest == 0 or (image.mode == "F" and highest <= 1 and (bits is None or (np.asarray(image) % 1 > 0).any())):
        return 1
    if bits is None and bits_holding(highest) != 16:
        raise RatherthanError(
            f"{values}, and does not say how many bits they use. Give --bits (bits=) with the model, such as 12 or 16."
        )
    bits = bits or 16
    if highest > 2**bits - 1:
        raise RatherthanError(f"{values}, more than {bits} bits hold. Give the true depth with --bits (bits=).")
    if bits < 16 and not _is_deep_grey(image):
        raise RatherthanError(
            f"{name!r} has {bits}-bit colour in a 16-bit file, of which only the upper 8 bits can be read. "
            "Export it with 8 bits, or scaled to 16."
        )
    return float(2**bits - 1)


def _to_eight_bits(strip: Image.Image, black: float, white: float) -> Image.Image:
    scaled = (np.asarray(strip, dtype=np.float64) - black) * (255 / (white - black))
    return Image.fromarray(np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8))


@lru_cache(maxsize=32)
def _profile_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is sRGB in effect, or if viewers would ignore it as unusable."""
    try:
        transform = ImageCms.ImageCmsTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Threads share the transform.
        )
    except (OSError, ValueError):
        return None
    return None if mode == "RGB" and _changes_nothing(transform) else transform


def _changes_nothing(transform: ImageCms.ImageCmsTransform) -> bool:
    """sRGB profiles come in many versions and names, so judge one by what it does."""
    steps = np.arange(0, 256, 15, dtype=np.uint8)
    colours = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(1, -1, 3)
    moved = np.asarray(transform.apply(Image.fromarray(colours)), dtype=int)
    return bool(np.abs(moved - colours).max() <= 1)

"""DICOM files as a viewer shows them. No tag's text leaves this module, not even in an error."""

import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ratherthan.errors import RatherthanError

MAGIC_AT, MAGIC = 128, b"DICM"


class UnusableDicom(Exception):
    """Says what is wrong with the file, and the remedy."""


def _grey(values: NDArray[Any], file: Any) -> NDArray[np.float64]:
    """From 0 to 1, after the file's rescaling, window and inversion. Without a window, from its darkest to lightest."""
    from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut

    shown = apply_modality_lut(values, file)
    ends = np.array([shown.min(), shown.max()])
    if file.get("VOILUTSequence") or file.get("WindowWidth") is not None:
        whole = shown.round().astype(np.int64) if file.get("VOILUTSequence") else shown
        with np.errstate(over="ignore"):
            shown, ends = apply_voi_lut(whole, file), np.sort(apply_voi_lut(np.array([-(2**40), 2**40]), file))
    unit = (shown - float(ends[0])) / (float(ends[1]) - float(ends[0]) or 1)
    is_inverted = file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    return np.asarray(1 - unit if is_inverted else unit)


def _rendered(file: Any, most_pixels: int) -> Image.Image:
    from pydicom.pixels.processing import apply_color_lut

    if "Rows" not in file:
        raise UnusableDicom("holds no image. Leave it out")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise UnusableDicom("holds several frames. Export the frames that matter as single images")
    if file.Rows * file.Columns > most_pixels:
        raise UnusableDicom(f"has more than {most_pixels:,} pixels. Scale it down")
    values = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(values, file)
        unit = colours[..., :3] / (255 if colours.max() < 256 else 65535)
    else:
        unit = values / (2**file.BitsStored - 1) if values.ndim == 3 else _grey(values, file)
    return Image.fromarray((255 * unit.clip(0, 1)).round().astype(np.uint8))


def read_dicom(stream: IO[bytes], most_pixels: int) -> Image.Image:
    try:
        import pydicom
    except ImportError:
        raise RatherthanError('DICOM files need pydicom. Install it: pip install "ratherthan[dicom]"') from None
    # pydicom's warnings quote the tags that they are about.
    warnings.filterwarnings("ignore", module=r"pydicom\.")
    try:
        return _rendered(pydicom.dcmread(stream), most_pixels)
    except (UnusableDicom, MemoryError):
        raise
    except Exception as error:
        raise UnusableDicom(
            f"cannot be decoded ({type(error).__name__}). Copy it again, or export it uncompressed"
        ) from None

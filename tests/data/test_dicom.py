import sys

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.data import get_testdata_file
from pydicom.pixels import apply_modality_lut, apply_voi_lut
from small import drawings

import ratherthan
from ratherthan.data.decode import UnreadableImage, open_image

NAME = "Quixote^Alonso"


def scan(values, photometric="MONOCHROME2", bits=12, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID, file.PatientName = pydicom.uid.SecondaryCaptureImageStorage, NAME
    file.set_pixel_data(values, photometric, bits)
    file.update(tags)
    file.save_as(buffer := pydicom.filebase.DicomBytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@given(st.integers(-900, 2000), st.integers(2, 3000), st.sampled_from([1, 2]), st.booleans())
def test_pixels_follow_the_standards_rescaling_window_and_inversion(centre, width, slope, inverted):
    values = np.arange(4096, dtype=np.uint16).reshape(32, 128)
    tags = {"RescaleSlope": slope, "RescaleIntercept": -1024, "WindowCenter": [centre, 0], "WindowWidth": [width, 9]}
    # PS3.3, C.11.2.1.2.
    expected = ((values * float(slope) - 1024 - (centre - 0.5)) / (width - 1) + 0.5).clip(0, 1)
    found = np.asarray(open_image(scan(values, "MONOCHROME1" if inverted else "MONOCHROME2", **tags)))[..., 0]
    assert np.abs(found - 255 * (1 - expected if inverted else expected)).max() <= 1


@pytest.mark.parametrize(("name", "ends"), [("MR_small.dcm", (-(2**15), 2**15 - 1)), ("CT_small.dcm", None)])
def test_pydicoms_own_files_equal_its_rendering(name, ends):
    file = pydicom.dcmread(path := get_testdata_file(name, download=False))
    shown = apply_voi_lut(apply_modality_lut(file.pixel_array, file), file)
    expected = np.interp(shown, ends or (shown.min(), shown.max()), (0, 255))
    assert np.ptp(expected) > 150
    assert np.abs(np.asarray(open_image(path))[..., 1] - expected).max() <= 1


def test_no_tags_text_reaches_a_gallery_or_a_report(model_folder, tmp_path):
    for number, (image, label) in enumerate(drawings(4)):
        (tmp_path / "scans" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "scans" / label / f"{number}.dcm").write_bytes(scan(np.array(image), "RGB", 8))
    damaged = scan(np.zeros((4, 4), np.uint16)).replace(b"MONOCHROME2 ", NAME[:12].encode())
    (tmp_path / "scans" / "vase" / "damaged.dcm").write_bytes(damaged)
    gallery = ratherthan.index(model_folder, tmp_path / "scans", out=tmp_path / "out", names=False)
    assert (len(gallery), len(gallery.skipped)) == (8, 1)
    assert np.array_equal(gallery.store.table.pixels([0])[0].permute(1, 2, 0), drawings(4)[0][0])
    gallery.explain(tmp_path / "scans" / "teapot" / "0.dcm").save(tmp_path / "out" / "why.html")
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file() and b"Quixote" in path.read_bytes()]


def test_several_frames_and_a_missing_extra_are_named(monkeypatch):
    frames = scan(np.zeros((2, 4, 4), np.uint16))
    with pytest.raises(UnreadableImage, match="several frames"):
        open_image(frames)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ratherthan.RatherthanError, match=r"ratherthan\[dicom\]"):
        open_image(frames)

"""Model files that ratherthan cannot open, and the way out for each. docs/models.md has the factories in full."""

from pathlib import Path

from ratherthan.errors import RatherthanError

_FACTORY = "give --model file.py:factory"
TRUSTED = f"If you trust a whole model's file, {_FACTORY} that returns torch.load(path, weights_only=False)."
_KERAS = (
    "a Keras model",
    f"With KERAS_BACKEND=torch, keras.saving.load_model gives a PyTorch module: {_FACTORY} with the wrapper in "
    "docs/models.md.",
)
_TENSORFLOW = "a TensorFlow model", "Save it from Keras as .keras, or use the PyTorch model that it came from."
_PICKLED = (
    "a pickled model or a file of weights",
    f"For weights, give --model module:factory (or a model's name) with --weights. {TRUSTED}",
)
_FORMATS = {
    ".onnx": ("an ONNX model", f"Install onnx2torch, and {_FACTORY} that returns onnx2torch.convert(path)."),
    **dict.fromkeys((".keras", ".h5", ".hdf5"), _KERAS),
    **dict.fromkeys((".pb", ".tflite"), _TENSORFLOW),
    **dict.fromkeys((".pt", ".pth", ".pkl", ".pickle", ".joblib", ".ckpt", ".bin"), _PICKLED),
}


def unsupported(path: Path) -> RatherthanError:
    """For a file or folder that is no model of a known kind."""
    suffix = ".pb" if (path / "saved_model.pb").is_file() else path.suffix.lower()
    if suffix in _FORMATS:
        return RatherthanError(
            f"{path} is {_FORMATS[suffix][0]}, not a model folder or a .pt2 file. {_FORMATS[suffix][1]}"
        )
    return RatherthanError(
        f"{path} is not a model folder or a .pt2 file. For a file of weights, give "
        "--model module:factory (or a model's name) with --weights."
    )


def check_weights_format(path: Path) -> None:
    if _FORMATS.get(path.suffix.lower(), _PICKLED) is not _PICKLED:
        raise unsupported(path)

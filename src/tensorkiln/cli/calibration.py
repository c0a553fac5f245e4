"""Sample inputs for a model, read from NumPy files."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.values import Array, Shape
from ..formats.errors import FileFormatError
from ..formats.model import Model, ModelInput

_SUFFIXES = (".npy", ".npz")


def read_batches(path: Path, model: Model, shapes: Mapping[str, Shape]) -> list[list[Array]]:
    """Each file's samples, cut into batches of the size that the model or `shapes` gives."""
    files = (
        sorted(file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES)
        if path.is_dir()
        else [path]
    )
    if not files:
        raise ArgumentError(f"{path} holds no .npy or .npz file")
    batches: list[list[Array]] = []
    for file in files:
        pairs = zip(model.inputs, _arrays(file, model), strict=True)
        parts = [_cut(file, entry, array, shapes.get(entry.name, entry.shape)) for entry, array in pairs]
        if len(counts := {len(part) for part in parts}) != 1:
            raise ShapeError(
                f"{file} must have as many samples for each input, but has {sorted(counts)} batches"
            )
        batches += map(list, zip(*parts, strict=True))
    return batches


def _arrays(file: Path, model: Model) -> list[Array]:
    try:
        with open(file, "rb") as opened:
            loaded = np.load(opened)
            named = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise FileFormatError(f"{file} is not a .npy or .npz file of plain arrays, or is damaged") from None
    if len(named) == len(model.inputs) == 1:
        return list(named.values())
    if not named.keys() >= set(model.input_names):
        raise ArgumentError(f"{file} must be a .npz file with the arrays {list(model.input_names)}")
    return [named[name] for name in model.input_names]


def _cut(
    file: Path, entry: ModelInput, array: Array, shape: tuple[int | str | None, ...] | None
) -> list[Array]:
    # Whole numbers for a float input are most likely pixels that nobody has normalised.
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f") != (entry.dtype in dtypes.FLOATS):
        raise DTypeError(f"{file} holds {array.dtype}, but input {entry.name!r} takes {entry.dtype}")
    array = np.require(array, entry.dtype, "C")
    if shape is None or (not shape and not array.ndim):
        return [array]
    if array.ndim == len(shape) + 1:
        return [np.asarray(batch) for batch in array]
    array = array[None] if array.ndim == len(shape) - 1 else array
    size = shape[0] if shape and isinstance(shape[0], int) else 1
    if array.ndim != len(shape) or not array.size or not size or (len(array) < size and not entry.resizable):
        raise ShapeError(
            f"{file} has shape {array.shape}, which gives no batch for input {entry.name!r}, {entry}"
        )
    if len(array) < size:
        return [array]
    # The last batch overlaps the one before, so that all have one size.
    return [array[min(start, len(array) - size) :][:size] for start in range(0, len(array), size)]

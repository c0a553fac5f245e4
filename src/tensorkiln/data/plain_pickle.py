"""Reading the pickles that datasets come in, without running anything from them."""

import os
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln.formats.atomic import StrPath


def load_plain_pickle(path: StrPath) -> Any:
    """Read a pickle of built-in data and numeric arrays. Python 2's strings come back as bytes."""
    with open(path, "rb") as file:
        try:
            return _with_arrays(_Unpickler(file, encoding="bytes").load())
        except Exception as error:
            raise pickle.UnpicklingError(f"cannot read {os.fspath(path)}: {error}") from error


# The pickle fills in these stand-ins, so that NumPy's own constructors never see its arguments.


class _DType:
    def __init__(self, code: str | bytes, *_flags: object) -> None:
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    def __init__(self, *_placeholders: object) -> None:
        self.array: NDArray[Any] | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.array = _from_buffer(data, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _DType, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    if dtype.dtype.kind not in "biuf":
        raise ValueError(f"it holds an array of {dtype.dtype}, not of numbers")
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order).copy()


def _text(value: str | bytes) -> Any:
    return value.decode() if isinstance(value, bytes) else value


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C")[()],
    "numpy._core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _latin1: text.encode("latin-1"),  # Bytes, in protocol 2.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _STAND_INS.get(f"{module}.{name}".replace("numpy.core.", "numpy._core."))
        if found is None:
            raise ValueError(f"it refers to {module}.{name}, but a dataset may hold only data")
        # A fresh function, since a pickle can set attributes on whatever it is given.
        return lambda *arguments: found(*arguments)


def _with_arrays(value: Any) -> Any:
    if isinstance(value, _Array):
        return value.array
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_with_arrays, value))
    return value

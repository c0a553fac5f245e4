"""ONNX's tensors and element types, and weights that are stored beside the model."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from ...core import dtypes
from ...core.dtypes import DType
from ...core.values import Array
from ..errors import FileFormatError, UntrustedFileError

DTYPES: dict[int, DType] = {
    TensorProto.BOOL: dtypes.bool_,
    TensorProto.INT8: dtypes.int8,
    TensorProto.INT16: dtypes.int16,
    TensorProto.INT32: dtypes.int32,
    TensorProto.INT64: dtypes.int64,
    TensorProto.UINT8: dtypes.uint8,
    TensorProto.UINT16: dtypes.uint16,
    TensorProto.UINT32: dtypes.uint32,
    TensorProto.UINT64: dtypes.uint64,
    TensorProto.FLOAT16: dtypes.float16,
    TensorProto.BFLOAT16: dtypes.bfloat16,
    TensorProto.FLOAT: dtypes.float32,
    TensorProto.DOUBLE: dtypes.float64,
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
# A sparse tensor is stored densely here, and its file says nothing about how large that may be.
MAX_SPARSE_ELEMENTS = 1 << 28


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise FileFormatError(f"the element type {type_name(code)} is not supported")
    return DTYPES[code]


def read_tensor(tensor: TensorProto, source: Path | None, raw: memoryview | None = None) -> Array:
    """The numbers of `tensor`. External data must lie in the folder of the model's file, `source`."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise FileFormatError(f"tensor {tensor.name!r} has the negative shape {shape}")
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = memoryview(_external_bytes(tensor, math.prod(shape) * dtype.itemsize, source))
        if raw is not None:
            array = np.frombuffer(raw, dtype).reshape(shape)
        else:
            array = np.require(onnx.numpy_helper.to_array(tensor), dtype, "A")
    except FileFormatError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise FileFormatError(f"tensor {tensor.name!r} of shape {shape} is damaged: {error}") from None
    # Kernels rely on a boolean byte being 0 or 1.
    return np.asarray(array.view(np.uint8) != 0) if dtype == dtypes.bool_ else array


def read_sparse_tensor(tensor: onnx.SparseTensorProto, source: Path | None) -> Array:
    values, indices = read_tensor(tensor.values, source), read_tensor(tensor.indices, source)
    if math.prod(tensor.dims) > MAX_SPARSE_ELEMENTS:
        raise FileFormatError(f"sparse tensor {tensor.values.name!r} has over {MAX_SPARSE_ELEMENTS} elements")
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        (dense.reshape(-1) if indices.ndim == 1 else dense)[tuple(np.atleast_2d(indices.T))] = values
    except (ValueError, IndexError) as error:
        raise FileFormatError(f"sparse tensor {tensor.values.name!r} is damaged: {error}") from None
    return dense


def _external_bytes(tensor: TensorProto, size: int, source: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    about = f"tensor {tensor.name!r} is stored in {location!r}"
    if source is None:
        raise FileFormatError(f"{about}; open the model by its path, so that its folder is known")
    path: Path = source.parent / location
    if os.path.isabs(location) or ".." in Path(location).parts or not _is_inside(path, source):
        raise UntrustedFileError(f"{about}, which is outside the model's folder")
    if not path.is_file():
        raise FileFormatError(f"{about}, but there is no such file in {source.parent}")
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
    if length != size or not 0 <= offset <= path.stat().st_size - size:
        raise FileFormatError(f"{about}, which does not hold its {size} bytes at offset {offset}")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _is_inside(path: Path, source: Path) -> bool:
    """Download caches keep a model and its data in one folder, and link to both from another."""
    folders = os.path.realpath(source.parent), os.path.dirname(os.path.realpath(source))
    return any(map(Path(os.path.realpath(path)).is_relative_to, folders))

"""Quantized dtypes: NumPy integer dtypes whose metadata holds a scale and a zero point.

They compare and hash equal to the plain ones, so the engine never sees them: see `encoding_in`.
"""

import functools
import re
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tensorkiln.core.dtypes import DType
from tensorkiln.core.encoding import Encoding
from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.core.values import Array

bfloat16 = ml_dtypes.bfloat16
# Odd numbers of 1, 2 and 4 bits. NumPy holds them as int8.
intb1, intb2, intb4 = (
    np.dtype(np.int8, metadata={"mgb_dtype": {"name": f"IntB{bits}"}}) for bits in (1, 2, 4)
)


class _Fields(NamedTuple):
    name: str
    cname: str | None
    np_dtype_str: str
    qmin: int
    qmax: int
    is_unsigned: bool


class QuantDtypeMeta(_Fields):
    """A range of integers. `cname` names the dtype that stores it, and is None if there is none."""

    __slots__ = ()

    def __new__(
        cls,
        name: str,
        cname: str | None,
        np_dtype_str: str,
        qmin: int,
        qmax: int,
        is_unsigned: bool | None = None,
    ) -> "QuantDtypeMeta":
        unsigned = np_dtype_str.startswith("u") if is_unsigned is None else is_unsigned
        return super().__new__(cls, name, cname, np_dtype_str, qmin, qmax, unsigned)

    def __deepcopy__(self, memo: Any) -> "QuantDtypeMeta":
        return self


_builtin_quant_dtypes = {
    meta.name: meta
    for meta in (
        QuantDtypeMeta("quint8", "Quantized8Asymm", "uint8", 0, 255),
        QuantDtypeMeta("qint8", "QuantizedS8", "int8", -128, 127),
        QuantDtypeMeta("qint8_narrow", "QuantizedS8", "int8", -127, 127),
        QuantDtypeMeta("quint4", "Quantized4Asymm", "uint8", 0, 15),
        QuantDtypeMeta("qint4", "QuantizedS4", "int8", -8, 7),
        QuantDtypeMeta("qint1", "QuantizedS1", "int8", 0, 1),
        QuantDtypeMeta("qint32", "QuantizedS32", "int32", -(2**31), 2**31 - 1),
        QuantDtypeMeta("quint2", None, "uint8", 0, 3),
        QuantDtypeMeta("qint2", None, "int8", -2, 1),
    )
}
# Each stored kind, with its NumPy type and its bits where they are fewer.
_KINDS = {
    "QuantizedS8": ("int8", None),
    "Quantized8Asymm": ("uint8", None),
    "QuantizedS32": ("int32", None),
    "QuantizedS4": ("int8", 4),
    "Quantized4Asymm": ("uint8", 4),
    "QuantizedS1": ("int8", 1),
}
_KIND_NAMES = {stored: name for name, stored in _KINDS.items()}


def dtype_meta_of(dtype: str | QuantDtypeMeta) -> QuantDtypeMeta:
    """A range, given as such or by a built-in name like "qint8"."""
    if isinstance(dtype, QuantDtypeMeta):
        return dtype
    if not isinstance(dtype, str) or dtype not in _builtin_quant_dtypes:
        raise ArgumentError(f"unknown dtype {dtype!r}; use one of {', '.join(_builtin_quant_dtypes)}")
    return _builtin_quant_dtypes[dtype]


def _details(dtype: Any) -> dict[str, Any]:
    return dict(dtype.metadata.get("mgb_dtype", {})) if isinstance(dtype, np.dtype) and dtype.metadata else {}


def encoding_in(dtype: Any) -> Encoding | None:
    """What a quantized dtype says, in the engine's terms; None for anything else."""
    if getattr(dtype, "metadata", None) is None or (details := _details(dtype)).get("name") not in _KINDS:
        return None
    return _encoding(details["name"], details["scale"], details.get("zero_point", 0))


@functools.lru_cache(maxsize=4096)
def _encoding(kind: str, scale: float, zero_point: int) -> Encoding:
    carrier, bits = _KINDS[kind]
    return Encoding.of(np.dtype(carrier), scale, zero_point, bits=bits)


def dtype_for(encoding: Encoding) -> DType:
    """The inverse of `encoding_in`."""
    details: dict[str, Any] = {
        "name": _KIND_NAMES[encoding.dtype.name, encoding.bits],
        "scale": encoding.scale,
    }
    if encoding.dtype.kind == "u":
        details["zero_point"] = encoding.zero_point
    return np.dtype(encoding.dtype.name, metadata={"mgb_dtype": details})


def is_quantize(dtype: Any) -> bool:
    """Whether `dtype` has a scale."""
    return _details(dtype).get("name") in _KINDS


def is_lowbit(dtype: Any) -> bool:
    """Whether `dtype` is `intb1`, `intb2` or `intb4`."""
    return str(_details(dtype).get("name")).startswith("IntB")


def is_bfloat16(dtype: Any) -> bool:
    """Whether `dtype` is bfloat16, as a type or a dtype."""
    return dtype is bfloat16 or (isinstance(dtype, np.dtype) and dtype == bfloat16)


def is_differentible_dtype(dtype: Any) -> bool:
    """Whether tensors of `dtype` can have gradients."""
    return not isinstance(dtype, str) and dtype in (np.float32, np.float16, bfloat16)


def is_dtype_equal(dt1: Any, dt2: Any) -> bool:
    """Like `==`, but scales and zero points count."""
    return bool(dt1 == dt2) and _details(dt1) == _details(dt2)


def get_dtype_bit(dtype_name: str) -> int:
    """The bits of an element, from a name like "float32" or "qint8"."""
    numbers = ["1"] if dtype_name == "bool" else re.findall(r"\d+", dtype_name)
    if len(numbers) != 1:
        raise ArgumentError(f"get_dtype_bit: {dtype_name!r} does not name a number of bits")
    return int(numbers[0])


def get_scale(dtype: DType) -> float:
    """The real size of one step of a quantized dtype."""
    if not is_quantize(dtype):
        raise DTypeError(f"get_scale: {dtype} is not a quantized dtype")
    return float(_details(dtype)["scale"])


def get_zero_point(dtype: DType) -> int:
    """The integer that stands for zero in an unsigned quantized dtype."""
    if "zero_point" not in _details(dtype):
        raise DTypeError(
            f"get_zero_point: only quint8 and quint4 have one, not {encoding_in(dtype) or dtype}"
        )
    return int(_details(dtype)["zero_point"])


def create_quantized_dtype(dtype_meta: QuantDtypeMeta, scale: float, zp: float | None) -> DType:
    """The dtype for `dtype_meta`. Unsigned ones need the zero point `zp`, and signed ones take none."""
    name = dtype_meta.name
    if dtype_meta.cname is None:
        raise ArgumentError(f"{name} can be simulated in training, but no dtype stores it")
    details: dict[str, Any] = {"name": dtype_meta.cname, "scale": float(scale)}
    if dtype_meta.is_unsigned:
        if zp is None or not float(zp).is_integer() or not dtype_meta.qmin <= float(zp) <= dtype_meta.qmax:
            raise ArgumentError(
                f"{name}: the zero point must be an integer from 0 to {dtype_meta.qmax}, not {zp}"
            )
        details["zero_point"] = int(zp)
    elif zp is not None:
        raise ArgumentError(f"{name} is symmetric, and cannot have the zero point {zp}")
    return np.dtype(dtype_meta.np_dtype_str, metadata={"mgb_dtype": details})


def quint8(scale: float, zero_point: int) -> DType:
    """uint8, in which q stands for `(q - zero_point) * scale`."""
    return create_quantized_dtype(_builtin_quant_dtypes["quint8"], scale, zero_point)


def quint4(scale: float, zero_point: int) -> DType:
    """Like `quint8`, from 0 to 15."""
    return create_quantized_dtype(_builtin_quant_dtypes["quint4"], scale, zero_point)


def qint8(scale: float) -> DType:
    """int8, in which q stands for `q * scale`."""
    return create_quantized_dtype(_builtin_quant_dtypes["qint8"], scale, None)


def qint32(scale: float) -> DType:
    """Like `qint8`, in int32."""
    return create_quantized_dtype(_builtin_quant_dtypes["qint32"], scale, None)


def qint4(scale: float) -> DType:
    """Like `qint8`, from -8 to 7."""
    return create_quantized_dtype(_builtin_quant_dtypes["qint4"], scale, None)


def qint1(scale: float) -> DType:
    """Like `qint8`, with only 0 and 1."""
    return create_quantized_dtype(_builtin_quant_dtypes["qint1"], scale, None)


def _matching(op: str, name: str, arr: Array, dtype: DType) -> tuple[float, int]:
    if not isinstance(arr, np.ndarray):
        raise DTypeError(f"{op}: needs a NumPy array, not {type(arr).__name__}")
    if (details := _details(dtype)).get("name") != _builtin_quant_dtypes[name].cname:
        raise DTypeError(f"{op}: needs a {name} dtype, not {encoding_in(dtype) or dtype}")
    return details["scale"], details.get("zero_point", 0)


def _convert_to(name: str, arr: Array, q: DType) -> Array:
    """Unlike `Tensor.astype`, this rounds halves to even."""
    (scale, zero), meta = _matching(f"convert_to_{name}", name, arr, q), _builtin_quant_dtypes[name]
    steps = np.rint(arr / scale).astype(np.float64) + zero
    return np.asarray(steps.clip(meta.qmin, meta.qmax)).astype(q)


def _convert_from(name: str, arr: Array) -> Array:
    scale, zero = _matching(f"convert_from_{name}", name, arr, getattr(arr, "dtype", np.dtype(object)))
    return (arr.astype(np.float32) - zero) * scale


def convert_to_quint8(arr: Array, q: DType) -> Array:
    """Quantize an array of floats to `q`, which `quint8` made."""
    return _convert_to("quint8", arr, q)


def convert_to_quint4(arr: Array, q: DType) -> Array:
    """Quantize an array of floats to `q`, which `quint4` made."""
    return _convert_to("quint4", arr, q)


def convert_to_qint8(arr: Array, q: DType) -> Array:
    """Quantize an array of floats to `q`, which `qint8` made."""
    return _convert_to("qint8", arr, q)


def convert_to_qint32(arr: Array, q: DType) -> Array:
    """Quantize an array of floats to `q`, which `qint32` made."""
    return _convert_to("qint32", arr, q)


def convert_to_qint4(arr: Array, q: DType) -> Array:
    """Quantize an array of floats to `q`, which `qint4` made."""
    return _convert_to("qint4", arr, q)


def convert_to_qint1(arr: Array, q: DType) -> Array:
    """Quantize an array of floats to `q`, which `qint1` made."""
    return _convert_to("qint1", arr, q)


def convert_from_quint8(arr: Array) -> Array:
    """The real numbers in a `quint8` array."""
    return _convert_from("quint8", arr)


def convert_from_quint4(arr: Array) -> Array:
    """The real numbers in a `quint4` array."""
    return _convert_from("quint4", arr)


def convert_from_qint8(arr: Array) -> Array:
    """The real numbers in a `qint8` array."""
    return _convert_from("qint8", arr)


def convert_from_qint32(arr: Array) -> Array:
    """The real numbers in a `qint32` array."""
    return _convert_from("qint32", arr)


def convert_from_qint4(arr: Array) -> Array:
    """The real numbers in a `qint4` array."""
    return _convert_from("qint4", arr)


def convert_from_qint1(arr: Array) -> Array:
    """The real numbers in a `qint1` array."""
    return _convert_from("qint1", arr)

"""Making arrays."""

from typing import Any

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.values import Array, Shape
from tensorkiln.mxnet_ops import lookup
from tensorkiln.ops.host import from_host
from tensorkiln.runtime.dlpack import device_code, import_from_gpu

from ..context import Context, usable
from ..util import is_np_shape
from .cell import PinnedCell
from .dispatch import call
from .ndarray import NDArray

__all__ = [
    "arange",
    "array",
    "empty",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "linspace",
    "ones",
    "zeros",
]


def _make(name: str, /, **attributes: Any) -> Any:
    return call(NDArray, lookup(name), (), attributes)


def _shape(shape: Any) -> Shape:
    found = tuple(shape) if np.iterable(shape) else (shape,)
    return found or (() if is_np_shape() else (1,))


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of anything like an array. The dtype is float32 unless given, or the source is an `NDArray`."""
    if hasattr(source_array, "tocsr") or getattr(source_array, "stype", "default") != "default":
        from . import sparse

        return sparse.array(source_array, ctx, dtype)
    if isinstance(source_array, NDArray):
        return call(
            NDArray,
            lookup("Cast"),
            (source_array,),
            {"dtype": source_array.dtype if dtype is None else dtype, "ctx": usable(ctx)},
        )
    wanted = dtypes.float32 if dtype is None else dtypes.canonical(dtype)
    if not isinstance(source_array, np.ndarray):
        try:
            source_array = np.array(source_array, wanted)
        except (TypeError, ValueError) as error:
            raise TypeError(f"source_array must be array like object: {error}") from None
    return NDArray._wrap(from_host(np.asarray(source_array), wanted), usable(ctx))


def zeros(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None, **kwargs: Any
) -> Any:
    if stype not in (None, "default"):
        from . import sparse

        return sparse.zeros(stype, shape, ctx, dtype, **kwargs)
    return _make("_zeros", shape=_shape(shape), ctx=ctx, dtype=dtype, **kwargs)


def empty(shape: Any, ctx: Context | None = None, dtype: Any = None, stype: str | None = None) -> Any:
    """An array to be filled. It holds zeros, which take no memory until then."""
    return zeros(shape, ctx, dtype, stype)


def ones(shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _make("_ones", shape=_shape(shape), ctx=ctx, dtype=dtype, **kwargs)


def full(
    shape: Any, val: Any, ctx: Context | None = None, dtype: Any = np.float32, out: NDArray | None = None
) -> Any:
    out = empty(shape, ctx, dtype) if out is None else out
    out[:] = val
    return out


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = np.float32,
) -> Any:
    """Evenly spaced numbers below `stop`, each `repeat` times."""
    return _make("_arange", start=start, stop=stop, step=step, repeat=repeat, ctx=ctx, dtype=dtype)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Any = np.float32,
) -> Any:
    return _make("_linspace", start=start, stop=stop, num=num, endpoint=endpoint, ctx=ctx, dtype=dtype)


def eye(N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    return _make("_eye", N=N, M=M, k=k, ctx=ctx, dtype=dtype, **kwargs)


def from_numpy(ndarray: Array, zero_copy: bool = True, array_cls: type[NDArray] = NDArray) -> Any:
    """An array of the same dtype. With `zero_copy`, its writes show in `ndarray`, now read-only."""
    dtype = dtypes.canonical(ndarray.dtype)
    if not zero_copy:
        return array_cls._wrap(from_host(ndarray, dtype))
    if not ndarray.flags.c_contiguous or dtype != ndarray.dtype:
        raise ValueError("Only c-contiguous arrays are supported for zero-copy")
    made = array_cls._on(PinnedCell(ndarray.view(dtype), usable(None)))
    made.writable, ndarray.flags.writeable = ndarray.flags.writeable, False
    return made


class _Capsule:
    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


class _Writable:
    """NumPy marks memory from a capsule read-only, since old capsules cannot say whether it is."""

    def __init__(self, source: Array) -> None:
        self.source = source
        self.__array_interface__ = source.__array_interface__ | {"data": (source.ctypes.data, False)}


def from_dlpack(dlpack: Any) -> NDArray:
    """An array on the memory of a DLPack capsule, or of an object that gives one. On a GPU, a copy."""
    if (value := import_from_gpu(dlpack)) is not None:
        return NDArray._wrap(value, Context("gpu", device_code(value)[1]))
    if hasattr(dlpack, "__dlpack__"):
        buffer = np.from_dlpack(dlpack)
    else:
        buffer = np.asarray(_Writable(np.from_dlpack(_Capsule(dlpack))))  # type: ignore[arg-type]
    if not buffer.flags.c_contiguous:
        raise ValueError("only contiguous memory can be shared through DLPack")
    made = NDArray._on(PinnedCell(buffer.view(dtypes.canonical(buffer.dtype)), usable(None)))
    made.writable = buffer.flags.writeable
    return made

"""Making, reshaping, joining and selecting from tensors."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.shapes import check_axis
from tensorkiln.core.values import Value, scalar
from tensorkiln.ops import indexing, rearrange
from tensorkiln.prims import broadcast, elementwise
from tensorkiln.prims import gather as picking
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.reduce import CumSum
from tensorkiln.prims.shape import reshape as reshape_value
from tensorkiln.prims.slicing import Slice

from ..core.tensor import operations
from ..core.tensor.arguments import as_int, as_ints, as_number, as_shape
from ..core.tensor.complex import ComplexTensor, parts_of
from ..core.tensor.promotion import as_dtype, as_value, promote
from ..tensor import Tensor, on_device, wrap

__all__ = [
    "arange",
    "broadcast_to",
    "complex",
    "concat",
    "cond_take",
    "copy",
    "cumsum",
    "diag",
    "expand_dims",
    "eye",
    "flatten",
    "full",
    "full_like",
    "gather",
    "imag",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "polar",
    "real",
    "repeat",
    "reshape",
    "roll",
    "scatter",
    "split",
    "squeeze",
    "stack",
    "swapaxes",
    "tile",
    "transpose",
    "where",
    "zeros",
    "zeros_like",
]


def _on(device: Any, value: Value) -> Tensor:
    return wrap(on_device(value, None)) if device is None else wrap(value).to(device)


def full(shape: Any, value: Any, *, dtype: DTypeLike | None = None, device: Any = None) -> Tensor:
    """A tensor filled with `value`, whose dtype it has by default."""
    return _on(device, broadcast.broadcast_to(as_value(value, dtype), as_shape(shape)))


def zeros(shape: Any, *, dtype: DTypeLike | None = "float32", device: Any = None) -> Tensor:
    """A tensor of zeros."""
    return _on(device, broadcast.full(as_shape(shape), 0, as_dtype(dtype)))


def ones(shape: Any, *, dtype: DTypeLike | None = "float32", device: Any = None) -> Tensor:
    """A tensor of ones."""
    return _on(device, broadcast.full(as_shape(shape), 1, as_dtype(dtype)))


def full_like(inp: Tensor, value: Any) -> Tensor:
    """A tensor filled with `value`, with the shape and dtype of `inp`."""
    like = as_value(inp)
    return full(like.shape, value, dtype=like.dtype, device=getattr(inp, "_device", None))


def zeros_like(inp: Tensor) -> Tensor:
    """Zeros with the shape and dtype of `inp`."""
    return full_like(inp, 0)


def ones_like(inp: Tensor) -> Tensor:
    """Ones with the shape and dtype of `inp`."""
    return full_like(inp, 1)


def eye(N: Any, M: Any = None, *, dtype: DTypeLike | None = "float32", device: Any = None) -> Tensor:
    """An `N` by `M` matrix with ones on its main diagonal; square by default."""
    shape = as_ints(N) + (() if M is None else as_ints(M))
    if len(shape) not in (1, 2) or min(shape) < 0:
        raise ShapeError(f"eye: {shape} is not the shape of a matrix")
    rows, columns = shape[0], shape[-1]
    return _on(device, rearrange.with_diagonal(scalar(1, as_dtype(dtype)), rows, columns, 0))


def _progression(start: float, step: float, count: int, dtype: DTypeLike | None) -> Value:
    # Made in float64, so that each element is rounded once.
    steps = picking.Iota(count, dtypes.float64)()
    exact = elementwise.add(elementwise.mul(steps, float(step)), float(start))
    whole = float(start).is_integer() and float(step).is_integer()
    return cast(exact if whole else cast(exact, dtypes.float32), as_dtype(dtype))


def arange(
    start: Any = 0,
    stop: Any = None,
    step: Any = 1,
    *,
    dtype: DTypeLike | None = "float32",
    device: Any = None,
) -> Tensor:
    """Numbers `step` apart, from `start` up to but without `stop`. One argument alone is `stop`."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = as_number(start), as_number(stop), as_number(step)
    if step == 0 or not math.isfinite(count := (stop - start) / step):
        raise ArgumentError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    if not all(float(number).is_integer() for number in (start, stop, step)):
        # MegEngine counts in float32, which decides whether a last number close to `stop` is in.
        count = float((np.float32(stop) - np.float32(start)) / np.float32(step))
    return _on(device, _progression(start, step, max(math.ceil(count), 0), dtype))


def linspace(
    start: Any, stop: Any, num: Any, *, dtype: DTypeLike | None = "float32", device: Any = None
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    start, stop, count = as_number(start), as_number(stop), as_int(num)
    return _on(device, _progression(start, (stop - start) / max(count - 1, 1), count, dtype))


def meshgrid(*inputs: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """One grid of coordinates per vector. "xy" swaps the first two axes of what "ij" gives."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [as_value(vector) for vector in inputs]
    if any(vector.ndim > 1 for vector in vectors):
        raise ShapeError(f"meshgrid: needs vectors, not shapes {[vector.shape for vector in vectors]}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    return tuple(
        wrap(
            broadcast.broadcast_to(
                reshape_value(vector, (vector.size,) + (1,) * (len(axes) - axis - 1)), shape
            )
        )
        for vector, axis in zip(vectors, axes, strict=True)
    )


def diag(inp: Tensor, k: int = 0) -> Tensor:
    """The `k`-th diagonal of a matrix, or the square matrix with a vector on that diagonal."""
    x, offset = as_value(inp), as_int(k)
    if x.ndim == 2:
        return wrap(rearrange.diagonal(x, offset))
    if x.ndim != 1:
        raise ShapeError(f"diag: needs a vector or a matrix, not shape {x.shape}")
    side = x.size + abs(offset)
    return wrap(rearrange.with_diagonal(x, side, side, offset))


def copy(inp: Tensor, device: Any = None) -> Tensor:
    """A tensor with the same numbers, through which gradients flow."""
    return _on(device, as_value(inp))


def reshape(inp: Tensor, target_shape: Any) -> Tensor:
    """The same elements under another shape, one of whose lengths may be -1."""
    x = as_value(inp)
    return wrap(rearrange.reshaper(x.shape, as_ints(target_shape))(x))


def flatten(inp: Tensor, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    """Merge the axes from `start_axis` to `end_axis`."""
    return wrap(operations.flatten(as_value(inp), start_axis, end_axis))


def transpose(inp: Tensor, pattern: Iterable[Any]) -> Tensor:
    """Put the axes in the order of `pattern`, in which "x" inserts a new one."""
    return wrap(operations.transpose(as_value(inp), pattern))


def swapaxes(inp: Tensor, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes."""
    return wrap(rearrange.swap_axes(as_value(inp), axis1, axis2))


def expand_dims(inp: Tensor, axis: int | Sequence[int]) -> Tensor:
    """Insert axes of length 1 at these positions of the result."""
    return wrap(rearrange.expand_dims(as_value(inp), as_ints(axis)))


def squeeze(inp: Tensor, axis: int | Sequence[int] | None = None) -> Tensor:
    """Drop these axes of length 1, or all such axes."""
    return wrap(rearrange.squeeze(as_value(inp), None if axis is None else as_ints(axis)))


def broadcast_to(inp: Tensor, shape: Any) -> Tensor:
    """Repeat `inp` to fill `shape`, in which None keeps a length."""
    return wrap(operations.broadcast(as_value(inp), shape))


def concat(inps: Iterable[Tensor], axis: int = 0, device: Any = None) -> Tensor:
    """Join tensors along an existing axis. A scalar counts as a vector of one element."""
    parts = [part if part.shape else reshape_value(part, (1,)) for part in promote(*inps)]
    return _on(device, rearrange.concat(parts, axis))


def stack(inps: Iterable[Tensor], axis: int = 0, device: Any = None) -> Tensor:
    """Join tensors of one shape along a new axis. Among several, a scalar counts as a vector of one."""
    parts, axis = promote(*inps), as_int(axis)
    if len(parts) > 1:
        parts = [part if part.shape else reshape_value(part, (1,)) for part in parts]
    return _on(device, rearrange.stack(parts, axis))


def split(inp: Tensor, nsplits_or_sections: Any, axis: int = 0) -> tuple[Tensor, ...]:
    """Cut `axis` into so many nearly equal parts, the longer first; or at the given positions."""
    x = as_value(inp)
    length = x.shape[check_axis("split", axis, x.shape)]
    if isinstance(nsplits_or_sections, Sequence) or getattr(nsplits_or_sections, "ndim", 0) > 0:
        cuts = as_ints(nsplits_or_sections)
    else:
        count = as_int(nsplits_or_sections)
        if count < 1 or count > length > 0:
            raise ArgumentError(f"split: axis {axis} of shape {x.shape} cannot be cut into {count} parts")
        short, longer = divmod(length, count)
        cuts = tuple(itertools.accumulate(short + (part < longer) for part in range(count - 1)))
    return tuple(map(wrap, rearrange.split_at(x, cuts, axis)))


def repeat(inp: Tensor, repeats: int, axis: int | None = None) -> Tensor:
    """Each element `repeats` times in a row, along `axis` or in the flattened tensor."""
    x = as_value(inp)
    return wrap(rearrange.repeat(rearrange.flatten(x) if axis is None else x, as_int(repeats), axis or 0))


def tile(inp: Tensor, reps: Iterable[int]) -> Tensor:
    """The whole tensor, `reps[i]` times along axis i. Both are aligned at their last axes."""
    return wrap(rearrange.tile(as_value(inp), as_ints(reps)))


def roll(inp: Tensor, shift: Any, axis: Any = None) -> Tensor:
    """Rotate the elements by `shift` places along each `axis`, or in the flattened tensor."""
    x = as_value(inp)
    shifts, axes = as_ints(shift), (0,) if axis is None else as_ints(axis)
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"roll: shifts {shifts} do not pair up with axes {axis}")
    rolled = rearrange.flatten(x) if axis is None else x
    for places, along in zip(itertools.cycle(shifts), axes):
        rolled = rearrange.roll(rolled, places, along)
    return wrap(reshape_value(rolled, x.shape))


def cumsum(inp: Tensor, axis: int) -> Tensor:
    """The running sum along `axis`."""
    x = as_value(inp)
    x = x if x.shape else reshape_value(x, (1,))
    return wrap(CumSum(check_axis("cumsum", axis, x.shape))(cast(x, dtypes.int32) if x.dtype == bool else x))


def _as_mask(op: str, mask: Any) -> Value:
    value = as_value(mask)
    if value.dtype != dtypes.bool_:
        raise DTypeError(f"{op}: the mask must be bool, not {value.dtype}")
    return value


def where(mask: Tensor, x: Any, y: Any) -> Tensor:
    """Elements of `x` where `mask` is true, and of `y` elsewhere. All three broadcast."""
    return wrap(elementwise.where(_as_mask("where", mask), *promote(x, y)))


def cond_take(mask: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The elements of `x` where `mask` is true, and their positions in the flattened tensor."""
    chosen, values = _as_mask("cond_take", mask), as_value(x)
    if chosen.shape != values.shape:
        raise ShapeError(f"cond_take: a mask of shape {chosen.shape} does not fit shape {values.shape}")
    (found,) = indexing.nonzero(rearrange.flatten(chosen))
    return wrap(picking.gather(rearrange.flatten(values), found)), wrap(found)


def _along(op: str, x: Value, axis: int, index: Value) -> list[Value]:
    axis = check_axis(op, axis, x.shape)
    if index.ndim != x.ndim or any(index.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis):
        raise ShapeError(
            f"{op}: an index of shape {index.shape} must have the rank of shape {x.shape}, "
            f"and be no longer on any axis but {axis}"
        )
    return indexing.along_axis(index, axis)


def gather(inp: Tensor, axis: int, index: Tensor) -> Tensor:
    """Pick along `axis`; for axis 1, `out[i, j, k] = inp[i, index[i, j, k], k]`."""
    x = as_value(inp)
    return wrap(picking.gather(x, *_along("gather", x, axis, as_value(index))))


def scatter(inp: Tensor, axis: int, index: Tensor, source: Tensor) -> Tensor:
    """Write into `inp` and return it; for axis 1, `inp[i, index[i, j, k], k] = source[i, j, k]`."""
    target = inp if isinstance(inp, Tensor) else Tensor(inp)
    places, new = as_value(index), as_value(source, target.dtype)
    indices = _along("scatter", target.value, axis, places)
    if new.ndim != places.ndim or any(
        have < need for have, need in zip(new.shape, places.shape, strict=True)
    ):
        raise ShapeError(f"scatter: a source of shape {new.shape} does not cover an index of {places.shape}")
    if new.shape != places.shape:
        new = Slice(tuple(map(range, places.shape)))(new)
    overwrite(picking.scatter_set, (target,), new, *indices)
    return target


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex64 tensor with these parts. It has operators and indexing, but other functions refuse it."""
    return ComplexTensor.of(real, imag)


def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """Like `complex`, from a magnitude and an angle in radians."""
    radius, turn = promote(abs, angle, floating=True)
    x, y = (wrap(elementwise.mul(radius, side(turn))) for side in (elementwise.cos, elementwise.sin))
    return complex(x, y)


def real(complex: Tensor) -> Tensor:
    """The real part."""
    return parts_of(complex)[0]


def imag(complex: Tensor) -> Tensor:
    """The imaginary part."""
    return parts_of(complex)[1]

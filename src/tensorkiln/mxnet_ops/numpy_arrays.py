"""The operators of `mx.np` that reduce, multiply and rearrange. Results may have no axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ArgumentError, ShapeError
from ..core.shapes import check_axes, check_axis
from ..core.values import Shape, Value, scalar
from ..ops import indexing, rearrange, reductions
from ..ops.einsum import einsum
from ..ops.products import matmul
from ..ops.reductions import Reducer, Variance, reduce
from ..prims import elementwise as e
from ..prims import slicing
from ..prims.broadcast import Sum, broadcast_to, full
from ..prims.gather import CheckRange, positions
from ..prims.linalg import Svd
from ..prims.matmul import MatMul
from ..prims.pointwise import cast
from ..prims.reduce import Max, Mean, Min, Prod
from ..prims.shape import permute, reshape
from . import linalg, rearranging
from .arithmetic import through_floats, truth
from .numpy_arithmetic import floating, promoted
from .table import define, operator


def _counted(x: Value) -> Value:
    return cast(x, dtypes.int64) if x.dtype == dtypes.bool_ else x


def _define_reduction(
    names: str, reducer: Reducer, prepare: Callable[[Value], Value], join: Any = None
) -> None:
    def apply(
        a: Value,
        *,
        axis: Shape | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Value:
        if initial is not None and join is None:
            raise ArgumentError("it takes no initial value")
        found = reduce(
            names.split()[0], reducer, prepare(a if dtype is None else cast(a, dtype)), axis, keepdims
        )
        found = found if initial is None else join(found, scalar(initial, found.dtype))
        return found if dtype is None else cast(found, dtype)

    define(names, apply)


def _count_true(axes: Shape) -> Callable[[Value], Value]:
    return lambda x: Sum(axes)(cast(x, dtypes.int64))


_define_reduction("_np_sum", Sum, _counted, e.add)
_define_reduction("_np_prod _np_product", Prod, _counted, e.mul)
_define_reduction("_np_max _np_amax", Max, lambda x: x, e.maximum)
_define_reduction("_np_min _np_amin", Min, lambda x: x, e.minimum)
_define_reduction("_npi_mean", Mean, floating)
_define_reduction("_np_any _np_sometrue", lambda axes: lambda x: truth(_count_true(axes)(x)), truth)
_define_reduction("_np_all", lambda axes: lambda x: e.equal(_count_true(axes)(e.bitwise_not(x)), 0), truth)


@operator("_npi_var")
def variance(
    a: Value, *, axis: Shape | None = None, dtype: DType | None = None, ddof: int = 0, keepdims: bool = False
) -> Value:
    found = reduce("var", Variance, floating(a if dtype is None else cast(a, dtype)), axis, keepdims)
    count = a.size // max(found.size, 1)
    return e.div(e.mul(found, count), max(count - ddof, 0)) if ddof else found


@operator("_npi_std")
def deviation(
    a: Value, *, axis: Shape | None = None, dtype: DType | None = None, ddof: int = 0, keepdims: bool = False
) -> Value:
    return e.sqrt(variance(a, axis=axis, dtype=dtype, ddof=ddof, keepdims=keepdims))


@operator("_npi_argmax")
def argmax(data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return cast(reduce("argmax", reductions.position_of_max, data, axis, keepdims), dtypes.int64)


@operator("_npi_argmin")
def argmin(data: Value, *, axis: int | None = None, keepdims: bool = False) -> Value:
    return cast(reduce("argmin", reductions.position_of_min, data, axis, keepdims), dtypes.int64)


@operator("_npi_norm")
def norm(
    data: Value, *, ord: float = 2.0, axis: Shape | None = None, keepdims: bool = False, flag: int = -1
) -> Value:
    """The vector norm over all of `axis`. Of a matrix, `flag` must ask for that: -2 or 1, for Frobenius."""
    if flag not in (-2, 1) and (data.ndim if axis is None else len(axis)) > 1:
        raise ArgumentError("of the matrix norms, a graph can hold only the Frobenius norm")
    return reduce("norm", reductions.vector_norm(ord), floating(data), axis, keepdims)


@operator("_npi_tensordot")
def tensordot(a: Value, b: Value, *, a_axes_summed: Shape, b_axes_summed: Shape) -> Value:
    a, b = promoted(a, b)
    left = tuple(check_axis("tensordot", axis, a.shape) for axis in a_axes_summed)
    right = tuple(check_axis("tensordot", axis, b.shape) for axis in b_axes_summed)
    if (inner := [a.shape[axis] for axis in left]) != [b.shape[axis] for axis in right]:
        raise ShapeError(f"axes {left} of shape {a.shape} do not fit axes {right} of shape {b.shape}")
    rows, columns = (
        tuple(at for at in range(x.ndim) if at not in used) for x, used in ((a, left), (b, right))
    )
    outer = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    first = reshape(permute(a, rows + left), (math.prod(outer[0]), math.prod(inner)))
    second = reshape(permute(b, right + columns), (math.prod(inner), math.prod(outer[1])))
    return reshape(through_floats(MatMul())(first, second), (*outer[0], *outer[1]))


@operator("_npi_tensordot_int_axes")
def tensordot_of_ends(a: Value, b: Value, *, axes: int) -> Value:
    return tensordot(a, b, a_axes_summed=tuple(range(-axes, 0)), b_axes_summed=tuple(range(axes)))


@operator("_np_dot")
def dot(a: Value, b: Value) -> Value:
    if not a.ndim or not b.ndim:
        return e.mul(*promoted(a, b))
    return tensordot(a, b, a_axes_summed=(-1,), b_axes_summed=(max(b.ndim - 2, 0),))


@operator("_npi_matmul")
def matrix_product(a: Value, b: Value) -> Value:
    return through_floats(matmul)(*promoted(a, b))


@operator("_npi_einsum")
def einstein_sum(*data: Value, num_args: int = 0, subscripts: str = "", optimize: int = 0) -> Value:
    return through_floats(lambda *operands: einsum(subscripts, *operands))(*promoted(*data))


@operator("_npi_solve")
def solve(A: Value, B: Value) -> Value:
    return (
        reshape(linalg.solve(A, reshape(B, (*B.shape, 1))), B.shape)
        if B.ndim == A.ndim - 1
        else linalg.solve(A, B)
    )


@operator("_npi_svd", outputs=3)
def svd(A: Value) -> tuple[Value, ...]:
    return Svd()(A)


@operator("_np_reshape")
def reshape_plainly(a: Value, *, newshape: Shape, order: Literal["C"] = "C") -> Value:
    return rearrange.reshaper(a.shape, newshape)(a)


@operator("_npx_reshape _npi_reshape")
def reshape_by_codes(a: Value, *, newshape: Shape, reverse: bool = False, order: Literal["C"] = "C") -> Value:
    """-1 infers a length, -2 keeps one, -3 drops a 1, -4 keeps the rest, -5 merges two and -6 splits one."""
    codes, source = list(newshape[::-1] if reverse else newshape), list(a.shape[::-1] if reverse else a.shape)
    fault, found = ShapeError(f"cannot reshape an array of shape {a.shape} to {newshape}"), list[int]()
    while codes:
        code = codes.pop(0)
        count = {-4: len(source), -5: 2}.get(code, 1)
        taken, source = source[:count], source[count:]
        if code < -6 or (code < -1 and len(taken) < count) or (code == -3 and taken != [1]):
            raise fault
        if code == -6:
            parts, codes = tuple(codes[:2]), codes[2:]
            found += rearrange.reshaper(tuple(taken), parts).shape
        else:
            found += {-2: taken, -3: [], -4: taken, -5: [math.prod(taken)]}.get(code, [code])
    return reshape_plainly(a, newshape=tuple(found[::-1] if reverse else found))


@operator("_np_transpose")
def transpose(a: Value, *, axes: Shape | None = None) -> Value:
    return rearranging.transpose(a, axes=axes or ())


@operator("_np_moveaxis")
def move_axes(a: Value, *, source: Shape, destination: Shape) -> Value:
    if len(check_axes("moveaxis", source, a.shape)) != len(check_axes("moveaxis", destination, a.shape)):
        raise ArgumentError(f"{source} and {destination} must name as many axes")
    moves = sorted((new % a.ndim, old % a.ndim) for new, old in zip(destination, source, strict=True))
    order = [axis for axis in range(a.ndim) if axis not in [old for _, old in moves]]
    for position, axis in moves:
        order.insert(position, axis)
    return permute(a, tuple(order))


@operator("_np_squeeze")
def squeeze(a: Value, *, axis: Shape | None = None) -> Value:
    return rearrange.squeeze(a, axis)


@operator("_npi_broadcast_to")
def broadcast(array: Value, *, shape: Shape = ()) -> Value:
    """-2 keeps a length."""
    own = (1,) * (len(shape) - array.ndim) + array.shape
    return broadcast_to(
        array, tuple(have if want == -2 else want for have, want in zip(own, shape, strict=False))
    )


@operator("_npi_full_like")
def full_like(a: Value, *, fill_value: float, ctx: str = "", dtype: DType | None = None) -> Value:
    return full(a.shape, fill_value, a.dtype if dtype is None else dtype)


@operator("_npi_concatenate")
def concatenate(*data: Value, num_args: int = 0, axis: int | None = 0) -> Value:
    return rearrange.concat(
        [reshape(x, (x.size,)) if axis is None else x for x in promoted(*data)], axis or 0
    )


def _raised(x: Value, rank: int) -> Value:
    if x.ndim >= rank:
        return x
    return reshape(x, (1,) * (min(rank, 2) - x.ndim) + x.shape + (1,) * (rank == 3))


def _define_stacking(name: str, join: Callable[[Sequence[Value]], Value]) -> None:
    def stacking(*data: Value, num_args: int = 0, dim: int = 1) -> Value:
        return join(promoted(*data))

    define(name, stacking)


def _define_raising(rank: int) -> None:
    def raising(*arys: Value, num_args: int) -> tuple[Value, ...]:
        return tuple(_raised(x, rank) for x in arys)

    define(f"_np_atleast_{rank}d", raising, outputs=lambda a: a["num_args"])


_define_stacking("_npi_vstack", lambda parts: rearrange.concat([_raised(x, 2) for x in parts], 0))
_define_stacking(
    "_npi_hstack", lambda parts: rearrange.concat([_raised(x, 1) for x in parts], int(parts[0].ndim > 1))
)
_define_stacking("_npi_dstack", lambda parts: rearrange.concat([_raised(x, 3) for x in parts], 2))
_define_stacking(
    "_npi_column_stack",
    lambda parts: rearrange.concat([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in parts], 1),
)
for _rank in 1, 2, 3:
    _define_raising(_rank)


@operator("_npi_flip")
def flip(data: Value, *, axis: Shape | None = ()) -> Value:
    return rearranging.reverse(data, axis=tuple(range(data.ndim)) if axis is None else axis)


@operator("_npi_rot90")
def rotate(data: Value, *, k: int = 1, axes: Shape | None = None) -> Value:
    first, second = axes or (0, 1)
    for _ in range(k % 4):
        data = rearrange.swap_axes(flip(data, axis=(second,)), first, second)
    return data


@operator("_np_roll")
def roll(data: Value, *, shift: Shape, axis: Shape | None = None) -> Value:
    found = reshape(data, (data.size,)) if axis is None else data
    for step, along in np.broadcast(shift, axis or 0):
        found = rearrange.roll(found, int(step), int(along))
    return reshape(found, data.shape)


@operator("_np_diag")
def diag(data: Value, *, k: int = 0) -> Value:
    return rearranging.diag(data, k=k)


@operator("_np_diagonal")
def diagonal(data: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    check_axes("diagonal", (axis1, axis2), data.shape)
    return rearranging.diag(data, k=offset, axis1=axis1, axis2=axis2)


@operator("_np_trace")
def trace(data: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    return reduce("trace", Sum, diagonal(data, offset=offset, axis1=axis1, axis2=axis2), -1, False)


@operator("_npi_tril")
def lower_triangle(data: Value, *, k: int = 0) -> Value:
    shape = (data.shape * 2)[-2:]
    return e.where(e.less_equal(positions(shape, 1), e.add(positions(shape, 0), k)), data, 0)


@operator("_npi_diff")
def differences(a: Value, *, n: int = 1, axis: int = -1) -> Value:
    axis = check_axis("diff", axis, a.shape)
    for _ in range(n):
        places = range(a.shape[axis])
        a = e.sub(slicing.slice_axis(a, axis, places[1:]), slicing.slice_axis(a, axis, places[:-1]))
    return a


@operator("_npi_pad")
def pad(
    data: Value,
    *,
    pad_width: Shape,
    mode: Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric", "wrap"] = "constant",
    constant_value: float = 0.0,
    reflect_type: Literal["even"] = "even",
) -> Value:
    padded = rearranging.pad(data, mode="constant", pad_width=pad_width, constant_value=constant_value)
    if mode == "constant":
        return padded
    for axis, length in enumerate(data.shape):
        widths = pad_width[2 * axis : 2 * axis + 2]
        if mode in ("maximum", "minimum"):
            data = slicing.Concat(axis)(data, (Max if mode == "maximum" else Min)((axis,))(data))
            sources = np.pad(np.arange(length), widths, constant_values=length)
        else:
            sources = np.pad(np.arange(length), widths, mode)
        data = indexing.take(data, [slice(None)] * axis + [sources])
    return data


@operator("_npx_nonzero _npi_nonzero", eager_only=True)
def nonzero(a: Value) -> Value:
    """A row of positions for each element that is not zero."""
    return cast(rearrange.stack(indexing.nonzero(truth(a)), 1), dtypes.int64)


@operator("_npx_constraint_check")
def constraint_check(x: Value, *, msg: str = "Constraint violated.") -> Value:
    """True if all of `x` is; otherwise an error."""
    failures = reduce("constraint_check", _count_true, e.bitwise_not(truth(x)), None, False)
    return e.equal(CheckRange(1, f"{msg} The number of failures")(failures), 0)

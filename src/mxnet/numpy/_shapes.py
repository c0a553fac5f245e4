"""Functions that rearrange arrays. All of them copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._calls import NUMBERS, apply, listed, operand


def _axes(axis: Any) -> Any:
    return axis if axis is None else (axis,) if isinstance(axis, NUMBERS) else tuple(axis)


def shape(a: Any) -> Any:
    return operand(a).shape


def copy(a: Any) -> Any:
    return apply("_np_copy", a)


def reshape(a: Any, newshape: Any, order: str = "C") -> Any:
    return apply("_np_reshape", a, newshape=_axes(newshape), order=order)


def ravel(x: Any, order: str = "C") -> Any:
    return reshape(x, -1, order)


def transpose(a: Any, axes: Any = None) -> Any:
    return apply("_np_transpose", a, axes=_axes(axes))


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    return apply("_npi_swapaxes", a, dim1=axis1, dim2=axis2)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return apply("_np_moveaxis", a, source=_axes(source), destination=_axes(destination))


def expand_dims(a: Any, axis: int) -> Any:
    return apply("_npi_expand_dims", a, axis=axis)


def squeeze(a: Any, axis: Any = None) -> Any:
    return apply("_np_squeeze", a, axis=_axes(axis))


def broadcast_to(array: Any, shape: Any) -> Any:
    return apply("_npi_broadcast_to", array, shape=_axes(shape))


def broadcast_arrays(*args: Any) -> list[Any]:
    common = np.broadcast_shapes(*map(shape, args))
    return [broadcast_to(x, common) for x in args]


def atleast_1d(*arys: Any) -> Any:
    return apply("_np_atleast_1d", *arys)


def atleast_2d(*arys: Any) -> Any:
    return apply("_np_atleast_2d", *arys)


def atleast_3d(*arys: Any) -> Any:
    return apply("_np_atleast_3d", *arys)


def concatenate(seq: Sequence[Any], axis: int | None = 0, out: Any = None) -> Any:
    return apply("_npi_concatenate", *seq, axis=axis, out=out)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate((arr, values), axis)


def stack(arrays: Sequence[Any], axis: int = 0, out: Any = None) -> Any:
    return apply("_npi_stack", *arrays, axis=axis, out=out)


def vstack(arrays: Sequence[Any], out: Any = None) -> Any:
    return apply("_npi_vstack", *arrays, out=out)


row_stack = vstack


def hstack(arrays: Sequence[Any]) -> Any:
    return apply("_npi_hstack", *arrays)


def dstack(arrays: Sequence[Any]) -> Any:
    return apply("_npi_dstack", *arrays)


def column_stack(tup: Sequence[Any]) -> Any:
    return apply("_npi_column_stack", *tup)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if isinstance(indices_or_sections, NUMBERS):
        return listed(apply("_npi_split", ary, indices=(), axis=axis, sections=indices_or_sections))
    return listed(apply("_npi_split", ary, indices=(0, *map(int, indices_or_sections)), axis=axis))


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    if isinstance(indices_or_sections, NUMBERS):
        size, larger = divmod(shape(ary)[axis], int(indices_or_sections))
        indices_or_sections = [at * size + min(at, larger) for at in range(1, int(indices_or_sections))]
    return split(ary, indices_or_sections, axis)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, int(getattr(ary, "ndim", 2) > 1))


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


def repeat(a: Any, repeats: int, axis: int | None = None) -> Any:
    return apply("_np_repeat", a, repeats=repeats, axis=axis)


def tile(A: Any, reps: Any) -> Any:
    return apply("_npi_tile", A, reps=_axes(reps))


def flip(m: Any, axis: Any = None, out: Any = None) -> Any:
    return apply("_npi_flip", m, axis=_axes(axis), out=out)


def fliplr(m: Any) -> Any:
    return flip(m, 1)


def flipud(m: Any) -> Any:
    return flip(m, 0)


def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Any:
    return apply("_npi_rot90", m, k=k, axes=tuple(axes))


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    return apply("_np_roll", a, shift=_axes(shift), axis=_axes(axis))


def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
    return apply("_npi_take", ravel(a) if axis is None else a, indices, axis=axis or 0, mode=mode, out=out)


def diag(array: Any, k: int = 0) -> Any:
    return apply("_np_diag", array, k=k)


def diagflat(array: Any, k: int = 0) -> Any:
    return diag(ravel(array), k)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return apply("_np_diagonal", a, offset=offset, axis1=axis1, axis2=axis2)


def tril(m: Any, k: int = 0) -> Any:
    return apply("_npi_tril", m, k=k)


def triu(m: Any, k: int = 0) -> Any:
    return swapaxes(tril(swapaxes(m, -1, -2), -k), -1, -2)


def pad(
    x: Any, pad_width: Any = None, mode: str = "constant", constant_values: float = 0, **kwargs: Any
) -> Any:
    pairs = np.broadcast_to(pad_width, (getattr(x, "ndim", None) or len(pad_width), 2))
    return apply(
        "_npi_pad",
        x,
        pad_width=tuple(map(tuple, pairs.tolist())),
        mode=mode,
        constant_value=constant_values,
        **kwargs,
    )


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> list[Any]:
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = [
        reshape(x, [-1 if at == axis else 1 for at in range(len(xi))])
        for x, axis in zip(xi, order, strict=True)
    ]
    return lines if sparse else broadcast_arrays(*lines)

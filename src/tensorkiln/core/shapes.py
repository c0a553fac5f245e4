"""Checks and arithmetic on shapes, with the errors that users see."""

import operator
from collections.abc import Iterable, Sequence
from typing import SupportsIndex

from .dtypes import DType, describe
from .errors import AxisError, DTypeError, ShapeError
from .values import Shape, Spec


def broadcast_shapes(op: str, *shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to, by NumPy's rules."""
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                raise ShapeError(f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def check_axis(op: str, axis: SupportsIndex, shape: Shape) -> int:
    """`axis` counted from the front."""
    index, ndim = operator.index(axis), len(shape)
    if not -ndim <= index < ndim:
        hint = f"use an axis from {-ndim} to {ndim - 1}" if ndim else "a scalar has no axes"
        raise AxisError(f"{op}: axis {index} is out of range for shape {shape}; {hint}")
    return index % ndim


def check_counted_axes(op: str, axes: Sequence[int], shape: Shape) -> None:
    """The axes of a primitive are distinct and already counted from the front, as its rules assume."""
    for axis in axes:
        if check_axis(op, axis, shape) != axis:
            raise AxisError(f"{op}: axis {axis} of shape {shape} must be counted from the front")
    check_axes(op, axes, shape)


def check_axes(op: str, axes: int | Iterable[int] | None, shape: Shape) -> tuple[int, ...]:
    """Distinct axes, counted from the front and sorted. None stands for all."""
    if axes is None:
        return tuple(range(len(shape)))
    if not isinstance(axes, Iterable) or getattr(axes, "ndim", 1) == 0:
        return (check_axis(op, axes, shape),)  # type: ignore[arg-type]
    found = sorted(check_axis(op, axis, shape) for axis in axes)
    if len(set(found)) < len(found):
        raise AxisError(f"{op}: axes {axes} name an axis of shape {shape} twice")
    return tuple(found)


def common_dtype(op: str, specs: Sequence[Spec], allowed: frozenset[DType]) -> DType:
    """The one dtype of `specs`. Promotion is the front ends' business."""
    dtype = specs[0].dtype
    if any(spec.dtype != dtype for spec in specs):
        raise DTypeError(f"{op}: operands must have one dtype, not {' and '.join(map(repr, specs))}")
    if dtype not in allowed:
        raise DTypeError(f"{op}: {specs[0]} has a dtype that is not supported; use {describe(allowed)}")
    return dtype


def replace_axis(shape: Shape, axis: int, *lengths: int) -> Shape:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def reduced_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """`shape` with length 1 along `axes`."""
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def inverse_order(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def shifted(axes: Iterable[int]) -> tuple[int, ...]:
    """`axes` after a new first axis was inserted."""
    return tuple(axis + 1 for axis in axes)

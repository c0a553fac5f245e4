"""Convolution of any rank, as three bilinear maps that are each other's transposes.

Images are (batch, channels, *spatial), and filters (out channels, in channels per group, *taps).
As in every framework, the filter is not flipped.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ..core import dtypes
from ..core.errors import ShapeError
from ..core.primitive import Composite
from ..core.shapes import common_dtype, replace_axis
from ..core.values import Array, Shape, Spec, Value, spec_of
from .bilinear import Bilinear
from .broadcast import spread
from .shape import move_axis, reshape
from .window import Window


def _by_group(x: Array, axis: int, groups: int) -> Array:
    wide = x.astype(dtypes.widened(x.dtype), copy=False)
    return wide.reshape(replace_axis(x.shape, axis, groups, x.shape[axis] // groups))


def _merge(x: Value, axis: int) -> Value:
    """Join `axis` and the one after it."""
    return reshape(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _examples_as_groups(images: Value) -> Value:
    return _merge(move_axis(images, 0, 1), 1)


# A map, and whether it takes the cotangent after the other operand.
Adjoint: TypeAlias = tuple["_Convolution", bool]


@dataclass(frozen=True)
class _Convolution(Bilinear):
    window: Window
    groups: int

    def _output(self, x: Spec, w: Spec) -> Spec:
        """The shape rule of the forward map, against which all three check their operands."""
        op, rank = f"conv{self.window.rank}d", self.window.rank + 2
        if x.ndim != rank or w.ndim != rank or w.shape[2:] != self.window.size:
            raise ShapeError(f"{op}: input {x.shape} and weight {w.shape} must both have {rank} axes")
        if self.groups < 1 or w.shape[0] % self.groups:
            raise ShapeError(f"{op}: {w.shape[0]} output channels cannot form {self.groups} groups")
        if x.shape[1] != w.shape[1] * self.groups:
            raise ShapeError(
                f"{op}: input {x.shape} has {x.shape[1]} channels, but weight {w.shape} "
                f"with {self.groups} group(s) needs {w.shape[1] * self.groups}"
            )
        shape = (x.shape[0], w.shape[0], *self.window.output(op, x.shape[2:]))
        return Spec(shape, common_dtype(op, [x, w], dtypes.NUMBERS))

    def _check_output(self, out: Spec, x: Spec, w: Spec) -> None:
        if out != (expected := self._output(x, w)):
            raise ShapeError(f"{self.name}: {out} does not fit weight {w} and image {x}; expected {expected}")

    def _batch_images(self, size: int, images: Value, w: Value) -> Value:
        if w.shape[0] == 1:  # One filter: the examples make a larger batch.
            out = self(_merge(images, 0), reshape(w, w.shape[1:]))
            return reshape(out, (size, images.shape[1], *out.shape[1:]))
        return EachExample(self)(spread(size, images), w)

    def _spatial(self, image: Value) -> Shape:
        return image.shape[image.ndim - self.window.rank :]

    def adjoints(self, x: Value) -> tuple[Adjoint, Adjoint]:
        """The maps to the cotangents of the first operand, which is like `x`, and of the second."""
        raise NotImplementedError

    def transpose_left(self, grad: Value, x: Value, y: Value) -> Value:
        prim, grad_last = self.adjoints(x)[0]
        return prim(y, grad) if grad_last else prim(grad, y)

    def transpose_right(self, grad: Value, x: Value, y: Value) -> Value:
        prim, grad_last = self.adjoints(x)[1]
        return prim(x, grad) if grad_last else prim(grad, x)


@dataclass(frozen=True)
class Conv(_Convolution):
    """(image, filter) to output."""

    def infer(self, x: Spec, w: Spec) -> Spec:
        return self._output(x, w)

    def reference(self, x: Array, w: Array) -> Array:
        spec = self.infer(Spec(x.shape, x.dtype), Spec(w.shape, w.dtype))
        images, filters = _by_group(x, 1, self.groups), _by_group(w, 0, self.groups)
        out = _by_group(np.zeros(*spec), 1, self.groups)
        for tap, windows, elements in self.window.taps(x.shape[2:]):
            out[windows] += np.einsum(
                "ngi...,goi->ngo...", images[elements], filters[..., *tap], optimize=True
            )
        return out.reshape(spec.shape).astype(x.dtype, copy=False)

    def adjoints(self, x: Value) -> tuple[Adjoint, Adjoint]:
        return (ConvTranspose(self.window, self.groups, self._spatial(x)), False), (
            ConvFilterGrad(self.window, self.groups),
            True,
        )

    def batch(self, size: int, x: Value, w: Value) -> Value:
        return self._batch_images(size, x, w)


@dataclass(frozen=True)
class ConvTranspose(_Convolution):
    """(output, filter) to an image of size `spatial`."""

    spatial: Shape

    def infer(self, y: Spec, w: Spec) -> Spec:
        if min(y.ndim, w.ndim) < 2:
            raise ShapeError(f"{self.name}: input {y.shape} and weight {w.shape} have too few axes")
        image = Spec((y.shape[0], w.shape[1] * self.groups, *self.spatial), y.dtype)
        self._check_output(y, image, w)
        return image

    def reference(self, y: Array, w: Array) -> Array:
        spec = self.infer(Spec(y.shape, y.dtype), Spec(w.shape, w.dtype))
        outputs, filters = _by_group(y, 1, self.groups), _by_group(w, 0, self.groups)
        image = _by_group(np.zeros(*spec), 1, self.groups)
        for tap, windows, elements in self.window.taps(self.spatial):
            image[elements] += np.einsum(
                "ngo...,goi->ngi...", outputs[windows], filters[..., *tap], optimize=True
            )
        return image.reshape(spec.shape).astype(y.dtype, copy=False)

    def adjoints(self, x: Value) -> tuple[Adjoint, Adjoint]:
        return (Conv(self.window, self.groups), False), (ConvFilterGrad(self.window, self.groups), False)

    def batch(self, size: int, y: Value, w: Value) -> Value:
        return self._batch_images(size, y, w)


@dataclass(frozen=True)
class ConvFilterGrad(_Convolution):
    """(image, output) to a filter."""

    def infer(self, x: Spec, y: Spec) -> Spec:
        if min(x.ndim, y.ndim) < 2 or self.groups < 1:
            raise ShapeError(f"{self.name}: {x.shape} and {y.shape} do not form {self.groups} groups")
        w = Spec((y.shape[1], x.shape[1] // self.groups, *self.window.size), x.dtype)
        self._check_output(y, x, w)
        return w

    def reference(self, x: Array, y: Array) -> Array:
        spec = self.infer(Spec(x.shape, x.dtype), Spec(y.shape, y.dtype))
        images, outputs = _by_group(x, 1, self.groups), _by_group(y, 1, self.groups)
        filters = _by_group(np.zeros(*spec), 0, self.groups)
        pixel = "pqrstuvw"[: self.window.rank]
        formula = f"ngo{pixel},ngi{pixel}->goi"
        for tap, windows, elements in self.window.taps(x.shape[2:]):
            filters[..., *tap] = np.einsum(formula, outputs[windows], images[elements], optimize=True)
        return filters.reshape(spec.shape).astype(x.dtype, copy=False)

    def adjoints(self, x: Value) -> tuple[Adjoint, Adjoint]:
        return (ConvTranspose(self.window, self.groups, self._spatial(x)), True), (
            Conv(self.window, self.groups),
            True,
        )

    def batch(self, size: int, x: Value, y: Value) -> Value:
        return EachExample(self)(spread(size, x), spread(size, y))


@dataclass(frozen=True)
class EachExample(Bilinear, Composite[Value]):
    """`convolution` along a first axis of both operands, as when each example has a filter of its own.

    It is a grouped convolution, but a back end can keep each example's images together in memory.
    """

    convolution: _Convolution

    @property
    def name(self) -> str:
        return f"each_{self.convolution.name}"

    def infer(self, x: Spec, y: Spec) -> Spec:
        if not x.shape or x.shape[:1] != y.shape[:1]:
            raise ShapeError(f"{self.name}: {x.shape} and {y.shape} must share the length of a first axis")
        one: Spec = self.convolution.infer(Spec(x.shape[1:], x.dtype), Spec(y.shape[1:], y.dtype))
        return Spec((x.shape[0], *one.shape), one.dtype)

    def decompose(self, x: Value, y: Value) -> Value:
        (size, *shape), dtype = self.infer(spec_of(x), spec_of(y))
        if size == 0:
            return np.zeros((0, *shape), dtype)
        grouped = replace(self.convolution, groups=self.convolution.groups * size)
        if isinstance(grouped, ConvFilterGrad):
            return reshape(grouped(_examples_as_groups(x), _examples_as_groups(y)), (size, *shape))
        out = grouped(_examples_as_groups(x), _merge(y, 0))
        return move_axis(reshape(out, replace_axis(out.shape, 1, size, shape[1])), 1, 0)

    def transpose_left(self, grad: Value, x: Value, y: Value) -> Value:
        prim, grad_last = self.convolution.adjoints(x)[0]
        return EachExample(prim)(y, grad) if grad_last else EachExample(prim)(grad, y)

    def transpose_right(self, grad: Value, x: Value, y: Value) -> Value:
        prim, grad_last = self.convolution.adjoints(x)[1]
        return EachExample(prim)(x, grad) if grad_last else EachExample(prim)(grad, x)

    def batch(self, size: int, x: Value, y: Value) -> Value:
        out = self(_merge(spread(size, x), 0), _merge(spread(size, y), 0))
        return reshape(out, (size, x.shape[1], *out.shape[1:]))

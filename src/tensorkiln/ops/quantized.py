"""Layers that go from integers to integers, with MegEngine's arithmetic down to the last rounding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from ..core import dtypes
from ..core.dtypes import float32, int32
from ..core.encoding import Encoding
from ..core.errors import DTypeError, ShapeError
from ..core.primitive import Composite
from ..core.shapes import broadcast_shapes
from ..core.values import Array, Spec, Value
from ..prims import activations
from ..prims.broadcast import broadcast_to, full
from ..prims.conv import Conv, ConvTranspose
from ..prims.elementwise import add, div, maximum, mul, sub
from ..prims.matmul import MatMul
from ..prims.pointwise import cast
from ..prims.quantized import BYTES, Dequantize, IntegerConv, Quantize, from_steps, to_steps
from ..prims.shape import move_axis, permute, reshape
from ..prims.slicing import Slice, UpdateSlice
from ..prims.window import Window
from .pooling import average_pool

Product: TypeAlias = Conv | ConvTranspose | MatMul
Activation: TypeAlias = Literal["identity", "relu", "h_swish", "sigmoid"]

_NO_WINDOW = Window((), (), (), ())
_CURVES: dict[str, Callable[[Value], Value]] = {
    "h_swish": lambda x: div(mul(x, activations.relu6(add(x, 3))), 6),
    "sigmoid": activations.sigmoid,
}
# For these modes MegEngine multiplies by the reciprocal of the scale, and for the others it divides.
_RECIPROCAL_MODES = {"ABS", "ADD", "H_SWISH", "MAX", "MIN", "MUL", "RELU", "SIGMOID", "SUB"}


def integer_product(product: Product, x: Value, w: Value, x_zero: int = 0, w_zero: int = 0) -> Value:
    """`product(x - x_zero, w - w_zero)` of 8-bit operands, exactly, in int32."""
    if w.dtype == dtypes.uint8:
        w, w_zero = cast(sub(w, 128), dtypes.int8), w_zero - 128
    if isinstance(product, MatMul):
        return _matmul(product, x, w, x_zero, w_zero)
    if isinstance(product, ConvTranspose):
        return _conv_transpose(product, x, w, x_zero, w_zero)
    return _conv(IntegerConv(product.window, product.groups, x_zero), x, w, w_zero)


def _conv(conv: IntegerConv, x: Value, w: Value, w_zero: int) -> Value:
    out = conv(x, w)
    if not w_zero:
        return out
    # sum(x (w - z)) = sum(x w) - z sum(x), and the last sum is the same for all filters of a group.
    sums = conv(x, full((conv.groups, *w.shape[1:]), 1, dtypes.int8))
    images, channels, *spatial = out.shape
    by_group = reshape(out, (images, conv.groups, channels // conv.groups, *spatial))
    return reshape(sub(by_group, mul(reshape(sums, (images, conv.groups, 1, *spatial)), w_zero)), out.shape)


def _matmul(product: MatMul, a: Value, b: Value, a_zero: int, b_zero: int) -> Value:
    *batch, rows, columns = product.infer(Spec(a.shape, int32), Spec(b.shape, int32)).shape
    a = move_axis(a, a.ndim - 1, a.ndim - 2) if product.transpose_a else a
    b = b if product.transpose_b else move_axis(b, b.ndim - 1, b.ndim - 2)
    depth, count = a.shape[-1], math.prod(batch)
    if not count:
        return full((*batch, rows, columns), 0, int32)
    if math.prod(b.shape[:-2]) == 1:
        flat = reshape(a, (count * rows, depth)), reshape(b, (columns, depth))
        return reshape(_conv(IntegerConv(_NO_WINDOW, 1, a_zero), *flat, b_zero), (*batch, rows, columns))
    # Each pair of matrices is a group.
    a = move_axis(reshape(broadcast_to(a, (*batch, rows, depth)), (count, rows, depth)), 0, 1)
    b = reshape(broadcast_to(b, (*batch, columns, depth)), (count * columns, depth))
    out = _conv(IntegerConv(_NO_WINDOW, count, a_zero), reshape(a, (rows, count * depth)), b, b_zero)
    return reshape(move_axis(reshape(out, (rows, count, columns)), 1, 0), (*batch, rows, columns))


def _conv_transpose(product: ConvTranspose, y: Value, w: Value, y_zero: int, w_zero: int) -> Value:
    """A plain convolution, with the filter flipped, over the input with zeros between its elements."""
    window, groups = product.window, product.groups
    product.infer(Spec(y.shape, int32), Spec(w.shape, int32))
    lengths, places, kept = [], [], []
    for axis, length in enumerate(product.spatial):
        reach, (before, after) = (window.size[axis] - 1) * window.dilation[axis], window.padding[axis]
        lengths.append(before + length + after + reach)
        places.append(range(reach, lengths[-1], window.stride[axis])[: y.shape[2 + axis]])
        kept.append(range(before, before + length + reach))
    leading = tuple(map(range, y.shape[:2]))
    spread = UpdateSlice((*leading, *places))(full((*y.shape[:2], *lengths), y_zero, y.dtype), y)
    flipped = Slice((*map(range, w.shape[:2]), *[range(size - 1, -1, -1) for size in window.size]))(w)
    by_group = reshape(flipped, (groups, w.shape[0] // groups, *w.shape[1:]))
    swapped = permute(by_group, (0, 2, 1, *range(3, by_group.ndim)))
    filters = reshape(swapped, (groups * w.shape[1], *swapped.shape[2:]))
    dense = Window(window.size, (1,) * window.rank, window.dilation, ((0, 0),) * window.rank)
    return _conv(IntegerConv(dense, groups, y_zero), Slice((*leading, *kept))(spread), filters, w_zero)


def product_encoding(left: Encoding, right: Encoding) -> Encoding:
    """That of the int32 sums of products, and so of a bias."""
    return Encoding.of(int32, left.scales() * right.scales())


def _check_stored(op: str, specs: tuple[Spec, ...], encodings: tuple[Encoding, ...]) -> None:
    for spec, encoding in zip(specs, encodings, strict=True):
        if spec.dtype != encoding.dtype or encoding.axis is not None:
            raise DTypeError(f"{op}: {spec} must hold {encoding}, with one scale")


@dataclass(frozen=True)
class QuantizedProduct(Composite[Value]):
    """`activation(product(x, w) + bias)` in `output`, or without one in `product_encoding`.

    The bias is an optional third operand, in `product_encoding`.
    """

    product: Product
    left: Encoding
    right: Encoding
    output: Encoding | None = None
    activation: Activation = "identity"

    def infer(self, x: Spec, w: Spec, *bias: Spec) -> Spec:
        op = f"quantized {self.product.name}"
        _check_stored(op, (x, w), (self.left, self.right))
        if not {x.dtype, w.dtype} <= BYTES or any(each.dtype != int32 for each in bias):
            raise DTypeError(f"{op}: needs 8-bit operands and an int32 bias, not {[x, w, *bias]}")
        if self.output is None and self.activation not in ("identity", "relu"):
            raise DTypeError(f"{op}: {self.activation} needs an 8-bit result")
        shape = self.product.infer(Spec(x.shape, int32), Spec(w.shape, int32)).shape
        if bias and broadcast_shapes(f"{op} bias", shape, bias[0].shape) != shape:
            raise ShapeError(f"{op}: a bias of shape {bias[0].shape} does not fit a result of shape {shape}")
        return Spec(shape, int32 if self.output is None else self.output.dtype)

    def decompose(self, x: Value, w: Value, *bias: Value) -> Value:
        zeros = self.left.zero_points().item(), self.right.zero_points().item()
        sums = integer_product(self.product, x, w, *zeros)
        if self.output is None:
            sums = add(sums, *bias) if bias else sums
            return maximum(sums, 0) if self.activation == "relu" else sums
        steps = self._steps(sums, bias, w, self.output.scales())
        return to_steps(steps, self.output, "away", 0 if self.activation == "relu" else -np.inf)

    def _steps(self, sums: Value, bias: tuple[Value, ...], w: Value, target: Array) -> Value:
        """MegEngine's kernels differ in the order of their multiplications, which shows next to a tie."""
        scale, product = product_encoding(self.left, self.right).scales(), self.product
        is_direct = isinstance(product, Conv) and max(product.window.dilation, default=1) == 1
        if is_direct and not (isinstance(product, Conv) and _is_common_depthwise(product, w)):
            real = mul(cast(sums, float32), scale)
            real = add(real, mul(cast(bias[0], float32), scale)) if bias else real
        else:
            whole = cast(add(sums, *bias) if bias else sums, float32)
            if self.activation == "identity" or (self.activation == "relu" and not is_direct):
                return mul(whole, np.asarray(scale / target))
            real = mul(whole, scale)
        if self.activation in _CURVES:
            real = _CURVES[self.activation](real)
        return mul(real, np.asarray(1 / target))


def _is_common_depthwise(conv: Conv, w: Value) -> bool:
    common = set(conv.window.size) <= {2, 3, 5, 7} and set(conv.window.stride) <= {1, 2}
    return common and w.shape[:2] == (conv.groups, 1)


@dataclass(frozen=True)
class QuantizedMap(Composite[Value]):
    """The elementwise `function` of the real numbers, in `output`. `mode` is MegEngine's name for it."""

    mode: str
    function: Callable[..., Value] = field(repr=False)
    inputs: tuple[Encoding, ...]
    output: Encoding

    def infer(self, *args: Spec) -> Spec:
        _check_stored(self.name, args, self.inputs)
        return Spec(broadcast_shapes(self.mode.lower(), *[arg.shape for arg in args]), self.output.dtype)

    def decompose(self, *args: Value) -> Value:
        reals = [Dequantize(encoding)(arg) for arg, encoding in zip(args, self.inputs, strict=True)]
        real = cast(self.function(*reals), float32)
        if self.mode in _RECIPROCAL_MODES or self.mode.startswith("FUSE"):
            return Quantize(self.output)(real)
        return to_steps(div(real, self.output.scales()), self.output, "away")


@dataclass(frozen=True)
class QuantizedAveragePool(Composite[Value]):
    """The mean of each window, in the encoding of the input."""

    window: Window
    count_padding: bool
    encoding: Encoding

    def decompose(self, x: Value) -> Value:
        means = average_pool(from_steps(x, self.encoding), self.window, self.count_padding)
        return to_steps(means, self.encoding, "away")

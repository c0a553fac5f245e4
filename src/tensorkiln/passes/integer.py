"""Turning float operations between dequantization and quantization into integer ones.

Files hold quantized models in that form. The results differ from the float ones only by rounding.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.dtypes import float32, int8
from ..core.encoding import Encoding
from ..core.primitive import Primitive
from ..core.values import Array
from ..graph.ir import Graph, Node, Result
from ..graph.rewrite import UsedOnce, rewrite, rule
from ..ops.arithmetic import clip
from ..ops.quantized import QuantizedProduct
from ..prims.activations import relu, relu6
from ..prims.bilinear import WithBias
from ..prims.conv import Conv, ConvTranspose
from ..prims.elementwise import add, maximum, minimum, mul
from ..prims.matmul import MatMul
from ..prims.pointwise import Cast
from ..prims.quantized import BYTES, ROUNDINGS, Dequantize, IntegerConv, Quantize, RoundToByte, step_bounds
from ..prims.shape import Permute, Reshape
from ..prims.slicing import Slice
from ..prims.window import MaxPool
from .algebra import number_in
from .fold import constant_of, fold_constants

# Longer sums are left as they are, which also bounds the recursion.
_MOST_NESTED = 8


def use_integers(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Dequantize) for node in graph.nodes()):
        return graph
    graph = rewrite(graph, (_fold_but_keep_integers, drop_round_trip, move_integers))
    return rewrite(rewrite(graph, (multiply_integers,)), (scale_once,))


@rule(Primitive, Result)
def _fold_but_keep_integers(node: Node, once: UsedOnce) -> Node | None:
    return None if isinstance(node.op, Dequantize) else fold_constants.apply(node, once)


def _byte_encoding(node: Node) -> Encoding | None:
    """That of a dequantized 8-bit value with one scale."""
    op = node.op
    if isinstance(op, Dequantize) and op.encoding.axis is None and op.encoding.dtype in BYTES:
        return op.encoding
    return None


@rule(Quantize)
def drop_round_trip(node: Node, once: UsedOnce) -> Node | None:
    """quantize(dequantize(q)) -> q."""
    assert isinstance(node.op, Quantize)
    return node.args[0].args[0] if _byte_encoding(node.args[0]) == node.op.encoding else None


def _picks_an_element(move: object) -> bool:
    """A pooling window of nothing but padding gives the lowest number of its dtype instead."""
    if not isinstance(move, MaxPool):
        return True
    window = move.window
    narrow = all(max(pair) < size for pair, size in zip(window.padding, window.size, strict=True))
    return narrow and max(window.dilation, default=1) == 1


@rule(Reshape, Permute, Slice, MaxPool)
def move_integers(node: Node, once: UsedOnce) -> Node | None:
    """move(dequantize(q)) -> dequantize(move(q))."""
    (source,), op = node.args, node.op
    assert isinstance(op, Primitive)
    if _byte_encoding(source) is None or not _picks_an_element(op):
        return None
    return Node(source.op, (Node.apply(op, *source.args),), node.spec)


class _Stored(NamedTuple):
    """A constant `(integers - zeros) * scales`, all of one shape."""

    integers: Array
    zeros: Array
    scales: Array


def _stored(node: Node, nested: int = 0) -> _Stored | None:
    """See through what files do to a dequantized constant: `.mge` has its scales per channel in a product."""
    op = node.op
    if isinstance(op, Dequantize) and (integers := constant_of(node.args[0])) is not None:
        parts = op.encoding.zero_points(integers.ndim), op.encoding.scales(integers.ndim)
        return _Stored(integers, *[np.broadcast_to(part, integers.shape) for part in parts])
    if nested > _MOST_NESTED or not (op is mul or isinstance(op, Reshape | Permute)):
        return None
    if (inner := _stored(node.args[0], nested + 1)) is None:
        return None
    if isinstance(op, Reshape | Permute):
        return _Stored(*map(op.reference, inner))
    factor = constant_of(node.args[1])
    fits = factor is not None and node.spec == node.args[0].spec
    return inner._replace(scales=inner.scales * factor) if fits else None


def _numbers(node: Node) -> Array | None:
    if (stored := _stored(node)) is None:
        return constant_of(node)
    return np.asarray((stored.integers.astype(float32) - stored.zeros.astype(float32)) * stored.scales)


def _output_scales(product: Conv | ConvTranspose | MatMul, scales: Array) -> Array | None:
    """The scale of each output channel, shaped to fit the result. None if it varies within one."""
    if isinstance(product, MatMul):
        by_output = scales if product.transpose_b else scales.mT
        first = by_output[..., :1]
        return first.mT.copy() if (by_output == first).all() else None
    if isinstance(product, ConvTranspose):
        by_group = scales.reshape(product.groups, -1, *scales.shape[1:]).swapaxes(1, 2)
        scales = by_group.reshape(-1, *by_group.shape[2:])
    first = scales[(slice(None), *[slice(1)] * (scales.ndim - 1))]
    return first[:, 0].copy() if (scales == first).all() else None


@rule(Conv, ConvTranspose, MatMul, WithBias)
def multiply_integers(node: Node, once: UsedOnce) -> Node | None:
    """dequantize(x) * dequantize(w) -> float(x * w) * scale."""
    product, (x, w, *bias) = node.op.product if isinstance(node.op, WithBias) else node.op, node.args
    left = _byte_encoding(x)
    if left is None or not isinstance(product, Conv | ConvTranspose | MatMul) or not w.spec.size:
        return None
    if (right := _byte_encoding(w)) is not None:
        integers, scales = w.args[0], right.scales()
    elif (stored := _stored(w)) is not None and stored.integers.dtype in BYTES:
        per_output = _output_scales(product, stored.scales)
        if per_output is None or stored.zeros.min() != stored.zeros.max():
            return None
        integers, scales = Node.constant(stored.integers), per_output
        right = Encoding.of(stored.integers.dtype, 1, stored.zeros.min())
    else:
        return None
    sums = Node.apply(QuantizedProduct(product, left, right), x.args[0], integers)
    real = _times(Node.apply(Cast(float32), sums), scales * left.scales())
    return Node.apply(add, real, *bias) if bias else real


def _times(x: Node, factor: Array) -> Node:
    return Node.apply(mul, x, Node.constant(np.asarray(factor, float32)))


class _Sum(NamedTuple):
    """A constant and terms, each with its constant factor."""

    constant: Array
    terms: tuple[tuple[Node, Array], ...] = ()

    def times(self, factor: Array) -> "_Sum":
        return _Sum(self.constant * factor, tuple((term, own * factor) for term, own in self.terms))


def _as_sum(node: Node, once: UsedOnce, nested: int = 0) -> _Sum:
    if (numbers := _numbers(node)) is not None:
        return _Sum(numbers.astype(np.float64))
    if (encoding := _byte_encoding(node)) is not None:
        steps = _Sum(-encoding.zero_points(), ((Node.apply(Cast(float32), *node.args), np.ones(())),))
        return steps.times(encoding.scales().astype(np.float64))
    if (node.op is add or node.op is mul) and once(node) and nested < _MOST_NESTED:
        left, right = (_as_sum(arg, once, nested + 1) for arg in node.args)
        if node.op is add:
            return _Sum(left.constant + right.constant, left.terms + right.terms)
        if not right.terms:
            return left.times(right.constant)
    return _Sum(np.zeros(()), ((node, np.ones(())),))


def _unclamped(node: Node, once: UsedOnce) -> tuple[Node, float, float]:
    """What is inside a clamp to constant bounds, with those bounds."""
    bounds = list(map(number_in, node.args[1:]))
    if once(node) and node.args and node.args[0].spec == node.spec:
        match bounds:
            case [] if node.op is relu or node.op is relu6:
                return node.args[0], 0, np.inf if node.op is relu else 6
            case [float(low)] if node.op is maximum and low < np.inf:
                return node.args[0], low, np.inf
            case [float(high)] if node.op is minimum and high > -np.inf:
                if node.args[0].op is minimum:
                    return node.args[0], -np.inf, high
                inner, low, other = _unclamped(node.args[0], once)
                return inner, min(low, high), min(high, other)
            case [float(low), float(high)] if node.op is clip and low <= high:
                return node.args[0], low, high
    return node, -np.inf, np.inf


@rule(Quantize)
def scale_once(node: Node, once: UsedOnce) -> Node | None:
    """quantize(clamp(a s + b t + c)) -> round(a s' + b t' + c'), where a and b are integers.

    MegEngine's exact results are kept, by leaving its conversions alone unless they follow a product.
    """
    op = node.op
    assert isinstance(op, Quantize)
    encoding = op.encoding
    if encoding.dtype not in BYTES or encoding.axis is not None or encoding.bits:
        return None
    inside, floor, ceiling = _unclamped(node.args[0], once)
    scale = float(encoding.scales())
    total = _as_sum(inside, once).times(np.asarray(1 / scale))
    sources = [term.args[0] for term, _ in total.terms if isinstance(term.op, Cast)]
    after_product = any(isinstance(source.op, QuantizedProduct) for source in sources)
    if not (after_product or (op.ties == "even" and len(sources) > 1)):
        return None
    parts = [_times(term, factor) for term, factor in total.terms]
    if total.constant.any():
        parts.append(Node.constant(np.asarray(total.constant, float32)))
    steps = functools.reduce(functools.partial(Node.apply, add), parts)
    bounds = step_bounds(encoding, steps.spec.ndim, floor / scale, ceiling / scale)
    result = Node.apply(ROUNDINGS[op.ties, encoding.dtype], steps, *map(Node.constant, bounds))
    return result if result.spec == node.spec else None


@rule(IntegerConv)
def note_nonnegative(node: Node, once: UsedOnce) -> Node | None:
    """Say so where an int8 input has come through a ReLU. This needs the composites to be decomposed."""
    op, source = node.op, node.args[0]
    assert isinstance(op, IntegerConv)
    while isinstance(source.op, Reshape | Permute | Slice | MaxPool) and _picks_an_element(source.op):
        source = source.args[0]
    if op.is_nonnegative or source.spec.dtype != int8 or not isinstance(source.op, RoundToByte):
        return None
    low, high, zero = map(number_in, source.args[1:])
    if low is None or high is None or zero is None or not (low + zero >= 0 and low <= high):
        return None
    return Node(replace(op, is_nonnegative=True), node.args, node.spec)

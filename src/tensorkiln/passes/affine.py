"""Folding constant scales and shifts, such as batch norm's in inference, into the product before them."""

import numpy as np

from ..core import dtypes
from ..core.spill import let_go
from ..core.values import Array
from ..graph.ir import Node
from ..graph.rewrite import UsedOnce, rule
from ..prims.conv import Conv, ConvTranspose
from ..prims.elementwise import add, div, mul, sub
from ..prims.matmul import MatMul
from ..prims.pointwise import Elementwise
from .fold import constant_of


def _channel_axis(product: Node) -> int | None:
    """The axis of the result along which a constant float32 weight varies."""
    if not isinstance(product.op, Conv | ConvTranspose | MatMul) or product.spec.dtype != dtypes.float32:
        return None
    if constant_of(product.args[1]) is None:
        return None
    return product.spec.ndim - 1 if isinstance(product.op, MatMul) else 1


def _per_channel(node: Node, product: Node) -> Array | None:
    """A finite constant with a number for each channel of `product` or one for all, as a vector."""
    array, axis = constant_of(node), _channel_axis(product)
    if array is None or axis is None or array.ndim > product.spec.ndim:
        return None
    shape = (1,) * (product.spec.ndim - array.ndim) + array.shape
    if array.size != shape[axis] or array.size not in (1, product.spec.shape[axis]):
        return None
    return np.broadcast_to(array.ravel(), product.spec.shape[axis]) if np.isfinite(array).all() else None


def _scaled(product: Node, scale: Array) -> Node:
    (x, weight), op = product.args, product.op
    w = constant_of(weight)
    assert w is not None
    if isinstance(op, MatMul):
        factor = scale[:, None] if op.transpose_b else scale
    elif isinstance(op, ConvTranspose):
        by_group = np.repeat(scale.reshape(op.groups, -1), len(w) // op.groups, 0)
        factor = by_group.reshape(*by_group.shape, *[1] * (w.ndim - 2))
    else:
        factor = scale.reshape(-1, *[1] * (w.ndim - 1))
    scaled = np.multiply(w, factor, out=np.empty_like(w))
    let_go(w)
    return Node(op, (x, Node.constant(scaled)), product.spec)


def _shifted(product: Node, shift: Array) -> Node:
    trailing = 0 if isinstance(product.op, MatMul) else product.spec.ndim - 2
    return Node.apply(add, product, Node.constant(np.array(shift).reshape(-1, *[1] * trailing)))


@rule(Elementwise)
def fold_affine(node: Node, once: UsedOnce) -> Node | None:
    """(x * w + b) * s -> x * (w s) + b s;  (x * w + b) + c -> x * w + (b + c), and so for - and /."""
    if not any(node.op is op for op in (add, sub, mul, div)) or not node.spec.size:
        return None
    inner, other = node.args
    if constant_of(inner) is not None and (node.op is add or node.op is mul):
        inner, other = other, inner
    product, shift = inner, None
    if inner.op is add:
        product = inner.args[0]
        if (shift := _per_channel(inner.args[1], product)) is None:
            return None
    number = _per_channel(other, product)
    if number is None or not (once(inner) and once(product)):
        return None
    if node.op is add or node.op is sub:
        if shift is None and node.op is add and inner is node.args[0]:
            return None
        return _shifted(product, (0 if shift is None else shift) + (number if node.op is add else -number))
    with np.errstate(all="ignore"):
        scale = number if node.op is mul else 1 / number
    if not np.isfinite(scale).all():
        return None
    return _scaled(product, scale) if shift is None else _shifted(_scaled(product, scale), shift * scale)

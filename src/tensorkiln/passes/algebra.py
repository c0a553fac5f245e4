"""Algebraic clean-up. No rule here loses a NaN, an infinity or the sign of a zero."""

import numpy as np

from ..core import dtypes
from ..graph.ir import Node
from ..graph.rewrite import UsedOnce, rule
from ..prims.broadcast import Broadcast, Reduction
from ..prims.elementwise import add, div, mul, neg, power, sub
from ..prims.matmul import MatMul
from ..prims.pointwise import Cast, Elementwise
from ..prims.shape import Permute, Reshape, StopGradient
from ..prims.slicing import Concat, Slice
from .fold import constant_of


def number_in(node: Node) -> float | None:
    """The value of a constant that repeats one number."""
    array = constant_of(node)
    if array is None or not array.size or (array.size > 1 and any(array.strides)):
        return None
    return float(array.flat[0])


@rule(Reshape, Broadcast, Cast, StopGradient, Reduction, Concat, Slice)
def drop_identity(node: Node, once: UsedOnce) -> Node | None:
    """An optimised graph is only run, so it has no gradients to stop."""
    if isinstance(node.op, Slice) and any(part.step < 0 for part in node.op.region):
        return None
    return node.args[0] if node.args[0].spec == node.spec else None


@rule(Permute)
def merge_permutes(node: Node, once: UsedOnce) -> Node | None:
    """permute(permute(x, p), q) -> permute(x, p[q]);  permute(x, identity) -> x."""
    match node:
        case Node(Permute(order=outer), [Node(Permute(order=inner), [x])]):
            return Node.apply(Permute(tuple(inner[axis] for axis in outer)), x)
        case Node(Permute(order=order), [x]) if order == tuple(range(len(order))):
            return x
    return None


@rule(Reshape, Broadcast)
def merge_repeats(node: Node, once: UsedOnce) -> Node | None:
    """reshape(reshape(x)) -> reshape(x), and the same for broadcasts."""
    (inner,) = node.args
    return Node(node.op, inner.args, node.spec) if type(inner.op) is type(node.op) else None


@rule(Elementwise)
def drop_neutral(node: Node, once: UsedOnce) -> Node | None:
    """x * 1, 1 * x, x / 1, x ** 1, x - 0 and -(-x) -> x. In floats, -0 + 0 is not -0."""
    x, y = node.args[0], node.args[-1]
    if node.op is neg:
        return x.args[0] if x.op is neg else None
    if node.op is mul and number_in(x) == 1:
        x, y = y, x
    number = number_in(y)
    if number is None or x.spec != node.spec:
        return None
    if node.op is sub or node.op is add:
        keeps_sign = node.spec.dtype not in dtypes.FLOATS or np.signbit(number) == (node.op is add)
        return x if number == 0 and keeps_sign else None
    return x if number == 1 and (node.op is mul or node.op is div or node.op is power) else None


@rule(Elementwise)
def expand_power(node: Node, once: UsedOnce) -> Node | None:
    """x ** 2 -> x * x;  x ** 3 -> x * x * x."""
    x = node.args[0]
    if node.op is not power or x.spec != node.spec or (exponent := number_in(node.args[1])) not in (2, 3):
        return None
    square = Node.apply(mul, x, x)
    return square if exponent == 2 else Node.apply(mul, square, x)


@rule(Reshape)
def reshape_before_product(node: Node, once: UsedOnce) -> Node | None:
    """reshape(a @ w + bias) -> reshape(a) @ w + bias, if the columns stay.

    What follows the product can then be done by its kernel.
    """
    shape, product, bias = node.spec.shape, node.args[0], None
    if product.op is add and once(product):
        product, bias = product.args
        if bias.spec.size not in (1, *shape[-1:]) or bias.spec.shape[-1:] not in ((), shape[-1:]):
            return None
    match product:
        case Node(MatMul(transpose_a=False) as op, [a, w]) if once(product) and w.spec.ndim == 2:
            if len(shape) <= product.spec.ndim or product.spec != node.args[0].spec:
                return None
            if shape[-1] != product.spec.shape[-1] or not node.spec.size:
                return None
            new = Node.apply(op, Node.apply(Reshape((*shape[:-1], a.spec.shape[-1])), a), w)
            return new if bias is None else Node.apply(add, new, Node.apply(Reshape((bias.spec.size,)), bias))
    return None


RULES = (drop_identity, merge_permutes, merge_repeats, drop_neutral, expand_power, reshape_before_product)

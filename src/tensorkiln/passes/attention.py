"""Recognising attention."""

from ..core import dtypes
from ..graph.ir import Node
from ..graph.rewrite import UsedOnce, rule
from ..prims.attention import Attention
from ..prims.elementwise import add, div, mul
from ..prims.matmul import MatMul
from ..prims.shape import Permute
from ..prims.softmax import Softmax
from .algebra import number_in

_MOST_BIASES = 2


def _transposed(x: Node, wanted: bool) -> Node:
    rank = x.spec.ndim
    return Node.apply(Permute((*range(rank - 2), rank - 1, rank - 2)), x) if wanted else x


def _scaled_product(node: Node, once: UsedOnce) -> tuple[Node, float] | None:
    scale = 1.0
    while (node.op is mul or node.op is div) and once(node):
        x, y = node.args[::-1] if node.op is mul and number_in(node.args[0]) else node.args
        if not (number := number_in(y)) or x.spec != node.spec:
            return None
        node, scale = x, scale * number if node.op is mul else scale / number
    return (node, scale) if isinstance(node.op, MatMul) and once(node) else None


@rule(MatMul)
def fuse_attention(node: Node, once: UsedOnce) -> Node | None:
    """softmax(q @ k * scale + biases) @ v -> attention, where nothing else reads the scores."""
    (weights, values), op = node.args, node.op
    assert isinstance(op, MatMul)
    if op.transpose_a or weights.op != Softmax((weights.spec.ndim - 1,)) or not once(weights):
        return None
    if node.spec.dtype != dtypes.float32 or node.spec.shape[:-1] != weights.spec.shape[:-1]:
        return None
    scores = weights.args[0]
    biases: list[Node] = []
    while scores.op is add and once(scores) and len(biases) < _MOST_BIASES:
        scores, bias = scores.args[::-1] if _scaled_product(scores.args[1], once) else scores.args
        biases.insert(0, bias)
    found = _scaled_product(scores, once)
    if found is None or scores.spec != weights.spec or not (scores.spec.size and node.spec.size):
        return None
    product, scale = found
    assert isinstance(product.op, MatMul)
    if not product.args[0].spec.size:
        return None
    queries = _transposed(product.args[0], product.op.transpose_a)
    keys = _transposed(product.args[1], not product.op.transpose_b)
    return Node.apply(Attention(scale), queries, keys, _transposed(values, op.transpose_b), *biases)

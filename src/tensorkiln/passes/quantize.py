"""Post-training quantization: rounding the operands of a float graph's products.

The result is still a float graph, with quantization and dequantization in it. That is what files hold, and
`integer` makes it fast.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core import dtypes
from ..core.encoding import Encoding
from ..core.values import Array
from ..graph.ir import Graph, Node, in_order
from ..graph.rewrite import rewrite, with_args
from ..prims.bilinear import WithBias
from ..prims.conv import Conv, ConvTranspose
from ..prims.elementwise import add
from ..prims.matmul import MatMul
from ..prims.pointwise import Elementwise
from ..prims.quantized import Dequantize, Quantize, Ties, largest_pair_sums
from ..prims.shape import Permute, Reshape
from ..prims.window import MaxPool
from .affine import fold_affine
from .fold import constant_of, fold_constants

# A bias of more steps than this would leave no room in int32 for the products.
_MOST_BIAS_STEPS = 1 << 30


class Layer(NamedTuple):
    """A product with constant weights. `result` is the node that adds `bias` to it, or else itself."""

    product: Node
    result: Node
    weight: Array
    bias: Array | None

    @property
    def path(self) -> list[Node]:
        """The input, and what it is moved or pooled from. Rounding the last of these rounds them all."""
        nodes = [self.product.args[0]]
        while isinstance(nodes[-1].op, Reshape | Permute | MaxPool):
            nodes.append(nodes[-1].args[0])
        return nodes

    @property
    def channel_axis(self) -> int:
        return self.product.spec.ndim - 1 if isinstance(self.product.op, MatMul) else 1


class Rounded(NamedTuple):
    """A layer's parameters as integers, and the encoding of its input."""

    input: Encoding
    weight: tuple[Array, Encoding]
    bias: tuple[Array, Encoding] | None


def fold_parameters(graph: Graph) -> Graph:
    """Compute the weights and biases that come of constants, and move scales and shifts into them.

    Other constants may depend on the inputs' shapes, and an exporter must still see how.
    """
    nodes, varying = graph.nodes(), set(graph.inputs)
    for node in nodes:
        if not varying.isdisjoint(node.args):
            varying.add(node)
    parameters = [
        arg
        for node in varying
        for position, arg in enumerate(node.args)
        if arg not in varying and _may_be_parameter(node, position)
    ]
    folded: dict[Node, Node] = {}
    for node in in_order(parameters):
        new = with_args(node, [folded[arg] for arg in node.args])
        folded[node] = (new.args and fold_constants.apply(new, lambda _: True)) or new
    for node in nodes:
        if node not in folded:
            folded[node] = with_args(node, [folded[arg] for arg in node.args])
    return rewrite(Graph(graph.inputs, tuple(folded[node] for node in graph.outputs)), (fold_affine,))


def _may_be_parameter(user: Node, position: int) -> bool:
    if isinstance(user.op, Conv | ConvTranspose | MatMul):
        return position == 1
    shape = user.args[position].spec.shape if isinstance(user.op, Elementwise) else None
    return (
        shape is not None and user.spec.dtype == dtypes.float32 and sum(length > 1 for length in shape) <= 1
    )


def find_layers(graph: Graph) -> list[Layer]:
    """In running order. Biases must be separate additions, and folded by `fold_parameters`."""
    layers: dict[Node, Layer] = {}
    nodes = graph.nodes()
    readers = collections.Counter([*graph.outputs, *[arg for node in nodes for arg in node.args]])
    for node in nodes:
        if isinstance(node.op, Conv | ConvTranspose | MatMul) and node.spec.dtype == dtypes.float32:
            weight = constant_of(node.args[1])
            if weight is not None and weight.size and (weight.ndim == 2 or not isinstance(node.op, MatMul)):
                layers[node] = Layer(node, node, weight, None)
        elif node.op is add and node.args[0] in layers and readers[node.args[0]] == 1:
            layer, bias = layers[node.args[0]], constant_of(node.args[1])
            if bias is not None and bias.ndim <= node.spec.ndim and node.spec == layer.product.spec:
                shape = (1,) * (node.spec.ndim - bias.ndim) + bias.shape
                if bias.size == shape[layer.channel_axis] == node.spec.shape[layer.channel_axis]:
                    layers[layer.product] = layer._replace(result=node, bias=bias.ravel())
    return list(layers.values())


def round_parameters(layer: Layer, encoding: Encoding, bias: Array | None) -> Rounded:
    """Symmetric int8 weights with a scale for each output channel, for an input in `encoding`."""
    op, weight = layer.product.op, layer.weight
    axis = 0 if isinstance(op, Conv) or (isinstance(op, MatMul) and op.transpose_b) else 1
    others = tuple(other for other in range(weight.ndim) if other != axis)
    scales = np.abs(weight).max(others) / 127
    if not isinstance(op, ConvTranspose) and (axis or weight.shape[1] > 1):
        # This costs a fraction of a bit. Rounding may add 1 to a pair, and 128 times 255 fits 16 bits.
        scales = largest_pair_sums(weight.T if axis else weight) / 127
    if bias is not None:
        # The groups of a transposed convolution share their scales.
        needed = np.abs(bias).reshape(-1, len(scales)).max(0) / (encoding.scales() * _MOST_BIAS_STEPS)
        scales = np.maximum(scales, needed)
    scales = np.where(scales * encoding.scales() > 1e-30, scales, 1).astype(dtypes.float32)
    integers = np.rint(weight / np.expand_dims(scales, others)).astype(dtypes.int8, order="C")
    rounded = Rounded(encoding, (integers, Encoding.of(dtypes.int8, scales, axis=axis)), None)
    if bias is None:
        return rounded
    steps = np.resize(scales, len(bias)) * encoding.scales()
    return rounded._replace(
        bias=(np.rint(bias / steps).astype(dtypes.int32), Encoding.of(dtypes.int32, steps))
    )


def round_trip(x: Node, encoding: Encoding, ties: Ties) -> Node:
    return Node.apply(Dequantize(encoding), Node.apply(Quantize(encoding, ties), x))


def with_rounded_parameters(layer: Layer, rounded: Rounded, x: Node) -> Node:
    """The layer's result for `x`."""
    product = layer.product.op
    assert isinstance(product, Conv | ConvTranspose | MatMul)
    weight = Node.apply(Dequantize(rounded.weight[1]), Node.constant(rounded.weight[0]))
    if rounded.bias is None:
        return Node.apply(product, x, weight)
    bias = Node.apply(Dequantize(rounded.bias[1]), Node.constant(rounded.bias[0]))
    if not isinstance(product, MatMul):
        bias = Node.apply(Reshape((1, bias.spec.size, *[1] * product.window.rank)), bias)
    return Node.apply(WithBias(product), x, weight, bias)


def quantize_layers(graph: Graph, chosen: Sequence[tuple[Layer, Rounded]], ties: Ties) -> Mapping[Node, Node]:
    """What stands for each node of `graph` once the `chosen` layers are quantized.

    An image that a convolution reads is rounded for its other readers too, so that it is stored only once.
    Layers with the same last node in their `path` must have the same input encoding.
    """
    by_result = {layer.result: (layer, rounded) for layer, rounded in chosen}
    encodings = {node: rounded.input for layer, rounded in chosen for node in layer.path}
    shared = {node for layer, _ in chosen if not isinstance(layer.product.op, MatMul) for node in layer.path}
    plain: dict[Node, Node] = {}
    rounded_nodes: dict[Node, Node] = {}
    for node in graph.nodes():
        if node in by_result:
            layer, rounded = by_result[node]
            plain[node] = with_rounded_parameters(layer, rounded, rounded_nodes[layer.product.args[0]])
        else:
            plain[node] = with_args(
                node, [(rounded_nodes if arg in shared else plain)[arg] for arg in node.args]
            )
        if node in encodings:
            moved = isinstance(node.op, Reshape | Permute | MaxPool)
            source = with_args(node, [rounded_nodes[node.args[0]]]) if moved else plain[node]
            rounded_nodes[node] = round_trip(source, encodings[node], ties)
    return plain

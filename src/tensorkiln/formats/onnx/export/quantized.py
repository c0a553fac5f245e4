"""Quantized primitives as float operators between QuantizeLinear and DequantizeLinear."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.encoding import Encoding
from ....core.values import Spec
from ....graph.ir import Node
from ....ops.quantized import QuantizedProduct, product_encoding
from ....prims.bilinear import WithBias
from ....prims.conv import Conv
from ....prims.quantized import BYTES, ROUNDINGS, Dequantize, IntegerConv, Quantize
from .draft import Draft, Ref, Tensor
from .layers import _placement, _product
from .table import rule

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid"}


def _fits(encoding: Encoding, opset: int) -> bool:
    return not encoding.bits and (encoding.axis is None or opset >= 13)


def _convert(draft: Draft, kind: str, x: Ref, encoding: Encoding) -> Tensor:
    options = {} if encoding.axis is None else {"axis": encoding.axis}
    # Sums in int32 have no zero point, and an array of zeros would take as much room as a bias.
    zero = [encoding.zero_points().astype(encoding.dtype)] if encoding.dtype in BYTES else []
    return draft.add(kind, x, encoding.scales(), *zero, **options)


@rule(Quantize, when=lambda prim, specs, opset: _fits(prim.encoding, opset) and prim.encoding.dtype in BYTES)
@rule(
    Dequantize,
    when=lambda prim, specs, opset: (
        _fits(prim.encoding, opset) and (prim.encoding.dtype in BYTES or prim.encoding.is_symmetric)
    ),
)
def _conversion(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return _convert(draft, f"{type(prim).__name__}Linear", x, prim.encoding)


@rule(*[prim.label for prim in ROUNDINGS.values()])
def _round_to_byte(draft: Draft, node: Node, x: Ref, low: Ref, high: Ref, zero: Ref) -> Ref:
    held = draft.add("Min", draft.add("Max", x, low), high)
    shifted = draft.add(
        "Add", draft.add("Round", held), draft.cast(zero, node.args[3].spec.dtype, np.dtype("f"))
    )
    return draft.cast(shifted, np.dtype("f"), node.spec.dtype)


def _is_plain(prim: QuantizedProduct, specs: Sequence[Spec], opset: int) -> bool:
    encodings = prim.left, prim.right, prim.output
    return prim.activation != "h_swish" and all(each and _fits(each, opset) for each in encodings)


@rule(QuantizedProduct, when=_is_plain)
def _quantized_product(draft: Draft, node: Node, *operands: Ref) -> Ref:
    prim: Any = node.op
    stored = list(operands)
    if (
        stored[2:]
        and isinstance(prim.product, Conv)
        and node.args[2].spec.shape == (1, node.spec.shape[1], 1, 1)
    ):
        # Runtimes fuse the layer only if its bias comes straight from a DequantizeLinear.
        stored[2] = draft.reshape(stored[2], node.spec.shape[1:2])
    encodings = prim.left, prim.right, product_encoding(prim.left, prim.right)
    reals: list[Any] = [
        _convert(draft, "DequantizeLinear", *pair) for pair in zip(stored, encodings, strict=False)
    ]
    args = [Node(arg.op, (), Spec(arg.spec.shape, np.dtype("f"))) for arg in node.args]
    if stored[2:] and stored[2] is not operands[2]:
        reals[2].shape = node.spec.shape[1:2]
        reals[2] = draft.reshape(reals[2], node.args[2].spec.shape)
    out = _product(draft, Node.apply(WithBias(prim.product) if stored[2:] else prim.product, *args), *reals)
    if prim.activation in _ACTIVATIONS:
        out = draft.add(_ACTIVATIONS[prim.activation], out)
    return _convert(draft, "QuantizeLinear", out, prim.output)


@rule(IntegerConv, when=lambda prim, specs, opset: prim.window.rank > 0 or prim.groups == 1)
def _integer_conv(draft: Draft, node: Node, x: Ref, w: Ref) -> Ref:
    prim: Any = node.op
    zero = np.array(prim.zero_point, node.args[0].spec.dtype)
    if not prim.window.rank:
        return draft.add("MatMulInteger", x, draft.transpose(w, (1, 0)), zero)
    return draft.add("ConvInteger", x, w, zero, group=prim.groups, **_placement(prim.window))

"""Operators for quantized primitives.

A graph holds plain integers and leaves their meaning to the primitives that read them. In a file, each
value has a quantized type instead.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.encoding import Encoding
from ....core.values import Value
from ....ops.quantized import QuantizedAveragePool, QuantizedMap, QuantizedProduct, product_encoding
from ....prims.conv import Conv
from ....prims.elementwise import mul
from ....prims.pointwise import Cast
from ....prims.quantized import Dequantize, Quantize, Requantize
from .. import schema
from ..operators.quantized import encoding_of
from ..operators.table import make, make_constant
from ..program import CARRIERS, INPUT, StoredType, Var
from .exporter import ADAPTERS, RULES, Exporter, rule
from .rules import geometry, grouped, pooled

_FLOAT = StoredType.of(dtypes.float32)
_plain_cast = RULES[Cast]


def _stored(encoding: Encoding) -> StoredType | None:
    """None for an encoding that files have no type for."""
    if encoding.axis is not None or encoding.bits or (encoding.dtype.kind == "i" and encoding.zero_point):
        return None
    name = next(name for name, dtype in CARRIERS.items() if name.startswith("Q") and dtype == encoding.dtype)
    return StoredType(name, encoding.scales().item(), encoding.zero_points().item())


def _converted(var: Var, stored: StoredType) -> Var:
    return make("TypeCvt", var, stored=stored).outputs[0]


def _with_number(mode: str, var: Var, number: Any) -> Var:
    return make("Elemwise", var, make_constant(np.array(number, np.float32)), mode=mode).outputs[0]


def _stored_integers(var: Var) -> Var:
    """As floats. A plain conversion of a quantized value would give the real numbers."""
    floats, encoding = _converted(var, _FLOAT), encoding_of(var.quantization)
    if encoding is None:
        return floats
    steps = make("Elemwise", _with_number("TRUE_DIV", floats, encoding.scale), mode="ROUND").outputs[0]
    return _with_number("ADD", steps, encoding.zero_point)


def _typed(var: Var, encoding: Encoding) -> Var:
    """The same integers, with the type that says what they stand for."""
    stored, known = _stored(encoding), encoding_of(var.quantization)
    assert stored is not None
    if known is not None and known.is_close(encoding):
        return var
    if var.constant is not None:
        return make_constant(var.constant, stored=stored)
    if var.owner.kind == INPUT and known is None:
        var.owner.tensors = (var.owner.tensors[0]._replace(dtype=stored),)
        return var
    steps = _with_number("SUB", _stored_integers(var), encoding.zero_point)
    return _converted(_with_number("MUL", steps, encoding.scale), stored)


def _of_one_type(inputs: Sequence[Var], count: int | None = None) -> list[Var]:
    """Among the first `count`, plain integers beside quantized ones take on their type."""
    data = inputs[:count]
    encoding = next(filter(None, [encoding_of(var.quantization) for var in data]), None)
    return [*[var if encoding is None else _typed(var, encoding) for var in data], *inputs[len(data) :]]


ADAPTERS.update(
    Elemwise=_of_one_type, Concat=_of_one_type, SetSubtensor=lambda inputs: _of_one_type(inputs, 2)
)


@rule(Cast)
def _cast(e: Exporter, prim: Cast, x: Value) -> Any:
    if e.var(x).quantization is None:
        return _plain_cast(e, prim, x)
    floats = _stored_integers(e.var(x))
    return floats if prim.dtype == dtypes.float32 else _converted(floats, StoredType.of(prim.dtype))


@rule(Quantize)
def _quantize(e: Exporter, prim: Quantize, x: Value) -> Var | None:
    encoding = prim.encoding
    if encoding.dtype == dtypes.int8 and encoding.axis is None and encoding.zero_point and not encoding.bits:
        # Only unsigned types have a zero point.
        shifted = Encoding.of(dtypes.uint8, encoding.scales(), encoding.zero_points() + 128)
        unsigned = _stored_integers(e.emit("TypeCvt", x, stored=_stored(shifted)))
        return _converted(_with_number("SUB", unsigned, 128), StoredType.of(dtypes.int8))
    return None if (stored := _stored(encoding)) is None else e.emit("TypeCvt", x, stored=stored)


@rule(Dequantize)
def _dequantize(e: Exporter, prim: Dequantize, x: Value) -> Var | Value | None:
    encoding = prim.encoding
    if encoding.axis is not None and encoding.is_symmetric:
        unit = replace(encoding, scale=1.0, zero_point=0, axis=None)
        return mul(Dequantize(unit)(x), encoding.scales(x.ndim))
    return None if _stored(encoding) is None else _converted(_typed(e.var(x), encoding), _FLOAT)


@rule(Requantize)
def _requantize(e: Exporter, prim: Requantize, x: Value) -> Var | None:
    stored = _stored(prim.source) and _stored(prim.target)
    if stored is None:
        return None
    var = _typed(e.var(x), prim.source)
    return var if prim.source == prim.target else _converted(var, stored)


@rule(QuantizedMap)
def _elementwise(e: Exporter, prim: QuantizedMap, *args: Value) -> Var | None:
    mode = f"Q{prim.mode}"
    if not all(map(_stored, (*prim.inputs, prim.output))) or mode not in schema.choices(
        "ElemwiseMultiType", "mode"
    ):
        return None
    inputs = map(_typed, map(e.var, args), prim.inputs)
    return e.emit("ElemwiseMultiType", *inputs, mode=mode, stored=_stored(prim.output))


@rule(QuantizedAveragePool)
def _average_pool(e: Exporter, prim: QuantizedAveragePool, x: Value) -> Var | None:
    if _stored(prim.encoding) is None:
        return None
    mode = "AVERAGE" if prim.count_padding else "AVERAGE_COUNT_EXCLUDE_PADDING"
    return pooled(e, e.value(_typed(e.var(x), prim.encoding), x), prim.window, mode)


@rule(QuantizedProduct)
def _product(e: Exporter, prim: QuantizedProduct, *args: Value) -> Any:
    product, sums = prim.product, product_encoding(prim.left, prim.right)
    encodings, result = (prim.left, prim.right, sums), _stored(prim.output or sums)
    if result is None or not all(map(_stored, encodings)):
        return None
    x, w, *bias = (e.value(_typed(e.var(arg), each), arg) for arg, each in zip(args, encodings, strict=False))
    is_image = all(each.ndim == 4 for each in (x, *bias))
    if isinstance(product, Conv) and is_image and (params := geometry(product.window, "dilate")) is not None:
        filters, sparse = grouped(e, w, product.groups)
        options: dict[str, Any] = {"nonlineMode": prim.activation.upper(), **params, **sparse}
        return e.emit("ConvBiasForward", x, filters, *bias, stored=result, **options)
    out = RULES[type(product)](e, product, x, w)
    if out is None:
        return None
    out = e.var(out)
    if out.owner.kind == "ConvolutionBackwardData":
        # MegEngine runs this one only with an 8-bit result, which it cannot add a bias to.
        out.owner.dtype = _stored(sums) if bias or prim.activation != "identity" else result
    if bias:
        out = e.emit("Elemwise", out, *bias, mode="ADD")
    if prim.activation == "relu":
        out = e.emit("Elemwise", out, mode="RELU")
    elif prim.activation != "identity":
        out = e.emit("Elemwise", _converted(out, _FLOAT), mode=prim.activation.upper())
    return out if out.quantization == result else _converted(out, result)

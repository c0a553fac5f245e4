"""Operators on quantized values. They are given stored integers, whose encodings are those of their vars."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from ....core import dtypes
from ....core.encoding import Encoding, QuantizationError
from ....core.values import Value
from ....ops import encoded, pooling
from ....ops.convolution import transposed_size
from ....ops.quantized import Activation
from ....prims import pointwise
from ....prims.conv import Conv, ConvTranspose
from ....prims.elementwise import add
from ....prims.matmul import MatMul
from ...errors import UnsupportedModelError
from ..program import Operator, StoredType
from .arithmetic import MODES
from .layers import ACTIVATIONS, channels_first, filter_of, in_layout, window_of
from .table import KINDS, QUANTIZED_RULES, Rule, integers, with_rank


def encoding_of(stored: StoredType | None) -> Encoding | None:
    if stored is None or not stored.is_quantized:
        return None
    return Encoding.of(stored.carrier, 1.0 if stored.scale is None else stored.scale, stored.zero_point)


def _quantized(kinds: str) -> Callable[[Rule], Rule]:
    """Register a rule that takes and gives values with their encodings."""

    def register(rule: Rule) -> Rule:
        def on_stored(op: Operator, *args: Value) -> Any:
            encodings = [encoding_of(var.quantization) for var in op.inputs]
            result: Any = rule(op, *map(encoded.with_encoding, args, encodings))
            return (
                list(map(encoded.stored, result)) if isinstance(result, Sequence) else encoded.stored(result)
            )

        QUANTIZED_RULES.update(dict.fromkeys(kinds.split(), on_stored))
        return rule

    return register


def _output(op: Operator) -> Encoding:
    if (encoding := encoding_of(op.outputs[0].quantization)) is None:
        raise QuantizationError("it has quantized inputs, and so needs a quantized result")
    return encoding


@_quantized("Elemwise Split SetSubtensor Argmax Argmin")
def _as_usual(op: Operator, *args: Value) -> Any:
    return KINDS[op.kind].rule(op, *args)


@_quantized("Reduce Resize WarpPerspective WarpAffine Remap")
def _through_floats(op: Operator, x: Value, *others: Value) -> Value:
    result: Any = KINDS[op.kind].rule(op, encoded.dequantize(x), *others)
    return result if op.outputs[0].quantization is None else encoded.quantize(result, _output(op))


@_quantized("TypeCvt")
def _convert(op: Operator, x: Value) -> Value:
    if (encoding := encoding_of(op.dtype)) is not None:
        return encoded.quantize(x, encoding)
    return pointwise.cast(encoded.dequantize(x), op.dtype.carrier if op.dtype else dtypes.float32)


@_quantized("ElemwiseMultiType")
def _elementwise(op: Operator, *args: Value) -> Value:
    mode = op["mode"].removeprefix("Q")
    if not op["mode"].startswith("Q") or MODES.get(mode, (0,))[0] != len(args):
        raise UnsupportedModelError(f"mode {op['mode']} on {len(args)} quantized inputs is not supported")
    return encoded.map_real(mode, MODES[mode][1], args, _output(op))


@_quantized("Convolution ConvBiasForward")
def _convolve(op: Operator, x: Value, weight: Value, *addends: Value) -> Value:
    weight, groups = filter_of(op, weight)
    conv, mode = Conv(window_of(op, weight.shape[2:]), groups), op.params.get("nonlineMode", "IDENTITY")
    x, *terms = (channels_first(op, image) for image in (x, *addends))
    if len(terms) < 2:
        bias = terms[0] if terms else None
        out = encoded.multiply(conv, x, weight, bias, _output(op), cast(Activation, mode.lower()))
        return in_layout(op, out)
    real = add(*map(encoded.dequantize, (encoded.multiply(conv, x, weight, terms[0]), terms[1])))
    return in_layout(
        op, encoded.quantize(ACTIVATIONS[mode](real) if mode in ACTIVATIONS else real, _output(op))
    )


@_quantized("ConvolutionBackwardData")
def _convolve_transposed(op: Operator, weight: Value, x: Value, like: Value | None = None) -> Value:
    weight, groups = filter_of(op, weight)
    x, window = channels_first(op, x), window_of(op, weight.shape[2:])
    if like is None:
        spatial = transposed_size(op.kind, window, x.shape[2:], (0, 0))
    else:
        spatial = channels_first(op, like).shape[2:]
    return in_layout(
        op, encoded.multiply(ConvTranspose(window, groups, spatial), x, weight, None, _output(op))
    )


@_quantized("MatrixMul BatchedMatrixMul")
def _product(op: Operator, a: Value, b: Value) -> Value:
    rank = 2 if op.kind == "MatrixMul" else 3
    return encoded.multiply(
        MatMul(op["transposeA"], op["transposeB"]), with_rank(a, rank), with_rank(b, rank)
    )


@_quantized("Pooling AdaptivePooling")
def _pool(op: Operator, x: Value, size: Value | None = None) -> Value:
    image = encoded.require(op.kind, "input", channels_first(op, x))
    if size is None:
        window = window_of(op)
    else:
        window = pooling.covering_window(op.kind, image.shape[2:], (integers(size) * 2)[:2])
    if op["mode"] == "MAX":
        return in_layout(op, pooling.max_pool(image, window))
    return in_layout(op, encoded.average_pool(image, window, op["mode"] == "AVERAGE"))

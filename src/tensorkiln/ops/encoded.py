"""Quantized values that carry their encoding through the primitives that keep it.

Graphs and back ends see only the stored integers. Whatever would treat those as plain numbers is refused.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..core import dtypes
from ..core.encoding import Encoding, QuantizationError
from ..core.interpreter import Interpreter
from ..core.primitive import Primitive
from ..core.values import Array, Tracer, Value, concrete, spec_of
from ..prims.activations import relu
from ..prims.bilinear import WithBias
from ..prims.broadcast import Broadcast, Sum
from ..prims.elementwise import add, maximum, minimum, neg, sub
from ..prims.gather import Gather
from ..prims.matmul import MatMul
from ..prims.pointwise import Cast, Elementwise, Fused, Predicate, cast
from ..prims.quantized import Dequantize, Quantize, Requantize
from ..prims.reduce import ArgExtreme, Max, Min
from ..prims.shape import Arrange, Permute, Reshape, StopGradient
from ..prims.slicing import Concat, Slice, Split, UpdateSlice
from ..prims.window import MaxPool, Window
from .padding import EdgePad
from .quantized import (
    Activation,
    Product,
    QuantizedAveragePool,
    QuantizedMap,
    QuantizedProduct,
    product_encoding,
)

# These only pick among the stored integers. Operands without an encoding are indices, or stored numbers too.
_PICKING = (
    *(Reshape, Permute, Arrange, StopGradient, Broadcast, Slice, Split, UpdateSlice, Concat),
    *(Gather, EdgePad, MaxPool, Max, Min),
)
# Without a zero point, these give the same on stored integers as on the real numbers.
_SCALE_FREE = (add, sub, neg, maximum, minimum, relu)


class _Encodings(Interpreter):
    name = "quantization"
    level = 1 << 29

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        if isinstance(prim, MatMul):
            return multiply(prim, args[0], args[1])
        if isinstance(prim, WithBias):
            return prim.decompose(*args)
        encoding = _shared_encoding(prim.name, args)
        if isinstance(prim, _PICKING):
            result: Any = prim(*map(stored, args))
            if prim.multiple_results:
                return tuple(Encoded(part, encoding) for part in result)
            return Encoded(result, encoding)
        if isinstance(prim, ArgExtreme):
            return prim(*map(stored, args))
        if isinstance(prim, Elementwise | Fused | Sum):
            return _compute(prim, args, encoding)
        raise QuantizationError(
            f"{'a float operation' if isinstance(prim, Cast) else prim.name} was given {encoding} values; "
            "dequantize them first, or use the quantized form of the operation"
        )


class Encoded(Tracer):
    """`stored` integers, with one scale and zero point for all."""

    __slots__ = ("encoding", "stored")
    interpreter = _Encodings()

    def __init__(self, stored: Value, encoding: Encoding) -> None:
        if stored.dtype != encoding.dtype:
            raise QuantizationError(f"{spec_of(stored)} cannot hold {encoding}")
        self.stored, self.encoding = stored, encoding
        self.shape, self.dtype = stored.shape, encoding.dtype

    def concrete(self) -> Array:
        return concrete(self.stored)


def stored(x: Value) -> Value:
    """The integers of a quantized value, and any other value as it is."""
    return x.stored if isinstance(x, Encoded) else x


def encoding_of(x: Value) -> Encoding | None:
    return x.encoding if isinstance(x, Encoded) else None


def with_encoding(x: Value, encoding: Encoding | None) -> Value:
    """Undo `stored`."""
    return x if encoding is None else Encoded(x, encoding)


def declared(x: Value, encoding: Encoding | None) -> Value:
    """Like `with_encoding`, for the input of a graph: an exporter learns what its integers stand for."""
    return x if encoding is None else Encoded(Requantize(encoding, encoding)(x), encoding)


def dequantize(x: Value) -> Value:
    """A quantized value as float32, and any other as it is."""
    return Dequantize(x.encoding)(x.stored) if isinstance(x, Encoded) else x


def quantize(x: Value, encoding: Encoding) -> Encoded:
    """The nearest numbers that `encoding` can hold."""
    if not isinstance(x, Encoded):
        return Encoded(Quantize(encoding)(cast(x, dtypes.float32)), encoding)
    return x if x.encoding == encoding else Encoded(Requantize(x.encoding, encoding)(x.stored), encoding)


def require(op: str, role: str, x: Value) -> Encoded:
    if not isinstance(x, Encoded):
        raise QuantizationError(
            f"{op} needs a quantized {role}, but was given {spec_of(x)}; quantize it first"
        )
    return x


def multiply(
    product: Product,
    x: Value,
    w: Value,
    bias: Value | None = None,
    output: Encoding | None = None,
    activation: Activation = "identity",
) -> Encoded:
    """`activation(product(x, w) + bias)`, in `output` or else as int32 sums."""
    op = f"quantized {product.name}"
    x, w = require(op, "input", x), require(op, "weight", w)
    sums, operands = product_encoding(x.encoding, w.encoding), [x.stored, w.stored]
    if bias is not None:
        bias = require(op, "bias", bias)
        if not bias.encoding.is_close(sums):
            raise QuantizationError(f"{op}: the bias must be {sums}, but is {bias.encoding}")
        operands.append(bias.stored)
    if output is not None and output.dtype == dtypes.int32:
        if not output.is_close(sums):
            raise QuantizationError(f"{op}: a 32-bit result must be {sums}, not {output}")
        output = None
    result = QuantizedProduct(product, x.encoding, w.encoding, output, activation)(*operands)
    return Encoded(result, output or sums)


def map_real(mode: str, function: Callable[..., Value], args: Sequence[Value], output: Encoding) -> Encoded:
    """An elementwise function of the real numbers, in `output`."""
    inputs = [require(f"quantized {mode.lower()}", "input", arg) for arg in args]
    prim = QuantizedMap(mode, function, tuple(x.encoding for x in inputs), output)
    return Encoded(prim(*[x.stored for x in inputs]), output)


def average_pool(x: Encoded, window: Window, count_padding: bool) -> Encoded:
    return Encoded(QuantizedAveragePool(window, count_padding, x.encoding)(x.stored), x.encoding)


def _shared_encoding(op: str, args: Sequence[Value]) -> Encoding:
    first, *others = [arg.encoding for arg in args if isinstance(arg, Encoded)]
    for other in others:
        if not other.is_close(first):
            raise QuantizationError(f"{op} needs one encoding for all operands, not {first} and {other}")
    if floats := [arg for arg in args if arg.dtype in dtypes.FLOATS]:
        raise QuantizationError(f"{op} cannot mix {first} with {spec_of(floats[0])}")
    return first


def _compute(prim: Elementwise | Fused | Sum, args: Sequence[Value], encoding: Encoding) -> Value:
    """Arithmetic in the encoding of its operands. Those without one count as stored integers."""
    if encoding.is_symmetric and not encoding.bits and any(prim is each for each in _SCALE_FREE):
        return Encoded(prim(*map(stored, args)), encoding)
    reals = [arg if arg.dtype == dtypes.bool_ else Dequantize(encoding)(stored(arg)) for arg in args]
    return prim(*reals) if isinstance(prim, Predicate) else quantize(prim(*reals), encoding)

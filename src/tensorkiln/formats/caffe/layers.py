"""Caffe's layers. Each rule reads a layer's settings and blobs, and returns a function of its bottoms."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...core import dtypes
from ...core.errors import ShapeError
from ...core.shapes import check_axis, replace_axis
from ...core.values import Array, Shape, Value, scalar
from ...ops import rearrange
from ...ops.arithmetic import clip, constant_power
from ...ops.ceil_pooling import average_pool_rounding_up, max_pool_rounding_up
from ...ops.convolution import convolve, convolve_transposed, symmetric_window
from ...ops.norms import local_response_norm, normalize, per_channel, standardize
from ...ops.pooling import average_pool, max_pool
from ...prims import activations
from ...prims import elementwise as ew
from ...prims.bilinear import WithBias
from ...prims.broadcast import Sum
from ...prims.elementwise import add, div, mul, sub
from ...prims.matmul import MatMul
from ...prims.pointwise import cast
from ...prims.reduce import Max, Mean
from ...prims.shape import permute, reshape
from ...prims.slicing import Slice
from ...prims.softmax import Softmax
from ..errors import FileFormatError
from .prototxt import Message


class Layer(NamedTuple):
    settings: Message
    blobs: Sequence[Array]
    tops: int

    def weights(self, count: int) -> Sequence[Array]:
        if len(self.blobs) != count:
            raise FileFormatError(f"it needs {count} blobs, but the weights have {len(self.blobs)} for it")
        return self.blobs


Function: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[[Layer], Function]

# By the layer's type, in lower case and without underscores: the name of its settings, and its rule.
RULES: dict[str, tuple[str, Rule]] = {}


def _rule(kind: str, settings: str = "") -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES[kind.replace("_", "")] = f"{settings or kind}_param", rule
        return rule

    return register


def _per_axis(settings: Message, key: str, stem: str, default: int | None, rank: int = 2) -> Shape:
    given = settings.integers(key)
    if settings.integers(f"{stem}_h") + settings.integers(f"{stem}_w"):
        given = [settings.integer(f"{stem}_{axis}", default) for axis in "hw"]
    given = given or [settings.integer(key, default)]
    if len(given) not in (1, rank):
        raise FileFormatError(f"{key} has {len(given)} numbers for {rank} axes")
    return tuple(given * (rank // len(given)))


def _convolution(transposed: bool, layer: Layer) -> Function:
    settings = layer.settings
    weight, *biases = layer.weights(1 + settings.flag("bias_term", True))
    rank, groups, channels = (
        max(weight.ndim - 2, 1),
        settings.integer("group", 1),
        settings.integer("num_output"),
    )
    size = _per_axis(settings, "kernel_size", "kernel", None, rank)
    window = symmetric_window(
        size,
        _per_axis(settings, "stride", "stride", 1, rank),
        _per_axis(settings, "pad", "pad", 0, rank),
        _per_axis(settings, "dilation", "dilation", 1, rank),
    )
    if settings.integer("axis", 1) != 1:
        raise FileFormatError("its channels must be axis 1")
    if weight.shape[2:] != size or channels != (weight.shape[1] * groups if transposed else weight.shape[0]):
        raise FileFormatError(
            f"weights of shape {weight.shape} do not fit {channels} outputs and kernel {size}"
        )
    bias = biases[0].reshape(1, channels, *[1] * rank) if biases else None
    if transposed:
        return lambda *xs: tuple(
            convolve_transposed(x, weight, bias, window, groups, (0,) * rank) for x in xs
        )
    return lambda *xs: tuple(convolve(x, weight, bias, window, groups) for x in xs)


_rule("convolution")(functools.partial(_convolution, False))
_rule("deconvolution", "convolution")(functools.partial(_convolution, True))


@_rule("inner_product")
def _inner_product(layer: Layer) -> Function:
    settings = layer.settings
    blob, *biases = layer.weights(1 + settings.flag("bias_term", True))
    outputs, axis = settings.integer("num_output"), settings.integer("axis", 1)
    product = MatMul(False, not settings.flag("transpose", False))
    # Older files give every blob four axes.
    weight, bias = blob.reshape(blob.shape[-2:]), biases[0].reshape(outputs) if biases else None
    if weight.ndim != 2 or weight.shape[0 if product.transpose_b else 1] != outputs:
        raise FileFormatError(f"weights of shape {blob.shape} do not fit {outputs} outputs")

    def apply(x: Value) -> Value:
        rows = rearrange.flatten(x, axis) if axis else reshape(x, (1, x.size))
        out = product(rows, weight) if bias is None else WithBias(product)(rows, weight, bias)
        return reshape(out, (*x.shape[:axis], outputs))

    return apply


@_rule("pooling")
def _pooling(layer: Layer) -> Function:
    settings = layer.settings
    largest = settings.choice("pool", ("MAX", "AVE"), "MAX") == "MAX"
    stride, padding = _per_axis(settings, "stride", "stride", 1), _per_axis(settings, "pad", "pad", 0)
    # `ceil_mode` is what several forks call it.
    ceil = settings.flag("ceil_mode", True) & (
        settings.choice("round_mode", ("CEIL", "FLOOR"), "CEIL") == "CEIL"
    )
    if settings.flag("global_pooling", False):
        return lambda x: (Max if largest else Mean)(tuple(range(2, x.ndim)))(x)
    window = symmetric_window(_per_axis(settings, "kernel_size", "kernel", None), stride, padding)

    def apply(x: Value) -> Value:
        if largest:
            return (max_pool_rounding_up if ceil else max_pool)(x, window)
        return (average_pool_rounding_up if ceil else average_pool)(x, window, True)

    return apply


@_rule("lrn")
def _local_response_norm(layer: Layer) -> Function:
    settings = layer.settings
    size, offset = settings.integer("local_size", 5), settings.real("k", 1)
    alpha, beta = settings.real("alpha", 1), settings.real("beta", 0.75)
    if (
        settings.choice("norm_region", ("ACROSS_CHANNELS", "WITHIN_CHANNEL"), "ACROSS_CHANNELS")
        == "ACROSS_CHANNELS"
    ):
        return lambda x: local_response_norm(x, size, offset, alpha / size, beta)
    # Within a channel, Caffe adds 1 whatever `k` says.
    window = symmetric_window((size, size), (1, 1), (size // 2, size // 2))
    return lambda x: mul(x, ew.power(add(mul(average_pool(mul(x, x), window, True), alpha), 1), -beta))


@dataclass(frozen=True, slots=True)
class BatchNorm:
    """Caffe's has no gain or offset. They come from the `Scale` layer after it, where there is one."""

    mean: Array
    variance: Array
    eps: float
    weight: Array | None = None
    bias: Array | None = None

    def __call__(self, x: Value) -> Value:
        mean, variance = (
            per_channel("BatchNorm", "a blob", blob, x.shape) for blob in (self.mean, self.variance)
        )
        weight, bias = (
            None if blob is None else reshape(blob, mean.shape) for blob in (self.weight, self.bias)
        )
        return standardize(x, mean, variance, weight, bias, self.eps)


@_rule("batch_norm")
def _batch_norm(layer: Layer) -> Function:
    mean, variance, factor = layer.weights(3)
    eps = layer.settings.real("eps", 1e-5)
    if not layer.settings.flag("use_global_stats", True):
        return lambda x: normalize(x, (0, *range(2, x.ndim)), None, None, eps)[0]
    share = np.float32(1) / factor.flat[0] if factor.flat[0] else np.float32(0)
    return BatchNorm(mean.ravel() * share, variance.ravel() * share, eps)


def _from_axis(parameter: Value, x: Value, axis: int) -> Value:
    """`parameter`, whose axes are those of `x` from `axis` on, so that it broadcasts."""
    if parameter.size == 1:
        return reshape(parameter, ())
    axis = check_axis("scale", axis, x.shape)
    if x.shape[axis : axis + parameter.ndim] != parameter.shape:
        raise ShapeError(
            f"a factor or bias of shape {parameter.shape} does not fit {x.shape} from axis {axis}"
        )
    return reshape(parameter, parameter.shape + (1,) * (x.ndim - axis - parameter.ndim))


@dataclass(frozen=True, slots=True)
class Scale:
    """The factor is a second bottom if there is one, and otherwise the first blob."""

    blobs: Sequence[Array]
    axis: int
    has_bias: bool

    def __call__(self, x: Value, *given: Value) -> Value:
        operands: list[Value] = [*given, *self.blobs]
        factor, bias = operands[0], operands[1:]
        if len(bias) != self.has_bias:
            raise ShapeError(f"there are {len(given) + 1} bottoms and {len(self.blobs)} blobs")
        out = mul(x, _from_axis(factor, x, self.axis))
        return add(out, _from_axis(bias[0], x, self.axis)) if bias else out


def _learned(layer: Layer) -> list[Array]:
    rank = layer.settings.integer("num_axes", 1)
    return [blob.reshape(blob.shape[-rank:]) if rank > 0 else blob for blob in layer.blobs]


@_rule("scale")
def _scale(layer: Layer) -> Function:
    return Scale(_learned(layer), layer.settings.integer("axis", 1), layer.settings.flag("bias_term", False))


@_rule("bias")
def _bias(layer: Layer) -> Function:
    axis, blobs = layer.settings.integer("axis", 1), _learned(layer)
    return lambda x, *given: add(x, _from_axis((*given, *blobs)[0], x, axis))


@_rule("normalize", "norm")
def _normalize(layer: Layer) -> Function:
    (weight,), eps = layer.weights(1), layer.settings.real("eps", 1e-10)
    everywhere = layer.settings.flag("across_spatial", True)
    weight = weight.reshape(1 if layer.settings.flag("channel_shared", True) else -1)

    def apply(x: Value) -> Value:
        squares = Sum(tuple(range(1, x.ndim)) if everywhere else (1,))(mul(x, x))
        return mul(div(x, ew.sqrt(add(squares, eps))), _from_axis(weight, x, 1))

    return apply


@_rule("mvn")
def _mean_variance_norm(layer: Layer) -> Function:
    settings = layer.settings
    first, eps = 1 if settings.flag("across_channels", False) else 2, settings.real("eps", 1e-9)
    scaled = settings.flag("normalize_variance", True)

    def apply(x: Value) -> Value:
        mean = Mean(tuple(range(first, x.ndim)))
        centred = sub(x, mean(x))
        return div(centred, add(ew.sqrt(mean(mul(centred, centred))), eps)) if scaled else centred

    return apply


@_rule("eltwise")
def _eltwise(layer: Layer) -> Function:
    operation = layer.settings.choice("operation", ("PROD", "SUM", "MAX"), "SUM")
    combine, coefficients = (
        {"PROD": mul, "SUM": add, "MAX": ew.maximum}[operation],
        layer.settings.reals("coeff"),
    )

    def apply(*terms: Value) -> Value:
        if len({term.shape for term in terms}) > 1 or len(coefficients) not in (0, len(terms)):
            raise ShapeError("the bottoms must have one shape, and each a coefficient or none")
        if coefficients and operation == "SUM":
            terms = tuple(
                x if factor == 1 else mul(x, factor) for x, factor in zip(terms, coefficients, strict=True)
            )
        return functools.reduce(combine, terms)

    return apply


@_rule("relu")
def _relu(layer: Layer) -> Function:
    slope = layer.settings.real("negative_slope", 0)
    return (lambda x: activations.prelu(x, scalar(slope, x.dtype))) if slope else activations.relu


@_rule("prelu")
def _prelu(layer: Layer) -> Function:
    slope = layer.weights(1)[0].reshape(1 if layer.settings.flag("channel_shared", False) else -1)
    return lambda x: activations.prelu(x, _from_axis(slope, x, 1))


def _formula(kind: str, function: Callable[..., Value], **defaults: float | None) -> None:
    """A layer that applies `function` to its bottom and its numeric settings, in order."""

    @_rule(kind)
    def rule(layer: Layer) -> Function:
        numbers = [layer.settings.real(key, default) for key, default in defaults.items()]
        return lambda x: function(x, *numbers)


def _linear(x: Value, scale: float, shift: float) -> Value:
    x = x if scale == 1 else mul(x, scale)
    return add(x, shift) if shift else x


def _ln(base: float) -> float:
    return 1 if base == -1 else math.log(base)


_formula("sigmoid", activations.sigmoid)
_formula("tanh", ew.tanh)
_formula("abs_val", ew.absolute)
_formula("bnll", activations.softplus)
_formula("relu6", activations.relu6)
_formula("dropout", lambda x, ratio: x, dropout_ratio=0.5)
_formula("elu", lambda x, alpha: ew.where(ew.less(x, 0), mul(ew.expm1(x), alpha), x), alpha=1)
_formula("swish", lambda x, beta: mul(x, activations.sigmoid(_linear(x, beta, 0))), beta=1)
_formula("clip", clip, min=None, max=None)
_formula("threshold", lambda x, limit: cast(ew.less(limit, x), dtypes.float32), threshold=0)
_formula("power", lambda x, power, *line: constant_power(_linear(x, *line), power), power=1, scale=1, shift=0)
_formula("exp", lambda x, base, *line: ew.exp(mul(_linear(x, *line), _ln(base))), base=-1, scale=1, shift=0)
_formula("log", lambda x, base, *line: div(ew.log(_linear(x, *line)), _ln(base)), base=-1, scale=1, shift=0)


@_rule("softmax")
def _softmax(layer: Layer) -> Function:
    axis = layer.settings.integer("axis", 1)
    return lambda x: Softmax((check_axis("softmax", axis, x.shape),))(x)


@_rule("concat")
def _concat(layer: Layer) -> Function:
    axis = layer.settings.integer("axis", layer.settings.integer("concat_dim", 1))
    return lambda *parts: rearrange.concat(parts, axis)


@_rule("split")
def _split(layer: Layer) -> Function:
    return lambda x: (x,) * layer.tops


@_rule("slice")
def _slice(layer: Layer) -> Function:
    axis = layer.settings.integer("axis", layer.settings.integer("slice_dim", 1))
    points = layer.settings.integers("slice_point")

    def apply(x: Value) -> tuple[Value, ...]:
        part, rest = divmod(x.shape[check_axis("slice", axis, x.shape)], layer.tops)
        if rest and not points:
            raise ShapeError(f"axis {axis} cannot be cut into {layer.tops} equal parts")
        return tuple(rearrange.split_at(x, points or [part * index for index in range(1, layer.tops)], axis))

    return apply


@_rule("crop")
def _crop(layer: Layer) -> Function:
    axis, offsets = layer.settings.integer("axis", 2), layer.settings.integers("offset") or [0]

    def apply(x: Value, like: Value) -> Value:
        first = check_axis("crop", axis, x.shape)
        starts = offsets * (x.ndim - first) if len(offsets) == 1 else offsets
        cuts = [
            range(start, start + length) for start, length in zip(starts, like.shape[first:], strict=True)
        ]
        return Slice((*map(range, x.shape[:first]), *cuts))(x)

    return apply


@_rule("flatten")
def _flatten(layer: Layer) -> Function:
    first, last = layer.settings.integer("axis", 1), layer.settings.integer("end_axis", -1)
    return lambda x: rearrange.flatten(x, first, last)


@_rule("reshape")
def _reshape(layer: Layer) -> Function:
    lengths = layer.settings.message("shape").integers("dim")
    axis, count = layer.settings.integer("axis", 0), layer.settings.integer("num_axes", -1)

    def apply(x: Value) -> Value:
        first = axis if axis >= 0 else x.ndim + axis + 1
        middle = [length or x.shape[at] for at, length in enumerate(lengths, first)]
        rest = x.shape[first + count :] if count >= 0 else ()
        return rearrange.reshaper(x.shape, (*x.shape[:first], *middle, *rest))(x)

    return apply


@_rule("permute")
def _permute(layer: Layer) -> Function:
    order = layer.settings.integers("order")
    return lambda x: permute(x, (*order, *[axis for axis in range(x.ndim) if axis not in order]))


@_rule("tile")
def _tile(layer: Layer) -> Function:
    axis, count = layer.settings.integer("axis", 1), layer.settings.integer("tiles")
    return lambda x: rearrange.tile(x, replace_axis((1,) * x.ndim, check_axis("tile", axis, x.shape), count))


@_rule("shuffle_channel")
def _shuffle_channel(layer: Layer) -> Function:
    groups = layer.settings.integer("group", 1)

    def apply(x: Value) -> Value:
        grouped = reshape(x, replace_axis(x.shape, 1, groups, x.shape[1] // groups))
        return reshape(rearrange.swap_axes(grouped, 1, 2), x.shape)

    return apply


@_rule("reduction")
def _reduction(layer: Layer) -> Function:
    operation = layer.settings.choice("operation", ("SUM", "ASUM", "SUMSQ", "MEAN"), "SUM", first=1)
    axis, factor = layer.settings.integer("axis", 0), layer.settings.real("coeff", 1)

    def apply(x: Value) -> Value:
        first = check_axis("reduction", axis, x.shape)
        terms = ew.absolute(x) if operation == "ASUM" else mul(x, x) if operation == "SUMSQ" else x
        total = (Mean if operation == "MEAN" else Sum)(tuple(range(first, x.ndim)))(terms)
        return _linear(reshape(total, x.shape[:first]), factor, 0)

    return apply

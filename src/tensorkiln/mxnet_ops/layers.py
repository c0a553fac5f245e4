"""Dense layers, activations, dropout and convolution."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ArgumentError, ShapeError
from ..core.shapes import check_axes, check_axis, replace_axis
from ..core.values import Shape, Value, scalar
from ..ops.convolution import convolve, convolve_transposed, symmetric_window
from ..ops.dropout import dropout
from ..ops.random import Uniform
from ..prims import activations
from ..prims import elementwise as e
from ..prims.bilinear import WithBias
from ..prims.broadcast import full
from ..prims.gather import positions
from ..prims.matmul import MatMul
from ..prims.pointwise import cast, fused
from ..prims.shape import move_axis, permute, reshape
from ..prims.softmax import LogSoftmax, Softmax
from ..prims.window import Fold, Unfold, Window
from .arithmetic import softsign
from .rearranging import flatten as as_rows
from .table import Attributes, Run, define, from_data, operator

Layout: TypeAlias = Literal["NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC"]

_SELU_SCALE, _SELU_SLOPE = 1.0507009873554805, 1.6732632423543772


def expect_shapes(expected: Mapping[str, Shape], data: Value, **given: Value | None) -> None:
    for name, value in given.items():
        if value is not None and value.shape != expected[name]:
            raise ShapeError(
                f"for an input of {data.shape}, {name} must have shape {expected[name]}, not {value.shape}"
            )


def with_bias(*names: str) -> Callable[[Attributes], tuple[str, ...]]:
    return lambda attributes: names if attributes["no_bias"] else (*names, "bias")


def _dense_shapes(shape: Shape, units: int, flatten: bool) -> dict[str, Shape]:
    return {"weight": (units, math.prod(shape[1:]) if flatten else shape[-1]), "bias": (units,)}


@operator(
    "FullyConnected _sparse_FullyConnected _npx_fully_connected",
    inputs=with_bias("data", "weight"),
    shapes=from_data(lambda a, shape: _dense_shapes(shape, a["num_hidden"], a["flatten"])),
)
def fully_connected(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Value:
    if not data.ndim:
        raise ShapeError("the input must have at least one axis")
    if bias is not None and bias.shape == (num_hidden, 1):
        bias = reshape(bias, (num_hidden,))
    expect_shapes(_dense_shapes(data.shape, num_hidden, flatten), data, weight=weight, bias=bias)
    batch = data.shape[:1] if flatten else data.shape[:-1]
    rows, product = reshape(data, (math.prod(batch), weight.shape[1])), MatMul(False, True)
    found = product(rows, weight) if bias is None else WithBias(product)(rows, weight, bias)
    return reshape(found, (*batch, num_hidden))


_ACTIVATIONS = {
    "relu": activations.relu,
    "sigmoid": activations.sigmoid,
    "softrelu": activations.softplus,
    "softsign": softsign,
    "tanh": e.tanh,
}


@operator("Activation _npx_activation")
def activation(data: Value, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]) -> Value:
    return _ACTIVATIONS[act_type](data)


@fused(
    lambda g, x, y: e.where(e.less(0, x), g, e.mul(g, y)), lambda g, x: e.where(e.less(0, x), 0, e.mul(g, x))
)
def _leaky(x: Value, y: Value) -> Value:
    return e.where(e.less(0, x), x, e.mul(x, y))


@fused(lambda g, x, y, out: e.where(e.less(0, x), g, e.mul(g, e.add(out, y))), None)
def _elu(x: Value, y: Value) -> Value:
    return e.where(e.less(0, x), x, e.mul(y, e.expm1(x)))


@operator(
    "LeakyReLU _npx_leaky_relu",
    inputs=lambda a: ("data", "gamma") if a["act_type"] == "prelu" else ("data",),
    shapes=lambda a, shapes: {"gamma": shapes[0][1:2]} if shapes[0] and shapes[-1] is None else {},
    initializers={"gamma": '["Constant", {"value": 0.25}]'},
)
def leaky_relu(
    data: Value,
    gamma: Value | None = None,
    *,
    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
    run: Run,
) -> Value:
    if gamma is not None:
        per_channel = gamma.ndim == 1 and data.ndim > 2
        return _leaky(data, reshape(gamma, gamma.shape + (1,) * (data.ndim - 2)) if per_channel else gamma)
    if act_type == "gelu":
        return activations.gelu(data)
    if act_type == "selu":
        return e.mul(_elu(data, _SELU_SLOPE), _SELU_SCALE)
    if act_type == "rrelu":
        if run.training:
            share = cast(Uniform(data.shape)(*run.stream.next_key()), data.dtype)
            return _leaky(data, e.add(e.mul(share, upper_bound - lower_bound), lower_bound))
        slope = (lower_bound + upper_bound) / 2
    return (_elu if act_type == "elu" else _leaky)(data, scalar(slope, data.dtype))


def _scores(data: Value, axis: int, temperature: float | None, dtype: DType | None) -> tuple[Value, Shape]:
    data = data if dtype is None else cast(data, dtype)
    scaled = data if temperature in (None, 1) else e.div(data, temperature or 0)
    return scaled, (check_axis("softmax", axis, data.shape),)


@operator("softmax _npx_softmax", inputs=lambda a: ("data", "length") if a["use_length"] else ("data",))
def softmax(
    data: Value,
    length: Value | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Value:
    scores, axes = _scores(data, axis, temperature, dtype)
    if length is None:
        return Softmax(axes)(scores)
    limits = reshape(cast(length, dtypes.int32), replace_axis(data.shape, axes[0], 1))
    inside = e.less(positions(data.shape, axes[0]), limits)
    # An empty line keeps finite scores, so that its gradient is zero and not NaN.
    outside = e.where(e.less(0, limits), scalar(-math.inf, scores.dtype), 0)
    return e.where(inside, Softmax(axes)(e.where(inside, scores, outside)), 0)


@operator("log_softmax _npx_log_softmax")
def log_softmax(
    data: Value,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Value:
    if use_length:
        raise ArgumentError("use_length is only supported by softmax")
    scores, axes = _scores(data, axis, temperature, dtype)
    return LogSoftmax(axes)(scores)


@operator("softmin")
def softmin(
    data: Value,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
) -> Value:
    if use_length:
        raise ArgumentError("use_length is only supported by softmax")
    return softmax(e.neg(data), axis=axis, temperature=temperature, dtype=dtype)


@operator("SoftmaxActivation")
def softmax_activation(data: Value, *, mode: Literal["channel", "instance"] = "instance") -> Value:
    return reshape(softmax(data if mode == "channel" else as_rows(data), axis=1), data.shape)


@operator("Dropout _npx_dropout", hidden=1)
def drop(
    data: Value,
    *,
    p: float = 0.5,
    mode: Literal["always", "training"] = "training",
    axes: Shape = (),
    cudnn_off: bool | None = False,
    run: Run,
) -> Value:
    if not 0 <= p <= 1:
        raise ArgumentError(f"p must be from 0 to 1, not {p}")
    if not p or not (run.training or mode == "always"):
        return data
    if not axes:
        return dropout(data, p, run.stream.next_key())
    shared = check_axes("Dropout", axes, data.shape)
    shape = tuple(1 if axis in shared else n for axis, n in enumerate(data.shape))
    return e.mul(data, dropout(full(shape, 1, data.dtype), p, run.stream.next_key()))


@functools.lru_cache(maxsize=1024)
def window_of(kernel: Shape, stride: Shape, dilate: Shape, pad: Shape) -> Window:
    rank = len(kernel)
    if not rank or any(len(given) not in (0, rank) for given in (stride, dilate, pad)):
        raise ArgumentError(f"stride {stride}, dilate {dilate} and pad {pad} do not fit kernel {kernel}")
    return symmetric_window(kernel, stride or (1,) * rank, pad or (0,) * rank, dilate or None)


def _channels_last(layout: str | None) -> bool:
    return layout is not None and layout.endswith("C")


def _filter_shapes(
    shape: Shape, kernel: Shape, filters: int, groups: int, layout: str | None, transposed: bool = False
) -> dict[str, Shape]:
    if len(shape) != len(kernel) + 2:
        raise ShapeError(f"a kernel of size {kernel} needs an input of {len(kernel) + 2} axes, not {shape}")
    channels = shape[-1 if _channels_last(layout) else 1]
    if groups < 1 or channels % groups or filters % groups:
        raise ShapeError(f"{channels} input channels and {filters} filters cannot form {groups} groups")
    first, second = (channels, filters // groups) if transposed else (filters, channels // groups)
    weight = (first, *kernel, second) if _channels_last(layout) else (first, second, *kernel)
    return {"weight": weight, "bias": (filters,)}


def filter_shapes(transposed: bool = False) -> Callable[..., Mapping[str, Shape]]:
    return from_data(
        lambda a, shape: _filter_shapes(
            shape, a["kernel"], a["num_filter"], a["num_group"], a["layout"], transposed
        )
    )


def channel_bias(bias: Value | None, rank: int) -> Value | None:
    return None if bias is None else reshape(bias, (1, bias.size) + (1,) * rank)


def to_front(x: Value, layout: str | None) -> Value:
    return move_axis(x, x.ndim - 1, 1) if _channels_last(layout) else x


def to_layout(x: Value, layout: str | None) -> Value:
    return move_axis(x, 1, x.ndim - 1) if _channels_last(layout) else x


def _convolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Value:
    expect_shapes(
        _filter_shapes(data.shape, kernel, num_filter, num_group, layout), data, weight=weight, bias=bias
    )
    operands = to_front(data, layout), to_front(weight, layout), channel_bias(bias, len(kernel))
    return to_layout(convolve(*operands, window_of(kernel, stride, dilate, pad), num_group), layout)


for _names in "Convolution _npx_convolution", "Convolution_v1":
    define(_names, _convolution, inputs=with_bias("data", "weight"), shapes=filter_shapes())


@operator("Deconvolution _npx_deconvolution", inputs=with_bias("data", "weight"), shapes=filter_shapes(True))
def deconvolution(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    adj: Shape = (),
    target_shape: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Value:
    expected = _filter_shapes(data.shape, kernel, num_filter, num_group, layout, True)
    expect_shapes(expected, data, weight=weight, bias=bias)
    data, window = to_front(data, layout), window_of(kernel, stride, dilate, pad)
    if any(len(given) not in (0, len(kernel)) for given in (adj, target_shape)):
        raise ArgumentError(f"adj {adj} and target_shape {target_shape} do not fit kernel {kernel}")
    if any(target_shape):
        axes = zip(data.shape[2:], kernel, window.stride, window.dilation, target_shape, strict=True)
        excess = [(n - 1) * step + (size - 1) * gap + 1 - target for n, size, step, gap, target in axes]
        if min(excess) < 0:
            raise ShapeError(f"target_shape {target_shape} is too large for an input of shape {data.shape}")
        window, adj = (
            Window(kernel, window.stride, window.dilation, tuple((n - n // 2, n // 2) for n in excess)),
            (),
        )
    operands = data, to_front(weight, layout), channel_bias(bias, len(kernel))
    return to_layout(convolve_transposed(*operands, window, num_group, adj or (0,) * len(kernel)), layout)


@operator("im2col")
def image_to_columns(
    data: Value, *, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()
) -> Value:
    _filter_shapes(data.shape, kernel, 1, 1, None)
    rank, patches = len(kernel), Unfold(window_of(kernel, stride, dilate, pad))(data)
    columns = permute(patches, (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)))
    return reshape(
        columns, (data.shape[0], data.shape[1] * math.prod(kernel), math.prod(columns.shape[-rank:]))
    )


@operator("col2im")
def columns_to_image(
    data: Value, *, output_size: Shape, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()
) -> Value:
    rank, window = len(kernel), window_of(kernel, stride, dilate, pad)
    counts = window.output("col2im", output_size)
    if data.ndim != 3:
        raise ShapeError(f"the columns must have three axes, not shape {data.shape}")
    columns = reshape(data, (data.shape[0], data.shape[1] // math.prod(kernel), *kernel, *counts))
    return Fold(window, output_size)(
        permute(columns, (0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)))
    )

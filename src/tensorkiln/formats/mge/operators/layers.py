"""Convolution, pooling and normalisation."""

import functools

from ....core.errors import ShapeError
from ....core.shapes import check_axis
from ....core.values import Shape, Value
from ....ops import norms, pooling, varying_conv
from ....ops.convolution import convolve, convolve_transposed, symmetric_window
from ....ops.rearrange import flatten
from ....prims import activations
from ....prims.conv import ConvTranspose
from ....prims.elementwise import add
from ....prims.pointwise import cast
from ....prims.shape import move_axis, permute, reshape
from ....prims.slicing import Slice
from ....prims.softmax import Softmax
from ....prims.window import Fold, Unfold, Window
from ..program import Operator
from .table import integers, operator, with_rank

ACTIVATIONS = {"RELU": activations.relu, "SIGMOID": activations.sigmoid, "H_SWISH": activations.hard_swish}
_PLAIN = ("NCHW", "NCDHW")
# These have images of shape (batch, channels / block, height, width, block).
_BLOCKS = {"NCHW44": 4, "NCHW88": 8}
LAYOUTS = (*_PLAIN, "NHWC", "NDHWC", *_BLOCKS)


def window_of(op: Operator, size: Shape | None = None) -> Window:
    """The window that the params describe. `size` is for operators whose weight gives it."""
    axes = "dhw" if "pad_d" in op.params else "hw"

    def field(name: str) -> Shape:
        return tuple(op.params.get(f"{name}_{axis}", 1) for axis in axes)

    return symmetric_window(size or field("window"), field("stride"), field("pad"), field("dilate"))


def channels_first(op: Operator, x: Value) -> Value:
    """An image in the operator's layout, as (batch, channels, *spatial)."""
    if op["format"] in _BLOCKS:
        # A first layer takes its few channels as they are.
        return x if x.ndim == 4 else flatten(move_axis(with_rank(x, 5), 4, 2), 1, 2)
    with_rank(x, len(op["format"]))
    return x if op["format"] in _PLAIN else move_axis(x, x.ndim - 1, 1)


def in_layout(op: Operator, x: Value) -> Value:
    """The inverse of `channels_first`."""
    if block := _BLOCKS.get(op["format"]):
        return move_axis(reshape(x, (x.shape[0], x.shape[1] // block, block, *x.shape[2:])), 2, 4)
    return x if op["format"] in _PLAIN else move_axis(x, 1, x.ndim - 1)


def _unblocked(op: Operator, weight: Value) -> Value:
    """A weight that is stored in blocks of channels, as it would be for NCHW."""
    if op["sparse"] == "GROUP":
        if with_rank(weight, 6, 7).ndim == 6:  # (groups, 1, 1, kh, kw, groups)
            return flatten(move_axis(weight, 5, 1), 0, 1)
        # (groups, out, in, kh, kw, in, out)
        return flatten(flatten(permute(weight, (0, 1, 6, 2, 5, 3, 4)), 3, 4), 1, 2)
    if with_rank(weight, 5, 6).ndim == 5:  # (out, kh, kw, in, out)
        return flatten(permute(weight, (0, 4, 3, 1, 2)), 0, 1)
    # (out, in, kh, kw, in, out)
    return flatten(flatten(permute(weight, (0, 5, 1, 4, 2, 3)), 2, 3), 0, 1)


def filter_of(op: Operator, weight: Value) -> tuple[Value, int]:
    """The weight as the engine takes it, and the number of groups."""
    groups, blocked = 1, op["format"] in _BLOCKS
    if blocked:
        weight = _unblocked(op, weight)
    if op["sparse"] == "GROUP":
        groups, each, *rest = with_rank(weight, 5 if blocked else len(op["format"]) + 1).shape
        weight = reshape(weight, (groups * each, *rest))
    weight = channels_first(op, weight)
    if op["mode"] == "CONVOLUTION":
        flipped = [range(n)[:: -1 if axis > 1 else 1] for axis, n in enumerate(weight.shape)]
        weight = Slice(tuple(flipped))(weight)
    return weight, groups


@operator("Convolution", "Convolution", 2, format=LAYOUTS)
@operator("Convolution3D", "Convolution3D", 2, format=LAYOUTS)
@operator("ConvBiasForward", "ConvBias", (2, 4), format=LAYOUTS)
def _convolve(op: Operator, x: Value, weight: Value, *addends: Value) -> Value:
    weight, groups = filter_of(op, weight)
    terms = [cast(channels_first(op, addend), x.dtype) for addend in addends]
    per_channel = bool(terms) and terms[0].shape == (1, weight.shape[0], 1, 1)
    bias = terms.pop(0) if per_channel else None
    out = convolve(channels_first(op, x), weight, bias, window_of(op, weight.shape[2:]), groups)
    out = functools.reduce(add, terms, out)
    activation = ACTIVATIONS.get(op.params.get("nonlineMode", ""))
    return in_layout(op, activation(out) if activation else out)


@operator("ConvolutionBackwardData", "Convolution", (2, 3), format=LAYOUTS)
@operator("Convolution3DBackwardData", "Convolution3D", (2, 3), format=LAYOUTS)
def _convolve_transposed(op: Operator, weight: Value, x: Value, like: Value | None = None) -> Value:
    weight, groups = filter_of(op, weight)
    x, window = channels_first(op, x), window_of(op, weight.shape[2:])
    if like is None:
        return in_layout(op, convolve_transposed(x, weight, None, window, groups, (0,) * window.rank))
    return in_layout(op, ConvTranspose(window, groups, channels_first(op, like).shape[2:])(x, weight))


_SIMPLE = {"format": ("NCHW",), "mode": ("CROSS_CORRELATION",)}


@operator("GroupLocal Local", "Convolution", 2, 1, False, **_SIMPLE)
def _convolve_locally(op: Operator, x: Value, weight: Value) -> Value:
    weight = reshape(weight, (1, *weight.shape)) if op.kind == "Local" else weight
    return varying_conv.local_conv(x, weight, window_of(op, with_rank(weight, 7).shape[4:6]))


@operator("DeformableConvForward", "Convolution", 4, 1, False, **_SIMPLE)
def _convolve_deformed(op: Operator, x: Value, weight: Value, offset: Value, mask: Value) -> Value:
    weight, groups = filter_of(op, weight)
    return varying_conv.deformable_conv(x, weight, offset, mask, window_of(op, weight.shape[2:]), groups)


@operator("RegionRestrictedConvolution", "Convolution", 4, 1, False, **_SIMPLE)
def _convolve_in_regions(op: Operator, x: Value, weight: Value, *regions: Value) -> Value:
    weight, groups = filter_of(op, weight)
    window = window_of(op, weight.shape[2:])
    return varying_conv.region_restricted_conv(x, weight, regions[0], regions[1], window, groups)


@operator("Pooling", "Pooling", format=LAYOUTS)
@operator("AdaptivePooling", "AdaptivePooling", 2, format=LAYOUTS)
def pool(op: Operator, x: Value, size: Value | None = None) -> Value:
    x = channels_first(op, x)
    if size is not None:
        counts = (integers(size) * 2)[:2]
        return in_layout(op, pooling.adaptive_pool(op.kind, x, counts, op["mode"] != "MAX"))
    window = window_of(op)
    if any(before > size for (before, _), size in zip(window.padding, window.size, strict=True)):
        raise ShapeError(f"the padding {window.padding} is wider than the window {window.size}")
    if op["mode"] == "MAX":
        return in_layout(op, pooling.max_pool(x, window))
    return in_layout(op, pooling.average_pool(x, window, op["mode"] == "AVERAGE"))


@operator("Images2Neibs", "Images2Neibs")
def _unfold(op: Operator, x: Value) -> Value:
    return Unfold(window_of(op))(with_rank(x, 4))


@operator("SlidingWindowTranspose", "SlidingWindowTranspose")
def _fold(op: Operator, x: Value) -> Value:
    return Fold(window_of(op), (op["out_h"], op["out_w"]))(with_rank(x, 6))


def _batch_norm_outputs(op: Operator) -> int:
    return 6 if op["fwd_mode"] == "TRAINING" and len(op.inputs) == 5 else 4


@operator("BatchNorm", "BN", (3, 5), outputs=_batch_norm_outputs)
def _batch_norm(op: Operator, x: Value, weight: Value, bias: Value, *running: Value) -> list[Value | None]:
    if op["fwd_mode"] == "TRAINING":
        axes = tuple(axis for axis, length in enumerate(with_rank(weight, x.ndim).shape) if length == 1)
        axes = (0, *range(2, x.ndim)) if op["param_dim"] == "DIM_1C11" else axes
        out = norms.normalize(x, axes, weight, bias, op["epsilon"])[0]
    elif len(running) == 2:
        out = norms.standardize(x, running[0], running[1], weight, bias, op["epsilon"])
    else:
        raise ShapeError("inference needs a running mean and variance")
    return [*[None] * (len(op.outputs) - 1), out]


def _affine(op: Operator, given: tuple[Value, ...]) -> tuple[Value | None, Value | None]:
    if len(given) != 2 * op["affine"]:
        raise ShapeError(f"with affine={op['affine']} there cannot be {len(given)} parameters")
    return (given[0], given[1]) if given else (None, None)


@operator("LayerNorm", "LayerNorm", (1, 3), outputs=3)
@operator("GeneralNorm", "GeneralNorm", (1, 3), outputs=3)
def _layer_norm(op: Operator, x: Value, *parameters: Value) -> tuple[Value, None, None]:
    if op.kind == "LayerNorm":
        first, stop = x.ndim - op["normalized_dim"], x.ndim
    else:
        first, stop = op["axis_start"], op["axis_end"]
    if not 0 <= first < stop <= x.ndim:
        raise ShapeError(f"shape {x.shape} does not have axes {first} to {stop - 1}")
    aligned = x.shape[first:stop] + (1,) * (x.ndim - stop)
    weight, bias = _affine(op, tuple(reshape(parameter, aligned) for parameter in parameters))
    return norms.normalize(x, tuple(range(first, stop)), weight, bias, op["eps"])[0], None, None


@operator("GroupNorm InstanceNorm", "GroupNorm", (1, 3), outputs=3, format=("NCHW",))
def _group_norm(op: Operator, x: Value, *parameters: Value) -> tuple[Value, None, None]:
    groups = op["group"] if op.kind == "GroupNorm" else with_rank(x, 3, 4, 5).shape[1]
    return norms.group_norm(op.kind, x, groups, *_affine(op, parameters), op["eps"]), None, None


@operator("LRN", "LRN")
def _local_response_norm(op: Operator, x: Value) -> Value:
    return norms.local_response_norm(with_rank(x, 4), op["n"], op["k"], op["alpha"], op["beta"])


@operator("Softmax", "Softmax")
def _softmax(op: Operator, x: Value) -> Value:
    return Softmax((check_axis("Softmax", op["axis"], x.shape),))(x)

"""The rules that write primitives as MXNet's operators."""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...core import dtypes
from ...core.dtypes import DType
from ...core.primitive import Primitive
from ...core.values import Array, Shape, Spec
from ...graph.ir import Node
from ...ops.padding import EdgePad
from ...prims.bilinear import WithBias
from ...prims.broadcast import Broadcast, Sum
from ...prims.conv import Conv, ConvTranspose
from ...prims.gather import CheckRange, Gather
from ...prims.matmul import MatMul
from ...prims.norm import Normalize, Standardize
from ...prims.pointwise import Cast, Elementwise, Fused
from ...prims.reduce import ArgExtreme, Max, Mean, Min, Prod
from ...prims.shape import Arrange, Permute, Reshape, StopGradient
from ...prims.slicing import Concat, Region, Slice, Split, UpdateSlice
from ...prims.softmax import LogSoftmax, Softmax
from ...prims.window import MaxPool, SumPool, Window
from ..whole_calls import WholeCall
from .arrays import DTYPE_CODES
from .symbols import VARIABLE, Entry, GraphRecord, NodeRecord

Operand: TypeAlias = Entry | Array
_Write: TypeAlias = Callable[..., Any]
_Applies: TypeAlias = Callable[[Any, Sequence[Spec]], bool]

_ROLES = {
    "BatchNorm": ("data", "gamma", "beta", "moving_mean", "moving_var"),
    "LayerNorm": ("data", "gamma", "beta"),
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected"), ("data", "weight", "bias")),
}


def _stored(dtype: DType) -> DType:
    return dtypes.float32 if dtype == dtypes.bool_ else dtype if dtype in DTYPE_CODES else dtypes.int64


class SymbolDraft:
    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[NodeRecord] = []
        self.constants: dict[str, Array] = {}
        self._reserved, self._counts = set(reserved), collections.Counter[str]()

    def _append(self, node: NodeRecord) -> Entry:
        self.nodes.append(node)
        return len(self.nodes) - 1, 0

    def variable(self, name: str, dtype: DType, **attrs: str) -> Entry:
        return self._append(
            NodeRecord(VARIABLE, name, {"__dtype__": str(DTYPE_CODES[_stored(dtype)]), **attrs})
        )

    def _constant(self, name: str, array: Array) -> Entry:
        self.constants[name] = stored = np.ascontiguousarray(array, _stored(array.dtype))
        return self.variable(name, array.dtype, __shape__=str(stored.shape))

    def add(self, op: str, *operands: Operand, **attrs: Any) -> Entry:
        stem = op.lower().strip("_")
        while (name := f"{stem}{self._counts[stem]}") in self._reserved:
            self._counts[stem] += 1
        self._reserved.add(name)
        roles = _ROLES.get(op) or [f"constant{position}" for position in range(len(operands))]
        inputs = tuple(
            self._constant(f"{name}_{role}", x) if isinstance(x, np.ndarray) else x
            for x, role in zip(operands, roles, strict=False)
        )
        return self._append(NodeRecord(op, name, {key: str(value) for key, value in attrs.items()}, inputs))

    def reshape(self, x: Operand, shape: Shape) -> Operand:
        return (
            x.reshape(shape) if isinstance(x, np.ndarray) else self.add("Reshape", x, shape=(-1, *shape[1:]))
        )

    def named(self, x: Operand, name: str) -> Entry:
        index, _ = self.add("_copy", x)
        self.nodes[index] = dataclasses.replace(self.nodes[index], name=name.removesuffix("_output"))
        return index, 0

    def finish(self, heads: Sequence[Entry]) -> tuple[GraphRecord, dict[str, Array], dict[str, Array]]:
        """The symbol, its arguments and its auxiliary states."""
        moving = {
            name: x for name, x in self.constants.items() if name.endswith(("_moving_mean", "_moving_var"))
        }
        others = {name: x for name, x in self.constants.items() if name not in moving}
        return GraphRecord(tuple(self.nodes), tuple(heads)), others, moving


_RULES: dict[str | type, tuple[_Write, _Applies]] = {}


def _rule(*keys: str | type, when: _Applies = lambda prim, specs: True) -> Callable[[_Write], _Write]:
    def register(write: _Write) -> _Write:
        _RULES.update(dict.fromkeys(keys, (write, when)))
        return write

    return register


def rule_for(prim: Primitive[Any], specs: Sequence[Spec]) -> _Write | None:
    """A function of the draft, the node, its primitive and its operands."""
    found = _RULES.get(prim.label if isinstance(prim, Elementwise | Fused) else type(prim))
    return found[0] if found and found[1](prim, specs) else None


_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_UNARY = {
    **{name: name for name in ("abs", "sign", "floor", "ceil", "trunc", "round", "sqrt", "relu", "sigmoid")},
    **{name: name for name in ("exp", "expm1", "log", "log1p", "erf", *_TRIGONOMETRY)},
    **{f"a{name}": f"arc{name}" for name in _TRIGONOMETRY},
    "neg": "negative",
}
# The operator for two arrays, for a number on the right, and for a number on the left.
_BINARY = {
    "add": ("add", "plus", "plus"), "sub": ("sub", "minus", "rminus"), "mul": ("mul", "mul", "mul"),
    "div": ("div", "div", "rdiv"), "pow": ("power", "power", "rpower"), "mod": ("mod", "mod", "rmod"),
    "maximum": ("maximum",) * 3, "minimum": ("minimum",) * 3, "equal": ("equal",) * 3,
    "not_equal": ("not_equal",) * 3, "less": ("lesser", "lesser", "greater"),
    "less_equal": ("lesser_equal", "lesser_equal", "greater_equal"),
    **{name: (f"logical_{name}",) * 3 for name in ("and", "or", "xor")},
}  # fmt: skip
_REDUCTIONS = {Sum: "sum", Mean: "mean", Prod: "prod", Max: "max", Min: "min"}

_rule(*_UNARY)(lambda draft, node, prim, x: draft.add(_UNARY[prim.label], x))
_rule("not", when=lambda prim, specs: specs[0].dtype == dtypes.bool_)(
    lambda draft, node, prim, x: draft.add("logical_not", x)
)
_rule("gelu")(lambda draft, node, prim, x: draft.add("LeakyReLU", x, act_type="gelu"))
_rule("relu6")(lambda draft, node, prim, x: draft.add("clip", x, a_min=0, a_max=6))
_rule(Arrange, CheckRange)(lambda draft, node, prim, x: x)
_rule(StopGradient)(lambda draft, node, prim, x: draft.add("BlockGrad", x))
_rule(Reshape)(lambda draft, node, prim, x: draft.reshape(x, prim.shape))
_rule(Permute)(lambda draft, node, prim, x: draft.add("transpose", x, axes=prim.order))
_rule(Concat)(
    lambda draft, node, prim, *parts: draft.add("Concat", *parts, dim=prim.axis, num_args=len(parts))
)


def _is_mask_logic_or_arithmetic(prim: Any, specs: Sequence[Spec]) -> bool:
    return prim.label not in ("and", "or", "xor") or specs[0].dtype == dtypes.bool_


@_rule(*_BINARY, when=_is_mask_logic_or_arithmetic)
def _binary(draft: SymbolDraft, node: Node, prim: Any, a: Operand, b: Operand) -> Operand:
    both, right, left = _BINARY[prim.label]
    if isinstance(b, np.ndarray) and not b.ndim:
        out = draft.add(f"_{right}_scalar", a, scalar=float(b))
    elif isinstance(a, np.ndarray) and not a.ndim:
        out = draft.add(f"_{left}_scalar", b, scalar=float(a))
    else:
        out = draft.add(f"broadcast_{both}", a, b)
    same = _stored(node.args[0].spec.dtype) == _stored(node.spec.dtype)
    return out if same else draft.add("Cast", out, dtype="float32")


@_rule("prelu", when=lambda prim, specs: specs[1].size == 1)
def _leaky_relu(draft: SymbolDraft, node: Node, prim: Any, x: Operand, slope: Operand) -> Operand:
    if isinstance(slope, np.ndarray):
        return draft.add("LeakyReLU", x, act_type="leaky", slope=slope.item())
    return draft.add(
        "broadcast_add",
        draft.add("relu", x),
        draft.add("broadcast_mul", draft.add("_minimum_scalar", x, scalar=0), slope),
    )


@_rule("where")
def _where(draft: SymbolDraft, node: Node, prim: Any, *operands: Operand) -> Operand:
    # MXNet's does not broadcast. Adding zeros does, whatever the batch.
    dtype = _stored(node.spec.dtype)
    alike = [
        draft.add("Cast", x, dtype=dtype.name) if _stored(arg.spec.dtype) != dtype else x
        for x, arg in zip(operands, node.args, strict=True)
    ]
    zeros, *others = (draft.add("zeros_like", x) for x in alike)
    for other in others:
        zeros = draft.add("broadcast_add", zeros, other)
    return draft.add("where", *[draft.add("broadcast_add", x, zeros) for x in alike])


@_rule(Cast)
def _cast(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    x = draft.add("_not_equal_scalar", x, scalar=0) if prim.dtype == dtypes.bool_ else x
    return draft.add("Cast", x, dtype=_stored(prim.dtype).name)


def _broadcast(draft: SymbolDraft, x: Operand, old: Shape, new: Shape) -> Operand:
    padded = (1,) * (len(new) - len(old)) + old
    x = x if padded == old else draft.reshape(x, padded)
    if padded == new:
        return x
    return draft.add(
        "broadcast_to", x, shape=tuple(0 if m == n else n for m, n in zip(padded, new, strict=True))
    )


_rule(Broadcast)(lambda draft, node, prim, x: _broadcast(draft, x, node.args[0].spec.shape, prim.shape))


@_rule(*_REDUCTIONS)
def _reduce(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    return draft.add(_REDUCTIONS[type(prim)], x, axis=prim.axes, keepdims=True) if prim.axes else x


@_rule(ArgExtreme)
def _position(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    found = draft.add("argmax" if prim.largest else "argmin", x, axis=prim.axis, keepdims=True)
    return draft.add("Cast", found, dtype="int32")


@_rule(Softmax, LogSoftmax, when=lambda prim, specs: len(prim.axes) == 1)
def _softmax(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    return draft.add(prim.name, x, axis=prim.axes[0])


def _cut(draft: SymbolDraft, x: Operand, shape: Shape, region: Region) -> Operand:
    ends = tuple(
        None if not 0 <= part[-1] + part.step < length else part[-1] + part.step
        for part, length in zip(region, shape, strict=True)
    )
    return draft.add(
        "slice",
        x,
        begin=tuple(part.start for part in region),
        end=ends,
        step=tuple(part.step for part in region),
    )


_rule(Slice, when=lambda prim, specs: all(prim.region))(
    lambda draft, node, prim, x: _cut(draft, x, node.args[0].spec.shape, prim.region)
)


@_rule(Split, when=lambda prim, specs: all(prim.lengths))
def _split(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> list[Operand]:
    shape = node.args[0].spec.shape
    return [_cut(draft, x, shape, region) for region in prim.regions(shape)]


@_rule(Gather, when=lambda prim, specs: len(specs) == 2 and specs[1].ndim > 0)
def _gather(draft: SymbolDraft, node: Node, prim: Any, x: Operand, index: Operand) -> Operand:
    return draft.add("take", x, index, axis=0, mode="wrap")


def _can_pad(widths: Sequence[tuple[int, int]]) -> bool:
    return len(widths) in (4, 5) and not any(map(any, widths[:2]))


def _pad(
    draft: SymbolDraft, x: Operand, widths: Sequence[tuple[int, int]], mode: str = "constant", fill: float = 0
) -> Operand:
    return draft.add(
        "Pad", x, mode=mode, pad_width=tuple(n for pair in widths for n in pair), constant_value=fill
    )


@_rule(EdgePad, when=lambda prim, specs: _can_pad(prim.widths))
def _edge_pad(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    return _pad(draft, x, prim.widths, "reflect" if prim.mirror else "edge")


@_rule(UpdateSlice, when=lambda prim, specs: all(part and part.step > 0 for part in prim.region))
def _update_slice(draft: SymbolDraft, node: Node, prim: Any, x: Operand, new: Operand) -> Operand:
    begin, end, step = (
        tuple(getattr(part, key) for part in prim.region) for key in ("start", "stop", "step")
    )
    widths = [(first, length - last) for first, last, length in zip(begin, end, node.spec.shape, strict=True)]
    if isinstance(x, np.ndarray) and (x == x.flat[0]).all() and max(step) == 1 and _can_pad(widths):
        return _pad(draft, new, widths, fill=float(x.flat[0]))
    return draft.add(
        "_slice_assign", x, new, begin=begin, end=tuple(map(min, end, node.spec.shape)), step=step
    )


def _placement(window: Window) -> dict[str, Shape]:
    return {
        "kernel": window.size,
        "stride": window.stride,
        "pad": tuple(before for before, _ in window.padding),
    }


def _is_even(window: Window) -> bool:
    return all(before == after for before, after in window.padding)


def _padded(draft: SymbolDraft, x: Operand, window: Window, fill: float = 0) -> tuple[Operand, Window]:
    """MXNet's windows have the same padding at both ends, so any other is added first."""
    if _is_even(window):
        return x, window
    bare = dataclasses.replace(window, padding=((0, 0),) * window.rank)
    return _pad(draft, x, ((0, 0), (0, 0), *window.padding), fill=fill), bare


def _slides(window: Window, x: Spec) -> bool:
    return x.ndim == window.rank + 2 <= 5 and (window.rank > 1 or _is_even(window))


def _is_per_channel(parameter: Spec, ndim: int, channels: int) -> bool:
    return (1,) * (ndim - parameter.ndim) + parameter.shape == (1, channels) + (1,) * (ndim - 2)


def _is_known_product(prim: Any, specs: Sequence[Spec]) -> bool:
    prim = prim.product if isinstance(prim, WithBias) else prim
    if isinstance(prim, ConvTranspose):
        return prim.window.rank < 3 and _is_even(prim.window)
    return isinstance(prim, MatMul) or (isinstance(prim, Conv) and _slides(prim.window, specs[0]))


@_rule(MatMul, Conv, ConvTranspose, WithBias, when=_is_known_product)
def _product(draft: SymbolDraft, node: Node, prim: Any, x: Operand, y: Operand, *bias: Operand) -> Operand:
    prim, out = prim.product if isinstance(prim, WithBias) else prim, node.spec
    left, right = node.args[0].spec, node.args[1].spec
    if isinstance(prim, MatMul):
        if not isinstance(y, np.ndarray) or y.ndim != 2 or prim.transpose_a:
            pairs = (x, left.shape), (y, right.shape)
            a, b = (_broadcast(draft, value, shape, out.shape[:-2] + shape[-2:]) for value, shape in pairs)
            result = draft.add(
                "_linalg_gemm2", a, b, transpose_a=prim.transpose_a, transpose_b=prim.transpose_b
            )
            return draft.add("broadcast_add", result, *bias) if bias else result
        op, channels, y = "FullyConnected", out.shape[-1], y if prim.transpose_b else y.T
        attrs: dict[str, Any] = {"num_hidden": channels, "flatten": False}
        inside = bool(bias) and node.args[2].spec.shape[-1:] == (node.args[2].spec.size,) == (channels,)
    else:
        (x, window), op, channels = _padded(draft, x, prim.window), "Convolution", out.shape[1]
        attrs = {
            **_placement(window),
            "dilate": window.dilation,
            "num_filter": channels,
            "num_group": prim.groups,
        }
        if isinstance(prim, ConvTranspose):
            axes = zip(prim.spatial, window.padding, window.size, window.dilation, window.stride, strict=True)
            extra = tuple(
                (n + sum(pair) - (size - 1) * dilation - 1) % stride
                for n, pair, size, dilation, stride in axes
            )
            op, attrs["adj"] = "Deconvolution", extra
        inside = bool(bias) and _is_per_channel(node.args[2].spec, out.ndim, channels)
    result = draft.add(
        op, x, y, *([draft.reshape(bias[0], (channels,))] if inside else []), **attrs, no_bias=not inside
    )
    return draft.add("broadcast_add", result, *bias) if bias and not inside else result


@_rule(
    MaxPool,
    SumPool,
    when=lambda prim, specs: _slides(prim.window, specs[0]) and max(prim.window.dilation) == 1,
)
def _pool(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    window, largest = prim.window, isinstance(prim, MaxPool)
    axes = zip(node.args[0].spec.shape[2:], window.size, window.stride, window.padding, strict=True)
    rounded_up = tuple(
        math.ceil((n + 2 * before - size) / stride) + 1 for n, size, stride, (before, _) in axes
    )
    if largest and not _is_even(window) and rounded_up == node.spec.shape[2:]:
        return draft.add("Pooling", x, pool_type="max", pooling_convention="full", **_placement(window))
    x, window = _padded(draft, x, window, float(np.finfo(np.float32).min) / 2 if largest else 0)
    return draft.add("Pooling", x, pool_type="max" if largest else "sum", **_placement(window))


def _is_batch_norm(prim: Any, specs: Sequence[Spec]) -> bool:
    x, *parameters = specs
    fits = [x.ndim > 1 and _is_per_channel(parameter, x.ndim, x.shape[1]) for parameter in parameters]
    return all(fits[:2]) and (all(fits[2:]) or parameters[2].size == parameters[3].size == 1)


@_rule(Standardize, when=_is_batch_norm)
def _batch_norm(draft: SymbolDraft, node: Node, prim: Any, x: Operand, *parameters: Operand) -> Operand:
    shape = node.spec.shape[1:2]
    mean, variance, weight, bias = (
        np.broadcast_to(value.ravel(), shape)
        if isinstance(value, np.ndarray)
        else draft.reshape(value, shape)
        for value in parameters
    )
    return draft.add("BatchNorm", x, weight, bias, mean, variance, eps=prim.eps, fix_gamma=False)


@_rule(
    Normalize,
    when=lambda prim, specs: prim.axes == (specs[0].ndim - 1,) and specs[1].shape == specs[0].shape[-1:],
)
def _layer_norm(
    draft: SymbolDraft, node: Node, prim: Any, x: Operand, weight: Operand, bias: Operand
) -> list[Operand]:
    mean = draft.add("mean", x, axis=-1, keepdims=True)
    variance = draft.add(
        "mean", draft.add("square", draft.add("broadcast_sub", x, mean)), axis=-1, keepdims=True
    )
    return [draft.add("LayerNorm", x, weight, bias, eps=prim.eps), mean, variance]


def _has_operator(prim: WholeCall, specs: Sequence[Spec]) -> bool:
    (x,) = specs
    match prim.function.__name__, prim.arguments:
        case "average_pool", (window, _):
            return x.ndim == window.rank + 2 <= 5 and _is_even(window) and max(window.dilation) == 1
        case "resize", (size, "nearest", _):
            return x.ndim == 4 and size == tuple(n * (size[0] // x.shape[2]) for n in x.shape[2:])
        case "resize", (_, method, _):
            return x.ndim == 4 and method == "linear"
    return x.ndim == 4 and prim.function.__name__ == "local_response_norm"


@_rule(WholeCall, when=_has_operator)
def _whole(draft: SymbolDraft, node: Node, prim: Any, x: Operand) -> Operand:
    match prim.function.__name__, prim.arguments:
        case "average_pool", (window, count_padding):
            return draft.add(
                "Pooling", x, pool_type="avg", count_include_pad=bool(count_padding), **_placement(window)
            )
        case "resize", (size, "nearest", _):
            return draft.add(
                "UpSampling",
                x,
                scale=size[0] // node.args[0].spec.shape[2],
                sample_type="nearest",
                num_args=1,
            )
        case "resize", (size, _, corners):
            return draft.add(
                "_contrib_BilinearResize2D", x, height=size[0], width=size[1], align_corners=bool(corners)
            )
    size, offset, scale, exponent = prim.arguments
    return draft.add("LRN", x, nsize=size, alpha=scale * size, beta=exponent, knorm=offset)

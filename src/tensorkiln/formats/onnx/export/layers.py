"""Products, convolutions, pooling and normalisation as ONNX nodes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.values import Shape, Spec
from ....graph.ir import Node
from ....prims.bilinear import WithBias
from ....prims.boxes import Suppress
from ....prims.conv import Conv, ConvTranspose
from ....prims.matmul import MatMul
from ....prims.norm import Normalize, Standardize
from ....prims.softmax import LogSoftmax, Softmax
from ....prims.window import MaxPool, SumPool, Window
from ...whole_calls import WholeCall
from .draft import FAR, Draft, Ref, lengths
from .table import rule

_SINGLE = (dtypes.float32, dtypes.float16)


def _swapped(ndim: int, first: int, second: int) -> list[int]:
    return [second if axis == first else first if axis == second else axis for axis in range(ndim)]


def _placement(window: Window) -> dict[str, Any]:
    pads = tuple(before for before, _ in window.padding) + tuple(after for _, after in window.padding)
    dilations = {"dilations": window.dilation} if max(window.dilation) > 1 else {}
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads, **dilations}


def _is_per_channel(parameter: Shape, ndim: int, channels: int) -> bool:
    return ndim > 1 and (1,) * (ndim - len(parameter)) + parameter == (1, channels) + (1,) * (ndim - 2)


@rule(MatMul, Conv, ConvTranspose)
@rule(WithBias, when=lambda prim, specs, opset: isinstance(prim.product, MatMul | Conv | ConvTranspose))
def _product(draft: Draft, node: Node, x: Ref, y: Ref, bias: Ref | None = None) -> Ref:
    prim: Any = node.op.product if isinstance(node.op, WithBias) else node.op
    left, right, out = node.args[0].spec, node.args[1].spec, node.spec
    if isinstance(prim, MatMul):
        if bias is not None and left.ndim == right.ndim == 2 and out.dtype in dtypes.FLOATS:
            return draft.add("Gemm", x, y, bias, transA=int(prim.transpose_a), transB=int(prim.transpose_b))
        x = draft.transpose(x, _swapped(left.ndim, left.ndim - 2, left.ndim - 1)) if prim.transpose_a else x
        y = (
            draft.transpose(y, _swapped(right.ndim, right.ndim - 2, right.ndim - 1))
            if prim.transpose_b
            else y
        )
        result = draft.add("MatMul", x, y)
    else:
        attributes = {"group": prim.groups, **_placement(prim.window)}
        if isinstance(prim, ConvTranspose):
            window = prim.window
            axes = zip(prim.spatial, window.padding, window.size, window.dilation, window.stride, strict=True)
            attributes["output_padding"] = tuple(
                (n + sum(pair) - (size - 1) * dilation - 1) % stride
                for n, pair, size, dilation, stride in axes
            )
        if bias is not None and _is_per_channel(node.args[2].spec.shape, out.ndim, out.shape[1]):
            return draft.add(type(prim).__name__, x, y, draft.reshape(bias, out.shape[1:2]), **attributes)
        result = draft.add(type(prim).__name__, x, y, **attributes)
    return result if bias is None else draft.add("Add", result, bias)


def _can_pool(window: Window, x: Spec, opset: int) -> bool:
    narrow = all(max(pair) < size for pair, size in zip(window.padding, window.size, strict=True))
    return narrow and x.dtype in _SINGLE and window.rank <= 3 and (opset >= 19 or max(window.dilation) == 1)


def _pool(draft: Draft, node: Node, x: Ref, kind: str, window: Window, **attributes: Any) -> Ref:
    if node.spec.ndim == window.rank + 2:
        return draft.add(kind, x, **_placement(window), **attributes)
    planes = draft.reshape(x, (-1, 1, *node.args[0].spec.shape[-window.rank :]))
    return draft.reshape(draft.add(kind, planes, **_placement(window), **attributes), node.spec.shape)


def _can_max_pool(prim: MaxPool, specs: Sequence[Spec], opset: int) -> bool:
    takes_bytes = opset >= 12 and specs[0].dtype in (dtypes.int8, dtypes.uint8)
    return _can_pool(prim.window, Spec(specs[0].shape, dtypes.float32) if takes_bytes else specs[0], 19)


@rule(MaxPool, when=_can_max_pool)
def _max_pool(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return _pool(draft, node, x, "MaxPool", prim.window)


@rule(SumPool, when=lambda prim, specs, opset: _can_pool(prim.window, specs[0], opset))
def _sum_pool(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    means = _pool(draft, node, x, "AveragePool", prim.window, count_include_pad=1)
    return draft.add("Mul", means, np.array(math.prod(prim.window.size), node.spec.dtype))


@rule(Softmax, LogSoftmax, when=lambda prim, specs, opset: len(prim.axes) == 1)
def _softmax(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    kind, last = type(prim).__name__, node.spec.ndim - 1
    if draft.opset >= 13:
        return draft.add(kind, x, axis=prim.axes[0])
    order = _swapped(last + 1, prim.axes[0], last)
    return draft.transpose(draft.add(kind, draft.transpose(x, order), axis=last), order)


def _is_batch_norm(prim: Any, specs: Sequence[Spec], opset: int) -> bool:
    x, *parameters = specs
    statistics = x.ndim > 1 and all(_is_per_channel(p.shape, x.ndim, x.shape[1]) for p in parameters[:2])
    affine = statistics and all(
        not p.ndim or _is_per_channel(p.shape, x.ndim, x.shape[1]) for p in parameters[2:]
    )
    return affine and x.dtype == dtypes.float32


@rule(Standardize, when=_is_batch_norm)
def _batch_norm(draft: Draft, node: Node, x: Ref, *parameters: Ref) -> Ref:
    prim: Any = node.op
    shape = node.spec.shape[1:2]
    mean, variance, weight, bias = (
        draft.reshape(value, shape) if arg.spec.ndim else draft.add("Expand", value, lengths(shape))
        for value, arg in zip(parameters, node.args[1:], strict=True)
    )
    return draft.add("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(prim.eps))


@rule(Normalize)
def _normalize(draft: Draft, node: Node, x: Ref, weight: Ref, bias: Ref) -> tuple[Ref, ...]:
    prim: Any = node.op
    spec, affine = node.args[0].spec, node.args[1].spec
    wide = draft.cast(x, spec.dtype, affine.dtype)
    mean = draft.along("ReduceMean", wide, prim.axes)
    centred = draft.add("Sub", wide, mean)
    variance = draft.along("ReduceMean", draft.add("Pow", centred, np.array(2, affine.dtype)), prim.axes)
    first = spec.ndim - len(prim.axes)
    if (
        draft.opset >= 17
        and prim.axes == tuple(range(first, spec.ndim))
        and affine.shape == spec.shape[first:]
    ):
        out = draft.add("LayerNormalization", wide, weight, bias, axis=first, epsilon=float(prim.eps))
    else:
        deviation = draft.add("Sqrt", draft.add("Add", variance, np.array(prim.eps, affine.dtype)))
        out = draft.add("Add", draft.add("Mul", draft.add("Div", centred, deviation), weight), bias)
    return draft.cast(out, affine.dtype, spec.dtype), mean, variance


@rule(Suppress, when=lambda prim, specs, opset: 0 <= prim.threshold <= 1)
def _suppress(draft: Draft, node: Node, boxes: Ref) -> Ref:
    prim: Any = node.op
    count = node.spec.shape[-1]
    grid = math.prod(node.spec.shape[:-1]), 1, count
    boxes = draft.reshape(draft.cast(boxes, node.args[0].spec.dtype, dtypes.float32), (-1, count, 4))
    ranks = draft.cast(draft.add("Neg", draft.count_to(count)), dtypes.int64, dtypes.float32)
    limits = lengths([min(prim.limit, count)]), np.array([prim.threshold], dtypes.float32)
    kept = draft.add("NonMaxSuppression", boxes, draft.add("Expand", ranks, lengths(grid)), *limits)
    ones = draft.add("Expand", np.array(True), draft.add("Gather", draft.add("Shape", kept), lengths([0])))
    return draft.reshape(
        draft.add("ScatterND", draft.add("Expand", np.array(False), lengths(grid)), kept, ones),
        node.spec.shape,
    )


def _rounds_up_plainly(window: Window, x: Spec, opset: int) -> bool:
    """Whether no window can start in the padding, which only recent opsets and runtimes leave out."""
    axes = zip(window.size, window.stride, window.padding, x.shape[-window.rank :], strict=True)
    inside = all(stride + pair[1] <= size <= n + sum(pair) for size, stride, pair, n in axes)
    return inside and _can_pool(window, x, opset)


def _has_operator(prim: WholeCall, specs: Sequence[Spec], opset: int) -> bool:
    (x,) = specs
    match prim.function.__name__, prim.arguments:
        case "sliced", _:
            return True
        case "constant_pad", _:
            return x.dtype == dtypes.float32 and x.ndim > 0 and x.size > 0
        case "resize", (_, method, _):
            ranks = {"nearest": (3, 4, 5), "linear": (4, 5), "cubic": (4,)}
            return x.dtype == dtypes.float32 and x.ndim in ranks.get(method, ())
        case "average_pool", (window, _):
            whole_image = window.size == x.shape[-window.rank :] and not any(map(any, window.padding))
            return _can_pool(window, x, opset) and not whole_image
        case "max_pool_rounding_up", (window,):
            return _rounds_up_plainly(window, x, 19)
        case "average_pool_rounding_up", (window, count_padding):
            # Runtimes disagree on whether the overhang counts along with the padding.
            return _rounds_up_plainly(window, x, opset) and not (
                count_padding and any(map(any, window.padding))
            )
    return x.dtype == dtypes.float32 and x.ndim == 4


@rule(WholeCall, when=_has_operator)
def _whole(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    match prim.function.__name__, prim.arguments:
        case "constant_pad", (widths, fill):
            return draft.pad(x, widths, np.array(fill, dtypes.float32))
        case "sliced", (bounds,):
            entries = [
                (start or 0, FAR if stop is None else min(stop, FAR), axis, step or 1)
                for axis, (start, stop, step) in enumerate(bounds)
                if (start, stop, step) != (None, None, None)
            ]
            return draft.add("Slice", x, *map(lengths, zip(*entries, strict=True)))
        case "resize", (_, method, align_corners):
            mapping = (
                "asymmetric" if method == "nearest" else "align_corners" if align_corners else "half_pixel"
            )
            unused = np.zeros(0, dtypes.float32) if draft.opset < 13 else None
            modes = {"mode": method, "coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
            return draft.add("Resize", x, unused, unused, lengths(node.spec.shape), **modes)
        case "average_pool", (window, count_padding):
            return _pool(draft, node, x, "AveragePool", window, count_include_pad=int(count_padding))
        case name, (window, *_) if name.endswith("rounding_up"):
            return _pool(
                draft, node, x, "MaxPool" if name.startswith("max") else "AveragePool", window, ceil_mode=1
            )
    size, offset, scale, exponent = prim.arguments
    return draft.add("LRN", x, size=size, alpha=float(scale * size), beta=float(exponent), bias=float(offset))

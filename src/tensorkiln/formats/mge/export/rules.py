"""Operators for primitives. A composite without a rule is exported by its decomposition."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.shapes import broadcast_shapes, reduced_shape, replace_axis
from ....core.values import Spec, Value, concrete, spec_of
from ....ops import arithmetic, rearrange
from ....ops.color import ConvertColor
from ....ops.distributions import Normal
from ....ops.dropout import Dropout
from ....ops.padding import EdgePad
from ....ops.random import Uniform
from ....prims import elementwise as ew
from ....prims.bilinear import WithBias
from ....prims.broadcast import Broadcast, Sum, broadcast_to
from ....prims.conv import Conv, ConvTranspose
from ....prims.effects import AssertEqual
from ....prims.gather import CheckRange, Gather, Iota, Scatter, gather, positions
from ....prims.linalg import Inverse, Svd
from ....prims.matmul import MatMul
from ....prims.norm import Normalize, Standardize
from ....prims.pointwise import Cast, cast, widen
from ....prims.ranking import TopK
from ....prims.reduce import ArgExtreme, ArgSort, CumSum, Max, Mean, Min, Prod
from ....prims.shape import Arrange, Permute, Reshape, StopGradient, move_axis, reshape
from ....prims.slicing import Concat, Region, Slice, Split, UpdateSlice, pad
from ....prims.softmax import Softmax
from ....prims.weighted import WeightedGather
from ....prims.window import Fold, MaxPool, Unfold, Window
from ..extern import ExternCall
from ..operators.arithmetic import MODES
from ..program import StoredType, Var
from ..schema import ENUMS, EXTERN
from .exporter import Exported, Exporter, rule, stored_type
from .formulas import converted

_BOOL = StoredType("Bool")

# The modes that are read as a single primitive are written from it.
_MODE_OF: dict[Any, str] = {
    formula: mode for mode, (_, formula) in MODES.items() if hasattr(formula, "plans")
}
_MODE_OF[ew.div] = "TRUE_DIV"
_COMPARISONS = {ew.less: "LT", ew.less_equal: "LEQ", ew.equal: "EQ", ew.not_equal: "NEQ"}
_FOR_INTEGERS = ["ABS", "NEGATE", "RELU", "ADD", "SUB", "MUL", "FLOOR_DIV", "MOD", "MAX", "MIN", "SHL", "SHR"]
_LOGIC = ("AND", "OR", "XOR", "NOT")


@rule(*_MODE_OF)
def _elementwise(e: Exporter, prim: Any, *args: Value) -> Var | Value | None:
    mode, dtype = _MODE_OF[prim], args[0].dtype
    if (mode in _LOGIC) != (dtype == dtypes.bool_):
        return None
    if dtype in dtypes.INTEGERS and mode not in _FOR_INTEGERS:
        return ew.maximum(ew.minimum(args[0], 1), -(dtype.kind == "i")) if prim is ew.sign else None
    return e.emit("Elemwise", *args, mode=mode)


@rule(*_COMPARISONS)
def _compare(e: Exporter, prim: Any, x: Value, y: Value) -> Var:
    operands = [cast(side, dtypes.int32) if side.dtype == dtypes.bool_ else side for side in (x, y)]
    return e.emit("ElemwiseMultiType", *operands, mode=_COMPARISONS[prim], stored=_BOOL)


@rule(ew.where)
def _where(e: Exporter, prim: Any, mask: Value, x: Value, y: Value) -> Var | Value:
    if x.dtype == dtypes.bool_:
        return ew.bitwise_or(ew.bitwise_and(mask, x), ew.bitwise_and(ew.bitwise_not(mask), y))
    # Unlike a product with the mask, this keeps a NaN on the other side out.
    sides = (mask, x), (ew.bitwise_not(mask), y)
    parts = [e.emit("Elemwise", cast(chosen, x.dtype), side, mode="SWITCH_GT0") for chosen, side in sides]
    return e.emit("Elemwise", *parts, mode="ADD")


@rule(ew.atan)
def _atan(e: Exporter, prim: Any, x: Value) -> Value:
    return ew.atan2(x, 1)


@rule(ew.trunc)
def _trunc(e: Exporter, prim: Any, x: Value) -> Value:
    return ew.mul(ew.sign(x), ew.floor(ew.absolute(x)))


@rule(ew.round_half_even)
def _round_half_even(e: Exporter, prim: Any, x: Value) -> Value:
    tie = ew.equal(ew.sub(x, ew.floor(x)), 0.5)
    return ew.where(tie, ew.mul(ew.round_half_away(ew.mul(x, 0.5)), 2), ew.round_half_away(x))


@rule(ew.mod)
def _mod(e: Exporter, prim: Any, x: Value, y: Value) -> Value:
    rest = ew.fmod(x, y)
    opposite = ew.bitwise_and(ew.not_equal(rest, 0), ew.bitwise_xor(ew.less(rest, 0), ew.less(y, 0)))
    return ew.where(opposite, ew.add(rest, y), rest)


@rule(Cast)
def _cast(e: Exporter, prim: Cast, x: Value) -> Var:
    stored = stored_type(prim.dtype)
    return e.var(x) if stored == stored_type(x.dtype) else e.emit("TypeCvt", x, stored=stored)


@rule(Arrange, StopGradient, CheckRange)
def _unchanged(e: Exporter, prim: Any, x: Value) -> Var:
    return e.var(x)


@rule(Reshape)
def _reshape(e: Exporter, prim: Reshape, x: Value) -> Var:
    return e.emit("Reshape", x, prim.shape)


@rule(Broadcast)
def _broadcast(e: Exporter, prim: Broadcast, x: Value) -> Var:
    source = reshape(x, (1,) * (len(prim.shape) - x.ndim) + x.shape) if x.ndim else x
    return e.emit("Broadcast", source, prim.shape)


@rule(Permute)
def _permute(e: Exporter, prim: Permute, x: Value) -> Var:
    return e.emit("Dimshuffle", x, pattern=prim.order or (0,), ndim=x.ndim or 1)


@rule(Concat)
def _concat(e: Exporter, prim: Concat, *parts: Value) -> Var:
    return e.emit("Concat", *parts, axis=prim.axis)


@rule(Split)
def _split(e: Exporter, prim: Split, x: Value) -> tuple[Var, ...]:
    return e.emit_all("Split", x, *[[length] for length in prim.lengths], axis=prim.axis)


def _region_inputs(
    region: Region, x: Value, every_axis: bool = False
) -> tuple[tuple[Any, ...], list[list[int]]]:
    items, bounds = [], []
    for axis, part in enumerate(region):
        if every_axis or part != range(x.shape[axis]):
            # Ranges of one position are equal whatever their steps, so a shared primitive may hold any.
            part = part if len(part) > 1 else range(part.start, part.start + 1) if part else range(0)
            # A run down to the first element has no end that could be written.
            given = part.start, part.stop if part.stop >= 0 else None, None if part.step == 1 else part.step
            items.append((axis, *[bound is not None for bound in given], False))
            bounds += [[bound] for bound in given if bound is not None]
    return tuple(items), bounds


@rule(Slice)
def _slice(e: Exporter, prim: Slice, x: Value) -> Var:
    items, bounds = _region_inputs(prim.region, x)
    return e.emit("Subtensor", x, *bounds, items=items) if items else e.var(x)


@rule(UpdateSlice)
def _update_slice(e: Exporter, prim: UpdateSlice, x: Value, new: Value) -> Var:
    # An axis that is covered at this size may not be at another.
    items, bounds = _region_inputs(prim.region, x, every_axis=True)
    return e.emit("SetSubtensor", x, new, *bounds, items=items) if items else e.var(new)


@rule(EdgePad)
def _edge_pad(e: Exporter, prim: EdgePad, x: Value) -> Var:
    for axis in sorted(e.loosely_padded.intersection(range(x.ndim))):
        (before, after), last = prim.widths[axis], x.shape[axis] - 1
        places = ew.sub(Iota(before + last + 1 + after, dtypes.int32)(), before)
        if prim.mirror:
            places = ew.sub(last, ew.absolute(ew.sub(last, ew.absolute(places))))
        places = ew.minimum(ew.maximum(places, 0), last)
        shape = replace_axis(x.shape, axis, places.size)
        picked = e.emit("IndexingMultiAxisVec", x, places, items=((axis, False, False, False, True),))
        x = e.value(picked, Spec(shape, x.dtype))
    widths = {
        f"{side}_offset_dim{axis}": 0 if axis in e.loosely_padded else width
        for axis, pair in enumerate(prim.widths)
        for side, width in zip(("front", "back"), pair, strict=True)
    }
    return e.emit("Padding", x, padding_mode="REFLECT" if prim.mirror else "REPLICATE", **widths)


def _vector_index(indices: Sequence[Value]) -> tuple[tuple[Any, ...], list[Value]]:
    """The items and inputs that pick the same elements, listed along one axis."""
    shape = broadcast_shapes("index", *[index.shape for index in indices])
    flat = [reshape(broadcast_to(cast(index, dtypes.int32), shape), (math.prod(shape),)) for index in indices]
    return tuple((axis, False, False, False, True) for axis in range(len(indices))), flat


@rule(Gather)
def _gather(e: Exporter, prim: Gather, x: Value, *indices: Value) -> Var:
    items, flat = _vector_index(indices)
    picked = e.emit("IndexingMultiAxisVec", x, *flat, items=items)
    if max(index.ndim for index in indices) == 1:
        return picked
    return e.emit("Reshape", picked, prim.infer(spec_of(x), *map(spec_of, indices)).shape)


@rule(Scatter)
def _scatter(e: Exporter, prim: Scatter, x: Value, new: Value, *indices: Value) -> Var:
    items, flat = _vector_index(indices)
    rows = reshape(new, flat[0].shape + x.shape[len(indices) :])
    return e.emit(f"Indexing{'Incr' if prim.accumulate else 'Set'}MultiAxisVec", x, rows, *flat, items=items)


@rule(WeightedGather)
def _weighted_gather(e: Exporter, prim: WeightedGather, source: Value, weight: Value, index: Value) -> Value:
    rows = gather(source, positions((source.shape[0], 1, 1), 0), ew.maximum(index, 0))
    weight, index = (reshape(table, (*table.shape, 1)) for table in (weight, index))
    terms = ew.where(ew.less(index, 0), 0, ew.mul(rows, weight))
    return rearrange.squeeze(Sum((1,))(terms), (1,))


@rule(Iota)
def _iota(e: Exporter, prim: Iota) -> Var:
    steps = e.emit("Linspace", [0], [prim.length], [prim.length], endpoint=False)
    return converted(steps, dtypes.float32, stored_type(prim.dtype).carrier)


_REDUCTIONS = {Sum: "SUM", Mean: "MEAN", Max: "MAX", Min: "MIN", Prod: "PRODUCT"}


@rule(*_REDUCTIONS)
def _reduce(e: Exporter, prim: Any, x: Value) -> Var | Value:
    if x.dtype == dtypes.bool_:
        return cast(prim(cast(x, dtypes.int32)), x.dtype)
    if not prim.axes:
        return x
    halves = {"data_type": "FLOAT_O16xC32"} if x.dtype == dtypes.float16 else {}
    if len(prim.axes) == 1:
        return e.emit("Reduce", x, axis=prim.axes[0], mode=_REDUCTIONS[type(prim)], **halves)
    return e.emit("Reduce", x, reduced_shape(x.shape, prim.axes), mode=_REDUCTIONS[type(prim)], **halves)


@rule(CumSum)
def _cumulative_sum(e: Exporter, prim: CumSum, x: Value) -> Var:
    return e.emit("Cumsum", x, axis=prim.axis, exclusive=False, reverse=prim.reverse)


@rule(ArgExtreme)
def _position_of_extreme(e: Exporter, prim: ArgExtreme, x: Value) -> Var:
    return e.emit("Argmax" if prim.largest else "Argmin", x, axis=prim.axis)


def as_rows(x: Value) -> Value:
    return x if x.ndim == 2 else Reshape((math.prod(x.shape[:-1]), x.shape[-1]))(x)


@rule(TopK)
def _top(e: Exporter, prim: TopK, x: Value) -> Var:
    count = -prim.count if prim.largest else prim.count
    order = e.emit_all("TopK", as_rows(x), [count], mode="VALUE_IDX_SORTED")[1]
    return order if x.ndim == 2 else e.emit("Reshape", order, (*x.shape[:-1], prim.count))


@rule(ArgSort)
def _sort(e: Exporter, prim: ArgSort, x: Value) -> Value:
    last = move_axis(ew.neg(x) if prim.descending else x, prim.axis, x.ndim - 1)
    order = e.emit("Reshape", e.emit_all("Argsort", as_rows(last))[1], last.shape)
    return move_axis(e.value(order, prim.infer(spec_of(last))), x.ndim - 1, prim.axis)


@rule(MatMul)
def _product(e: Exporter, prim: MatMul, a: Value, b: Value) -> Var:
    flags = {"transposeA": prim.transpose_a, "transposeB": prim.transpose_b}
    if a.ndim == b.ndim == 2:
        return e.emit("MatrixMul", a, b, **flags)
    shape = prim.infer(spec_of(a), spec_of(b)).shape
    if b.ndim == 2 and not prim.transpose_a:
        return e.emit("Reshape", e.emit("MatrixMul", as_rows(a), b, **flags), shape)
    a, b = (broadcast_to(x, shape[:-2] + x.shape[-2:]) for x in (a, b))
    if len(shape) == 3:
        return e.emit("BatchedMatrixMul", a, b, **flags)
    merged = [e.emit("Reshape", x, (math.prod(shape[:-2]), *x.shape[-2:])) for x in (a, b)]
    return e.emit("Reshape", e.emit("BatchedMatrixMul", *merged, **flags), shape)


@rule(Inverse)
def _inverse(e: Exporter, prim: Inverse, x: Value) -> Var:
    return e.emit("MatrixInverse", x)


@rule(Svd)
def _decompose(e: Exporter, prim: Svd, x: Value) -> tuple[Var, ...]:
    return e.emit_all("SVD", x, full_matrices=prim.full)


def geometry(window: Window, *fields: str) -> dict[str, int] | None:
    """Stride, padding and the other `fields` as params, or None if those cannot express `window`."""
    if window.rank not in (2, 3) or any(before != after for before, after in window.padding):
        return None
    if "dilate" not in fields and max(window.dilation) > 1:
        return None
    padding = [before for before, _ in window.padding]
    lengths = {"stride": window.stride, "pad": padding, "dilate": window.dilation, "window": window.size}
    axes = "dhw"[-window.rank :]
    return {
        f"{name}_{a}": n
        for name in ("stride", "pad", *fields)
        for a, n in zip(axes, lengths[name], strict=True)
    }


def grouped(e: Exporter, weight: Value, groups: int, always: bool = False) -> tuple[Var, dict[str, str]]:
    """The weight as files have it, and the param that says how."""
    if groups == 1 and not always:
        return e.var(weight), {}
    return e.emit("Reshape", weight, (groups, weight.shape[0] // groups, *weight.shape[1:])), {
        "sparse": "GROUP"
    }


def _with_unit_axis(window: Window) -> Window:
    return Window((*window.size, 1), (*window.stride, 1), (*window.dilation, 1), (*window.padding, (0, 0)))


def _unpadded(window: Window) -> Window:
    return Window(window.size, window.stride, window.dilation, ((0, 0),) * window.rank)


@rule(Conv)
def _convolve(e: Exporter, prim: Conv, x: Value, weight: Value) -> Var | Value | None:
    window, groups = prim.window, prim.groups
    if window.rank == 1:
        planes = [rearrange.expand_dims(operand, (3,)) for operand in (x, weight)]
        return rearrange.squeeze(Conv(_with_unit_axis(window), groups)(*planes), (3,))
    if (params := geometry(window, "dilate")) is None:
        return Conv(_unpadded(window), groups)(pad(x, window.padding), weight) if window.rank <= 3 else None
    filters, sparse = grouped(e, weight, groups)
    return e.emit("Convolution" if window.rank == 2 else "Convolution3D", x, filters, **params, **sparse)


@rule(WithBias)
def _with_bias(e: Exporter, prim: WithBias, x: Value, weight: Value, bias: Value) -> Var | None:
    conv = prim.product
    if not isinstance(conv, Conv) or x.ndim != 4 or bias.shape != (1, weight.shape[0], 1, 1):
        return None
    if (params := geometry(conv.window, "dilate")) is None:
        return None
    filters, sparse = grouped(e, weight, conv.groups)
    return e.emit("ConvBiasForward", x, filters, bias, **params, **sparse)


@rule(ConvTranspose)
def _convolve_transposed(e: Exporter, prim: ConvTranspose, x: Value, weight: Value) -> Var | Value | None:
    window = prim.window
    if window.rank == 1:
        planes = [rearrange.expand_dims(operand, (3,)) for operand in (x, weight)]
        wider = ConvTranspose(_with_unit_axis(window), prim.groups, (*prim.spatial, 1))
        return rearrange.squeeze(wider(*planes), (3,))
    if (params := geometry(window, "dilate")) is None:
        return None
    filters, sparse = grouped(e, weight, prim.groups)
    axes = zip(x.shape[2:], window.size, window.stride, window.dilation, window.padding, strict=True)
    least = tuple((n - 1) * step + (size - 1) * gap + 1 - sum(pair) for n, size, step, gap, pair in axes)
    like = [] if least == prim.spatial else [e.emit("Alloc", prim.infer(spec_of(x), spec_of(weight)).shape)]
    kind = "ConvolutionBackwardData" if window.rank == 2 else "Convolution3DBackwardData"
    return e.emit(kind, filters, x, *like, **params, **sparse)


def pooled(e: Exporter, x: Value, window: Window, mode: str) -> Var | None:
    params = geometry(window, "window")
    if params is None or x.ndim != 4 or window.rank != 2:
        return None
    return e.emit("Pooling", x, mode=mode, **params)


@rule(MaxPool)
def _max_pool(e: Exporter, prim: MaxPool, x: Value) -> Var | Value | None:
    window = prim.window
    if any(before != after for before, after in window.padding):
        return MaxPool(_unpadded(window))(pad(x, window.padding, dtypes.lowest(x.dtype)))
    if window.rank == 1:
        return rearrange.squeeze(MaxPool(_with_unit_axis(window))(reshape(x, (*x.shape, 1))), (x.ndim,))
    return pooled(e, x, window, "MAX")


@rule(Unfold)
def _unfold(e: Exporter, prim: Unfold, x: Value) -> Var | Value | None:
    window = prim.window
    if window.rank > 2:
        return None
    params = geometry(window if window.rank == 2 else _with_unit_axis(window), "window", "dilate")
    if params is None:
        return Unfold(_unpadded(window))(pad(x, window.padding))
    if x.ndim == 4 and window.rank == 2:
        return e.emit("Images2Neibs", x, **params)
    planes = reshape(x, (math.prod(x.shape[: -window.rank]), 1, *(*x.shape[-window.rank :], 1)[:2]))
    return e.emit("Reshape", e.emit("Images2Neibs", planes, **params), prim.infer(spec_of(x)).shape)


@rule(Fold)
def _fold(e: Exporter, prim: Fold, x: Value) -> Var | None:
    params = geometry(prim.window, "window", "dilate")
    if params is None or x.ndim != 6 or prim.window.rank != 2:
        return None
    return e.emit("SlidingWindowTranspose", x, out_h=prim.spatial[0], out_w=prim.spatial[1], **params)


@rule(Standardize)
def _standardize(e: Exporter, prim: Standardize, x: Value, *parameters: Value) -> Var | None:
    if x.ndim != 4 or any(parameter.shape not in ((1, x.shape[1], 1, 1), ()) for parameter in parameters):
        return None
    mean, variance, weight, bias = (broadcast_to(each, (1, x.shape[1], 1, 1)) for each in parameters)
    settings = {"param_dim": "DIM_1C11", "fwd_mode": "INFERENCE", "epsilon": prim.eps}
    return e.emit_all("BatchNorm", x, weight, bias, mean, variance, **settings)[-1]


def _is_all(value: Value, number: float) -> bool:
    if not isinstance(value, Exported):
        return isinstance(value, np.ndarray) and not value.ndim and value == number
    var = value.var
    numbers = (var.owner.inputs[0] if var.owner.kind == "Broadcast" else var).constant
    return numbers is not None and not value.ndim and bool((numbers == number).all())


@rule(Normalize)
def _normalize(e: Exporter, prim: Normalize, x: Value, weight: Value, bias: Value) -> list[Any] | None:
    trailing = x.shape[x.ndim - len(prim.axes) :]
    affine = not (_is_all(weight, 1) and _is_all(bias, 0))
    if prim.axes != tuple(range(x.ndim - len(trailing), x.ndim)) or not 0 < len(trailing) < x.ndim:
        return None
    if affine and (weight.shape != trailing or weight.dtype != x.dtype):
        return None
    sizes = {"normalized_dim": len(trailing), "normalized_size": math.prod(trailing)}
    out = e.emit("LayerNorm", x, *[weight, bias] * affine, affine=affine, eps=prim.eps, **sizes)
    # The statistics reach the file only if something uses them.
    mean = Mean(prim.axes)(widen(x))
    return [out, mean, Mean(prim.axes)(arithmetic.square(ew.sub(widen(x), mean)))]


@rule(Softmax)
def _softmax(e: Exporter, prim: Softmax, x: Value) -> Var | None:
    return e.emit("Softmax", x, axis=prim.axes[0]) if len(prim.axes) == 1 else None


@rule(ConvertColor)
def _convert_color(e: Exporter, prim: ConvertColor, x: Value) -> Var | None:
    known = {name.upper(): name for name in ENUMS["colour_conversion"]}
    return e.emit("CvtColor", x, mode=known[prim.mode]) if prim.mode in known else None


@rule(AssertEqual)
def _assert_equal(e: Exporter, prim: AssertEqual, expected: Value, actual: Value) -> Var:
    left, right = (cast(reshape(side, expected.shape), dtypes.float32) for side in (expected, actual))
    scale = ew.maximum(ew.minimum(ew.absolute(left), ew.absolute(right)), 1)
    errors = ew.where(ew.equal(left, right), 0, ew.div(ew.absolute(ew.sub(left, right)), scale))
    largest = e.emit("Reduce", errors, [1], mode="MAX")
    e.checks.append(
        e.emit("AssertEqual", expected, actual, largest, maxerr=prim.tolerance, verbose=prim.verbose)
    )
    return e.checks[-1]


@rule(ExternCall)
def _call_extern(e: Exporter, prim: ExternCall, *args: Value) -> tuple[Var, ...]:
    results = tuple(spec._replace(shape=spec.shape or (1,)) for spec in prim.results)
    return e.emit_all(EXTERN, *args, blobs=ExternCall(prim.loader, prim.data, results).blobs())


@rule(Uniform, Normal)
def _draw(e: Exporter, prim: Uniform | Normal, *keys: Value) -> Var:
    seed = int(concrete(keys[0])) << 32 | int(concrete(keys[1]))
    return e.emit("UniformRNG" if isinstance(prim, Uniform) else "GaussianRNG", prim.shape, seed=seed)


@rule(Dropout)
def _dropout(e: Exporter, prim: Dropout, x: Value, rate: Value, *key: Value) -> Var:
    seed = int(concrete(key[0])) << 32 | int(concrete(key[1]))
    return e.emit("Dropout", x, drop_prob=float(concrete(rate)), seed=seed)

"""Elementwise primitives and reductions as ONNX nodes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.values import Spec
from ....graph.ir import Node
from ....prims.broadcast import Sum
from ....prims.pointwise import Cast
from ....prims.ranking import TopK
from ....prims.reduce import ArgExtreme, ArgSort, CumSum, Max, Mean, Min, Prod
from .draft import Draft, Ref, lengths
from .movement import cut
from .table import rule

_SAME = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "pow": "Pow", "neg": "Neg", "abs": "Abs",
    "sign": "Sign", "floor": "Floor", "ceil": "Ceil", "rint": "Round", "equal": "Equal", "sqrt": "Sqrt",
    "exp": "Exp", "log": "Log", "erf": "Erf", "sin": "Sin", "cos": "Cos", "tan": "Tan", "asin": "Asin",
    "acos": "Acos", "atan": "Atan", "sinh": "Sinh", "cosh": "Cosh", "tanh": "Tanh", "asinh": "Asinh",
    "acosh": "Acosh", "atanh": "Atanh",
}  # fmt: skip
_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "softplus": "Softplus"}
_REDUCTIONS = {Sum: "ReduceSum", Mean: "ReduceMean", Prod: "ReduceProd", Max: "ReduceMax", Min: "ReduceMin"}


def _label(node: Node) -> str:
    prim: Any = node.op
    return str(prim.name)


def _number(node: Node, number: float) -> Ref:
    return np.array(number, node.args[-1].spec.dtype)


def _on_floats(prim: Any, specs: Sequence[Spec], opset: int) -> bool:
    return specs[0].dtype in dtypes.FLOATS


@rule(*_SAME)
def _same(draft: Draft, node: Node, *args: Ref) -> Ref:
    return draft.add(_SAME[_label(node)], *args)


@rule(*_ACTIVATIONS, when=_on_floats)
def _activation(draft: Draft, node: Node, x: Ref) -> Ref:
    return draft.add(_ACTIVATIONS[_label(node)], x)


@rule("relu6", when=_on_floats)
def _relu6(draft: Draft, node: Node, x: Ref) -> Ref:
    return draft.add("Clip", x, _number(node, 0), _number(node, 6))


@rule(
    "clip",
    when=lambda prim, specs, opset: _on_floats(prim, specs, opset) and not specs[1].ndim + specs[2].ndim,
)
def _clip(draft: Draft, node: Node, *args: Ref) -> Ref:
    return draft.add("Clip", *args)


@rule("hard_sigmoid")
def _hard_sigmoid(draft: Draft, node: Node, x: Ref) -> Ref:
    return draft.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@rule(
    "prelu", when=lambda prim, specs, opset: np.broadcast_shapes(*[s.shape for s in specs]) == specs[0].shape
)
def _prelu(draft: Draft, node: Node, x: Ref, slope: Ref) -> Ref:
    if isinstance(slope, np.ndarray) and not slope.ndim:
        return draft.add("LeakyRelu", x, alpha=float(slope))
    return draft.add("PRelu", x, slope)


@rule("gelu")
def _gelu(draft: Draft, node: Node, x: Ref) -> Ref:
    if draft.opset >= 20:
        return draft.add("Gelu", x)
    # The spelling that runtimes recognise.
    gate = draft.add(
        "Add", draft.add("Erf", draft.add("Div", x, _number(node, math.sqrt(2)))), _number(node, 1)
    )
    return draft.add("Mul", draft.add("Mul", x, gate), _number(node, 0.5))


def _on_masks(node: Node) -> bool:
    return bool(node.args[-1].spec.dtype == dtypes.bool_)


@rule("and", "or", "xor", "not")
def _logic(draft: Draft, node: Node, *args: Ref) -> Ref:
    return draft.add(("" if _on_masks(node) else "Bitwise") + _label(node).title(), *args)


@rule("maximum", "minimum")
def _extreme(draft: Draft, node: Node, a: Ref, b: Ref) -> Ref:
    on_numbers, on_masks = ("Max", "Or") if _label(node) == "maximum" else ("Min", "And")
    return draft.add(on_masks if _on_masks(node) else on_numbers, a, b)


@rule("not_equal")
def _not_equal(draft: Draft, node: Node, a: Ref, b: Ref) -> Ref:
    return draft.add("Not", draft.add("Equal", a, b))


@rule("less", "less_equal")
def _less(draft: Draft, node: Node, a: Ref, b: Ref) -> Ref:
    if _on_masks(node):
        return draft.add("And" if _label(node) == "less" else "Or", draft.add("Not", a), b)
    if _label(node) == "less":
        return draft.add("Less", a, b)
    if draft.opset < 12:
        return draft.add("Or", draft.add("Less", a, b), draft.add("Equal", a, b))
    return draft.add("LessOrEqual", a, b)


@rule("where")
def _where(draft: Draft, node: Node, condition: Ref, x: Ref, y: Ref) -> Ref:
    # ONNX Runtime has no kernel for narrow integers or masks.
    dtype = node.spec.dtype
    wide = dtypes.int32 if dtype not in dtypes.FLOATS and dtype.itemsize < 4 else dtype
    return draft.cast(
        draft.add("Where", condition, draft.cast(x, dtype, wide), draft.cast(y, dtype, wide)), wide, dtype
    )


@rule("trunc")
def _trunc(draft: Draft, node: Node, x: Ref) -> Ref:
    return draft.add("Mul", draft.add("Floor", draft.add("Abs", x)), draft.add("Sign", x))


@rule("round")
def _round_half_away(draft: Draft, node: Node, x: Ref) -> Ref:
    # Adding a half first would round up the number just below it.
    size = draft.add("Abs", x)
    whole = draft.add("Floor", size)
    down = draft.add("Less", draft.add("Sub", size, whole), _number(node, 0.5))
    rounded = draft.add("Where", down, whole, draft.add("Ceil", size))
    return draft.add("Mul", rounded, draft.add("Sign", x))


@rule("fmod")
def _fmod(draft: Draft, node: Node, a: Ref, b: Ref) -> Ref:
    return draft.add("Mod", a, b, fmod=1)


@rule("mod")
def _mod(draft: Draft, node: Node, a: Ref, b: Ref) -> Ref:
    if node.spec.dtype not in dtypes.FLOATS:
        return draft.add("Mod", a, b)
    rest = _fmod(draft, node, a, b)
    opposed = draft.add("Less", draft.add("Mul", rest, draft.add("Sign", b)), _number(node, 0))
    return draft.add("Where", opposed, draft.add("Add", rest, b), rest)


@rule("floor_div")
def _floor_div(draft: Draft, node: Node, a: Ref, b: Ref) -> Ref:
    quotient = draft.add("Div", draft.add("Sub", a, _mod(draft, node, a, b)), b)
    return draft.add("Round", quotient) if node.spec.dtype in dtypes.FLOATS else quotient


@rule("shift_left", "shift_right", when=lambda prim, specs, opset: specs[0].dtype.itemsize <= 4)
def _shift(draft: Draft, node: Node, x: Ref, places: Ref) -> Ref:
    # Until recent opsets, BitShift took only unsigned numbers. In int64 there is room for 2 ** 32.
    dtype, wide = node.spec.dtype, dtypes.int64
    x, places, width = (
        draft.cast(x, dtype, wide),
        draft.cast(places, dtype, wide),
        lengths(8 * dtype.itemsize),
    )
    usual = draft.add("And", draft.add("Less", lengths(-1), places), draft.add("Less", places, width))
    exponent = draft.cast(draft.add("Where", usual, places, width), wide, dtypes.float64)
    factor = draft.cast(draft.add("Pow", np.array(2.0), exponent), dtypes.float64, wide)
    if _label(node) == "shift_left":
        return draft.cast(draft.add("Mul", x, factor), wide, dtype)
    return draft.cast(draft.add("Div", draft.add("Sub", x, draft.add("Mod", x, factor)), factor), wide, dtype)


def _near_zero(draft: Draft, node: Node, x: Ref, plain: Ref, series: Sequence[float]) -> Ref:
    """`plain`, or near zero, where that would lose digits, a power series that begins with x."""
    total = draft.add("Mul", x, _number(node, series[-1]))
    for coefficient in reversed(series[:-1]):
        total = draft.add("Mul", x, draft.add("Add", total, _number(node, coefficient)))
    limit = 1e-4 if node.spec.dtype == dtypes.float64 else 0.03
    return draft.add("Where", draft.add("Less", draft.add("Abs", x), _number(node, limit)), total, plain)


@rule("expm1")
def _expm1(draft: Draft, node: Node, x: Ref) -> Ref:
    return _near_zero(
        draft, node, x, draft.add("Sub", draft.add("Exp", x), _number(node, 1)), (1, 1 / 2, 1 / 6, 1 / 24)
    )


@rule("log1p")
def _log1p(draft: Draft, node: Node, x: Ref) -> Ref:
    return _near_zero(
        draft, node, x, draft.add("Log", draft.add("Add", x, _number(node, 1))), (1, -1 / 2, 1 / 3, -1 / 4)
    )


@rule("atan2")
def _atan2(draft: Draft, node: Node, y: Ref, x: Ref) -> Ref:
    zero = _number(node, 0)
    angle = draft.add("Where", draft.add("Equal", y, zero), zero, draft.add("Atan", draft.add("Div", y, x)))
    turn = draft.add("Where", draft.add("Less", y, zero), _number(node, -math.pi), _number(node, math.pi))
    return draft.add("Where", draft.add("Less", x, zero), draft.add("Add", angle, turn), angle)


@rule(Cast)
def _cast(draft: Draft, node: Node, x: Ref) -> Ref:
    if isinstance(x, np.ndarray):
        with np.errstate(all="ignore"):
            return Cast(node.spec.dtype).reference(x)
    return draft.cast(x, node.args[0].spec.dtype, node.spec.dtype)


def _in_wide_type(draft: Draft, node: Node, x: Ref, compute: Callable[[Ref], Ref]) -> Ref:
    """ONNX reduces neither masks nor narrow integers."""
    dtype = node.spec.dtype
    wide = dtypes.int32 if dtype not in dtypes.FLOATS and dtype.itemsize < 4 else dtype
    return draft.cast(compute(draft.cast(x, dtype, wide)), wide, dtype)


@rule(*_REDUCTIONS)
def _reduce(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    if isinstance(prim, Mean) and node.args[0].spec.ndim > 2 and prim.axes == tuple(range(2, node.spec.ndim)):
        return draft.add("GlobalAveragePool", x)
    return _in_wide_type(draft, node, x, lambda wide: draft.along(_REDUCTIONS[type(prim)], wide, prim.axes))


@rule(CumSum)
def _running_sum(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return _in_wide_type(
        draft, node, x, lambda wide: draft.add("CumSum", wide, lengths(prim.axis), reverse=int(prim.reverse))
    )


def _as_positions(draft: Draft, found: Ref) -> Ref:
    return draft.cast(found, dtypes.int64, dtypes.int32)


@rule(ArgExtreme)
def _position(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    return _as_positions(draft, draft.add("ArgMax" if prim.largest else "ArgMin", x, axis=prim.axis))


@rule(ArgSort)
def _order(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    count = lengths([node.spec.shape[prim.axis]])
    return _as_positions(
        draft, draft.several(2, "TopK", x, count, axis=prim.axis, largest=int(prim.descending))[1]
    )


@rule(TopK)
def _top(draft: Draft, node: Node, x: Ref) -> Ref:
    prim: Any = node.op
    if not prim.largest:
        return _as_positions(draft, draft.several(2, "TopK", x, lengths([prim.count]), largest=0)[1])
    # Among equals ONNX prefers the first, and the primitive the last.
    shape = node.args[0].spec.shape
    flipped = cut(draft, x, shape, (*map(range, shape[:-1]), range(shape[-1])[::-1]))
    found = draft.several(2, "TopK", flipped, lengths([prim.count]))[1]
    return _as_positions(draft, draft.add("Sub", lengths(shape[-1] - 1), found))

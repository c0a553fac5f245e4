"""Elementwise operators, reductions, sorting and linear algebra."""

from collections.abc import Callable

import numpy as np

from ....core import dtypes
from ....core.errors import ShapeError
from ....core.shapes import check_axis
from ....core.values import Value
from ....ops import arithmetic, indexing, products
from ....prims import activations as act
from ....prims import elementwise as ew
from ....prims.broadcast import Sum
from ....prims.gather import gather
from ....prims.linalg import Svd, inverse
from ....prims.matmul import MatMul
from ....prims.pointwise import cast, widen
from ....prims.ranking import TopK
from ....prims.reduce import ArgExtreme, CumSum, Max, Mean, Min, Prod
from ....prims.shape import reshape
from ....prims.slicing import pad, slice_axis
from ..program import Operator
from ..schema import DTYPE_PARAM
from .table import integer, integers, operator, with_rank

Formula = Callable[..., Value]
# A kind that is in no file.
UNMERGED_PRODUCT = "UnmergedMatrixMul"


def _as_number(predicate: Formula) -> Formula:
    return lambda *args: cast(predicate(*args), args[0].dtype)


def _divide(x: Value, y: Value) -> Value:
    return ew.div(x, y) if x.dtype in dtypes.FLOATS else ew.floor_div(ew.sub(x, ew.fmod(x, y)), y)


def _fast_tanh(x: Value) -> Value:
    square = ew.mul(x, x)
    return ew.div(ew.mul(x, ew.add(square, 27)), ew.add(ew.mul(square, 9), 27))


_PREDICATES: dict[str, tuple[int, Formula]] = {
    "LT": (2, ew.less),
    "LEQ": (2, ew.less_equal),
    "EQ": (2, ew.equal),
    "NEQ": (2, ew.not_equal),
    "ISNAN": (1, lambda x: ew.not_equal(x, x)),
    "ISINF": (1, arithmetic.is_infinite),
}
_SAME_NAME = (
    "sin cos tan asin acos sinh cosh tanh asinh acosh atanh exp expm1 log log1p sqrt erf sign floor ceil"
)
_UNARY: dict[str, Formula] = {
    **{name.upper(): getattr(ew, name) for name in _SAME_NAME.split()},
    "ABS": ew.absolute,
    "NEGATE": ew.neg,
    "ROUND": ew.round_half_away,
    "NOT": ew.bitwise_not,
    "SQUARE": arithmetic.square,
    "RELU": act.relu,
    "RELU6": act.relu6,
    "SIGMOID": act.sigmoid,
    "SILU": act.silu,
    "GELU": act.gelu,
    "H_SWISH": act.hard_swish,
    "HSIGMOID": act.hard_sigmoid,
    "SOFTPLUS": act.softplus,
    "LOGSIGMOID": act.log_sigmoid,
    "ERFC": lambda x: ew.sub(1, ew.erf(x)),
    "FAST_TANH": _fast_tanh,
}  # fmt: skip
_BINARY: dict[str, Formula] = {
    "ADD": ew.add,
    "SUB": ew.sub,
    "MUL": ew.mul,
    "TRUE_DIV": _divide,
    "FLOOR_DIV": ew.floor_div,
    "MOD": ew.fmod,
    "POW": ew.power,
    "MAX": ew.maximum,
    "MIN": ew.minimum,
    "ATAN2": ew.atan2,
    "AND": ew.bitwise_and,
    "OR": ew.bitwise_or,
    "XOR": ew.bitwise_xor,
    "SHL": ew.shift_left,
    "SHR": ew.shift_right,
    "PRELU": act.prelu,
    "LOG_SUM_EXP": arithmetic.logaddexp,
    "SWITCH_GT0": lambda x, y: ew.where(ew.less(0, x), y, 0),
    "ABS_GRAD": lambda x, g: ew.where(ew.less(0, x), g, ew.neg(g)),
    "SIGMOID_GRAD": lambda y, g: ew.mul(ew.mul(y, ew.sub(1, y)), g),
    "TANH_GRAD": lambda y, g: ew.mul(ew.sub(1, ew.mul(y, y)), g),
    "FUSE_ADD_RELU": lambda x, y: act.relu(ew.add(x, y)),
    "FUSE_ADD_SIGMOID": lambda x, y: act.sigmoid(ew.add(x, y)),
    "FUSE_ADD_TANH": lambda x, y: ew.tanh(ew.add(x, y)),
    "FUSE_ADD_H_SWISH": lambda x, y: act.hard_swish(ew.add(x, y)),
}
# Per mode of Elemwise: the number of inputs, and the formula.
MODES: dict[str, tuple[int, Formula]] = {
    **{mode: (1, formula) for mode, formula in _UNARY.items()},
    **{mode: (2, formula) for mode, formula in _BINARY.items()},
    **{mode: (count, _as_number(formula)) for mode, (count, formula) in _PREDICATES.items()},
    "CLIP": (3, arithmetic.clip),
    "COND_LEQ_MOV": (3, lambda a, b, c: ew.where(ew.less_equal(a, b), c, 0)),
    "COND_LT_MOV": (3, lambda a, b, c: ew.where(ew.less(a, b), c, 0)),
    "FUSE_MUL_ADD3": (3, lambda a, b, c: ew.add(ew.mul(a, b), c)),
    "FUSE_MUL_ADD4": (4, lambda a, b, c, d: ew.add(ew.mul(a, b), ew.mul(c, d))),
}
_TO_FLOAT = {
    "FUSE_MUL_ADD3_INT16xF32xF32xF32": "FUSE_MUL_ADD3",
    "FUSE_MUL_ADD3_UINT8xF32xF32xF32": "FUSE_MUL_ADD3",
    "MUL_INT16xF32xF32": "MUL",
}


def apply_mode(mode: str, args: tuple[Value, ...], table: dict[str, tuple[int, Formula]] = MODES) -> Value:
    count, formula = table[mode]
    if len(args) != count:
        raise ShapeError(f"mode {mode} takes {count} inputs, not {len(args)}")
    if any(arg.shape != (1,) for arg in args):
        # The compiler knows scalars by their having no axes.
        args = tuple(
            arg.reshape(()) if isinstance(arg, np.ndarray) and arg.shape == (1,) else arg for arg in args
        )
    if mode == "POW" and isinstance(exponent := args[1], np.ndarray) and not exponent.ndim:
        return arithmetic.constant_power(args[0], float(exponent))
    return formula(*args)


@operator("Elemwise", "Elemwise", (1, 4), mode=MODES)
def _elementwise(op: Operator, *args: Value) -> Value:
    if op["mode"] in ("FLOOR", "CEIL", "ROUND") and args[0].dtype in dtypes.INTEGERS:
        return args[0]
    return apply_mode(op["mode"], args)


@operator("ElemwiseMultiType", "ElemwiseMultiType", (1, 4), mode={*_PREDICATES, *_TO_FLOAT})
def _elementwise_typed(op: Operator, *args: Value) -> Value:
    if op["mode"] in _TO_FLOAT:
        return apply_mode(_TO_FLOAT[op["mode"]], tuple(cast(arg, dtypes.float32) for arg in args))
    return apply_mode(op["mode"], args, _PREDICATES)


@operator("TypeCvt", DTYPE_PARAM)
def _convert(op: Operator, x: Value) -> Value:
    return cast(x, op.dtype.carrier if op.dtype else dtypes.float32)


@operator("PowC", "PowC")
def _power(op: Operator, x: Value) -> Value:
    return arithmetic.constant_power(x, op["exp"])


@operator("MaskedFill", "Fill", 2)
def _masked_fill(op: Operator, x: Value, mask: Value) -> Value:
    return ew.where(reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim)), op["value"], x)


_REDUCERS = {"SUM": Sum, "SUM_SQR": Sum, "PRODUCT": Prod, "MIN": Min, "MAX": Max, "MEAN": Mean}


@operator(
    "Reduce", "Reduce", (1, 2), data_type=("DEFAULT", "FLOAT_IO16xC32", "FLOAT_O32xC32", "FLOAT_O16xC32")
)
def _reduce(op: Operator, x: Value, target: Value | None = None) -> Value:
    dtype = {"FLOAT_O32xC32": dtypes.float32, "FLOAT_O16xC32": dtypes.float16}.get(op["data_type"], x.dtype)
    if target is None:
        axes: tuple[int, ...] = (check_axis("Reduce", op["axis"], x.shape),)
    else:
        shape = integers(target)
        aligned = (1,) * (x.ndim - len(shape)) + shape
        if len(aligned) != x.ndim or any(n not in (1, m) for n, m in zip(aligned, x.shape, strict=True)):
            raise ShapeError(f"shape {x.shape} cannot be reduced to {shape}")
        axes = tuple(axis for axis, length in enumerate(aligned) if length != x.shape[axis])
    if dtype != x.dtype:
        x = widen(x)
    if op["mode"] == "SUM_SQR":
        x = ew.mul(x, x)
    if op["mode"] == "MEAN" and x.dtype not in dtypes.FLOATS:
        x = cast(x, dtypes.float32)
    out = cast(_REDUCERS[op["mode"]](axes)(x) if axes else x, dtype)
    return out if target is None else reshape(out, shape)


@operator("Argmax Argmin", "Axis")
def _position_of_extreme(op: Operator, x: Value) -> Value:
    return cast(ArgExtreme(check_axis(op.kind, op["axis"], x.shape), op.kind == "Argmax")(x), dtypes.int32)


@operator("Cumsum", "Cumsum")
def _cumulative_sum(op: Operator, x: Value) -> Value:
    axis, reverse = check_axis("Cumsum", op["axis"], x.shape), op["reverse"]
    if op["exclusive"]:
        widths = [(0, 1) if reverse else (1, 0)] + [(0, 0)] * (x.ndim - axis - 1)
        x = slice_axis(pad(x, widths), axis, range(reverse, x.shape[axis] + reverse))
    return CumSum(axis, reverse)(x)


def _ranked(x: Value, count: int, largest: bool) -> tuple[Value, Value]:
    order = TopK(min(count, with_rank(x, 2).shape[1]), largest)(x)
    return gather(x, *indexing.along_axis(order, 1)), order


@operator("Argsort", "Argsort", outputs=2)
def _sort(op: Operator, x: Value) -> tuple[Value, Value]:
    return _ranked(x, x.shape[-1], op["order"] == "DESCENDING")


@operator("TopK", "TopK", 2, outputs=lambda op: 1 if op["mode"] == "KTH_ONLY" else 2)
def _top(op: Operator, x: Value, k: Value) -> Value | tuple[Value, Value]:
    count = integer(k)
    values, order = _ranked(x, abs(count), count < 0)
    return indexing.take(values, (slice(None), -1)) if op["mode"] == "KTH_ONLY" else (values, order)


@operator("MatrixMul BatchedMatrixMul", "MatrixMul", 2, format=("DEFAULT",))
def _product(op: Operator, a: Value, b: Value, rank: int = 0) -> Value:
    rank = rank or (2 if op.kind == "MatrixMul" else 3)
    if a.dtype == b.dtype == dtypes.int8:
        a, b = cast(a, dtypes.int32), cast(b, dtypes.int32)
    return MatMul(op["transposeA"], op["transposeB"])(with_rank(a, rank), with_rank(b, rank))


@operator(UNMERGED_PRODUCT, "MatrixMul", 4)
def _unmerged_product(op: Operator, a: Value, b: Value, whole_a: Value, whole_b: Value) -> Value:
    """A BatchedMatrixMul that is also given what its inputs were reshaped from.

    Files merge leading axes, which would copy the heads of an attention layer and hide it from the compiler.
    """
    matrices = [value.shape[-2:] for value in (a, b, whole_a, whole_b)]
    if a.ndim != 3 or matrices[:2] != matrices[2:] or whole_a.shape[:-2] != whole_b.shape[:-2]:
        return _product(op, a, b)
    out = _product(op, whole_a, whole_b, whole_a.ndim)
    return reshape(out, (a.shape[0], *out.shape[-2:]))


@operator("Dot", "Empty", 2)
def _dot(op: Operator, a: Value, b: Value) -> Value:
    if with_rank(a, 1).shape != with_rank(b, 1).shape:
        return Sum((0,))(ew.mul(a, b))
    return reshape(products.matmul(a, b), (1,))


@operator("MatrixInverse", "Empty")
def _inverse(op: Operator, x: Value) -> Value:
    return inverse(x)


@operator("SVD", "SVD", outputs=3)
def _decompose(op: Operator, x: Value) -> tuple[Value, ...]:
    return Svd(op["full_matrices"] and op["compute_uv"])(x)

"""Elementwise operators, reductions, linear algebra and random numbers."""

from collections.abc import Callable
from typing import Any

from tensorkiln.core.dtypes import float32, int32
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.shapes import check_axis
from tensorkiln.ops.encoded import map_real
from tensorkiln.prims.reduce import CumSum

from .... import functional as F
from .... import random
from ....functional.elemwise import _elwise
from ....functional.inplace import _inplace_add_
from ....functional.utils import _assert_equal
from ....tensor import Tensor, wrap
from ..._imperative_rt import ops
from ...tensor.arguments import as_int, as_ints
from ...tensor.dtype import encoding_in
from ...tensor.modes import MODES
from .table import RULES, require, rule

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "SUM": F.sum,
    "SUM_SQR": lambda x, axis, keepdims: F.sum(F.square(x), axis, keepdims),
    "PRODUCT": F.prod,
    "MIN": F.min,
    "MAX": F.max,
    "MEAN": F.mean,
}
# The modes of `ElemwiseMultiType` that are an `Elemwise` mode and a conversion.
_MIXED_MODES = {
    **{name: name for name in ("EQ", "NEQ", "LT", "LEQ", "ISINF", "ISNAN")},
    "FUSE_MUL_ADD3_INT16x32x32x32": "FUSE_MUL_ADD3",
    "FUSE_MUL_ADD3_INT16xF32xF32xF32": "FUSE_MUL_ADD3",
    "FUSE_MUL_ADD3_UINT8xF32xF32xF32": "FUSE_MUL_ADD3",
    "MUL_INT16xF32xF32": "MUL",
}

RULES.update(
    {
        ops.Elemwise: lambda op, *args: _elwise(*args, mode=op.mode),
        ops.TypeCvt: lambda op, x: x.astype(op.dtype),
        ops.Identity: lambda op, x: F.copy(x),
        ops.Copy: lambda op, x: F.copy(x, op.comp_node),
        ops.InplaceAdd: lambda op, dest, delta, alpha, beta: _inplace_add_(dest, delta, alpha, beta),
        ops.AssertEqual: lambda op, x, y: _assert_equal(x, y, maxerr=op.maxerr, verbose=op.verbose),
        ops.Argmax: lambda op, x: F.argmax(x, op.axis, keepdims=True),
        ops.Argmin: lambda op, x: F.argmin(x, op.axis, keepdims=True),
        ops.Argsort: lambda op, x: F.sort(x, descending=op.order == "DESCENDING"),
        ops.Softmax: lambda op, x: F.softmax(x, op.axis),
        ops.Dot: lambda op, x, y: F.dot(x, y),
        ops.MatrixInverse: lambda op, x: F.matinv(x),
        ops.SVD: lambda op, x: F.svd(x, op.full_matrices, op.compute_uv),
    }
)


@rule(ops.ElemwiseMultiType)
def _mixed(op: ops.ElemwiseMultiType, *args: Tensor) -> Tensor:
    name = op.mode.name
    if name.startswith("Q") and (output := encoding_in(op.dtype)) is not None:
        return wrap(map_real(name[1:], MODES[name[1:]].function, [arg.value for arg in args], output))
    require(op, mode=tuple(_MIXED_MODES))
    result = _elwise(*args, mode=_MIXED_MODES[op.mode.name])
    return result if op.dtype is None else result.astype(op.dtype)


@rule(ops.MaskedFill)
def _masked_fill(op: ops.MaskedFill, x: Tensor, mask: Tensor) -> Tensor:
    result = F.copy(x)
    result[mask] = op.value
    return result


@rule(ops.CheckNonFinite)
def _check_non_finite(op: ops.CheckNonFinite, *tensors: Tensor) -> list[Tensor]:
    scaled = [x * op.scale for x in tensors]
    counts = [(F.isnan(x) | F.isinf(x)).sum() for x in scaled]
    return [*scaled, (F.stack(counts).sum() > 0).astype(int32)]


@rule(ops.Reduce)
def _reduce(op: ops.Reduce, x: Tensor, target: Tensor | None = None) -> Tensor:
    require(op, data_type=("DEFAULT", "FLOAT_IO16xC32", "FLOAT_O16xC32", "FLOAT_O32xC32"))
    if op.data_type != "DEFAULT":
        x = x.astype(float32)
    reduce = _REDUCTIONS[op.mode.name]
    if target is not None:
        shape = as_ints(target)
        aligned = (1,) * (x.ndim - len(shape)) + shape
        if len(aligned) != x.ndim or any(
            n not in (1, have) for n, have in zip(aligned, x.shape, strict=True)
        ):
            raise ShapeError(f"Reduce: shape {x.shape} cannot be reduced to {shape}")
        result = reduce(x, [axis for axis, n in enumerate(aligned) if n == 1], True).reshape(shape)
    else:
        result = reduce(x, None, False) if op.axis == ops.EVERY_AXIS else reduce(x, op.axis, op.keepdim)
    return result.astype("float16") if "O16" in op.data_type.name else result


@rule(ops.TopK)
def _top_k(op: ops.TopK, x: Tensor, k: Tensor) -> Any:
    only_one = op.mode == "KTH_ONLY"
    found = F.topk(x, as_int(k), descending=False, kth_only=only_one)
    return found[0] if only_one else found


@rule(ops.Cumsum)
def _cumsum(op: ops.Cumsum, x: Tensor) -> Tensor:
    axis = check_axis("Cumsum", op.axis, x.shape)
    if op.exclusive and x.size:
        x = F.roll(x, -1 if op.reverse else 1, axis)
        x[(slice(None),) * axis + (-1 if op.reverse else 0,)] = 0
    return wrap(CumSum(axis, bool(op.reverse))(x.value))


@rule(ops.MatrixMul, ops.BatchedMatrixMul)
def _matmul(op: ops.MatrixMul, a: Tensor, b: Tensor) -> Tensor:
    require(op, format=("DEFAULT",))
    return F.matmul(a, b, op.transposeA, op.transposeB)


def _shuffled(x: Tensor) -> tuple[Tensor, Tensor]:
    order = random.permutation(len(x))
    return x[order], order


def _dropped(x: Tensor, share: float) -> tuple[Tensor, Tensor]:
    factors = F.dropout(F.ones_like(x), share)
    return x * factors, (factors > 0).astype("uint8")


_DRAWS: dict[type[ops.OpDef], Callable[..., Any]] = {
    ops.UniformRNG: lambda op, shape: random.uniform(size=shape).astype(op.dtype),
    ops.GaussianRNG: lambda op, shape: random.normal(op.mean, op.std, shape).astype(op.dtype),
    ops.PermutationRNG: lambda op, n: random.permutation(as_int(n), dtype=op.dtype),
    ops.GammaRNG: lambda op, shape, scale: random.gamma(shape, scale),
    ops.BetaRNG: lambda op, alpha, beta: random.beta(alpha, beta),
    ops.PoissonRNG: lambda op, lam: random.poisson(lam),
    ops.ShuffleRNG: lambda op, x: _shuffled(x),
    ops.Dropout: lambda op, x: _dropped(x, op.drop_prob),
}


@rule(*_DRAWS)
def _draw(op: ops.OpDef, *args: Tensor) -> Any:
    # Handle 0 is the global generator. The `seed` parameter only repeats that generator's seed.
    require(op, handle=(0,))
    return _DRAWS[type(op)](op, *args)

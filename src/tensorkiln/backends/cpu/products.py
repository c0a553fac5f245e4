"""The lowering rule of the matrix product, and what all products share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from ...core import dtypes
from ...kernels.expression import Expression, Term
from ...prims.bilinear import Bilinear
from ...prims.matmul import MatMul
from ..buffer import Buffer
from .ahead import is_constant
from .contraction import contract
from .loops import converted, fill
from .program import Program, UnsupportedError
from .reductions import run_reductions
from .rules import lowers, result_spec
from .tail import Tail, take

Product = TypeVar("Product", bound=Bilinear)
_DOT = Expression(
    (
        Term("load", "float32"),
        Term("load", "float32"),
        Term("mul", "float32", (0, 1)),
        Term("sum", "float32", (2,)),
    ),
    (3,),
)


def lowers_product(
    kind: type[Product],
) -> Callable[[Callable[[Program, Product, Buffer, Buffer, Tail | None], Buffer]], Any]:
    """Register a rule that sees only float32 operands with elements. Halves are converted around it."""

    def register(rule: Callable[[Program, Product, Buffer, Buffer, Tail | None], Buffer]) -> Any:
        @lowers(kind, only=dtypes.HALVES | {dtypes.float32}, tail=True)
        @functools.wraps(rule)
        def general(
            program: Program, prim: Product, x: Buffer, y: Buffer, tail: Tail | None = None
        ) -> Buffer:
            spec = result_spec(prim, x, y)
            if 0 in (x.size, y.size, spec.size):
                fill(program, out := program.empty(*spec), 0)
                return out
            if x.dtype == dtypes.float16 and not program.target.converts_halves:
                raise UnsupportedError
            wide = [converted(program, operand, dtypes.float32) for operand in (x, y)]
            return converted(program, rule(program, prim, wide[0], wide[1], tail), spec.dtype)

        return general

    return register


def _as_matrices(x: Buffer, batch: tuple[int, ...], transposed: bool) -> Buffer:
    x = x.broadcast(batch + x.shape[-2:])
    return x.permuted((*range(len(batch)), x.ndim - 1, x.ndim - 2)) if transposed else x


@lowers_product(MatMul)
def _matmul(program: Program, prim: MatMul, a: Buffer, b: Buffer, tail: Tail | None) -> Buffer:
    spec = result_spec(prim, a, b)
    batch, (rows, columns) = spec.shape[:-2], spec.shape[-2:]
    a, b = _as_matrices(a, batch, prim.transpose_a), _as_matrices(b, batch, prim.transpose_b)
    if columns == 1 or (rows == 1 and b.distinct == b.size and not is_constant(b)):
        # Each element of the matrix is used once, so packing it on each call would only double the traffic.
        shape = (*batch, rows, a.shape[-1], columns)
        factors = [a.view(shape, (*a.strides, 0)), b.view(shape, (*b.strides[:-2], 0, *b.strides[-2:]))]
        (sums,) = run_reductions(program, _DOT, factors, (len(batch) + 1,))
        return sums.view(spec.shape, (*sums.strides[:-2], sums.strides[-1]))
    out = program.empty(*spec)
    contract(program, a, b, out, len(batch), take(tail, out, -1))
    return out

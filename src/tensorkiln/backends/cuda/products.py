"""Matrix products by cuBLAS, and convolution and attention by cuDNN, or else by way of cuBLAS."""

import functools
import math
from collections.abc import Sequence

from ...core import dtypes
from ...core.values import Spec
from ...prims.attention import Attention
from ...prims.conv import Conv, ConvFilterGrad, ConvTranspose
from ...prims.matmul import MatMul
from ...prims.window import Window
from ..buffer import Buffer, channels_last, dense_strides, joint_axes
from .driver import Gemm, Kind, Layout, Problem
from .groups import copied
from .kernel import Kernel
from .library import LARGEST, call_cudnn
from .movement import reshaped
from .program import Program
from .rules import lowers, result_of
from .windows import fold_into, unfold_into


def _transposed(x: Buffer) -> Buffer:
    return x.permuted([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _pitch(x: Buffer) -> int | None:
    """The step from row to row, if the last two axes are a row-major matrix to cuBLAS."""
    rows, columns = x.shape[-2:]
    pitch = x.strides[-2] if rows > 1 else columns
    return pitch if x.has_dense_axis(-1) and columns <= pitch <= LARGEST else None


def _for_blas(program: Program, x: Buffer, batch: tuple[int, ...]) -> tuple[Buffer, bool, int, int]:
    """The operand, whether it is stored transposed, its pitch, and its step from matrix to matrix."""
    if x.block in program.by_value or not (_pitch(x) or _pitch(_transposed(x))):
        x = copied(program, x, range(x.ndim))
    x = x.broadcast(batch + x.shape[-2:])
    steps = [axis.strides[0] for axis in joint_axes([x], range(len(batch)))] or [0]
    if len(steps) > 1 or steps[0] < 0:
        return _for_blas(program, copied(program, x, range(x.ndim)), batch)
    pitch = _pitch(x)
    return x, pitch is None, pitch or _pitch(_transposed(x)) or 1, steps[0]


def multiply(program: Program, a: Buffer, b: Buffer) -> Buffer:
    """The row-major product over the last two axes."""
    out = program.empty(*result_of(MatMul(), a, b))
    batch, (rows, columns), depth = out.shape[:-2], out.shape[-2:], a.shape[-1]
    count = math.prod(batch)
    if a.dtype not in dtypes.FLOATS or not out.size * depth or max(rows, columns, depth, count) > LARGEST:
        _multiply_plainly(
            program, a.broadcast((*batch, rows, depth)), b.broadcast((*batch, depth, columns)), out
        )
        return out
    if count > 1 and math.prod(b.shape[:-2]) == 1 and count * rows <= LARGEST:  # One tall product.
        a, b = reshaped(program, a, (count * rows, depth)), reshaped(program, b, (depth, columns))
        batch, rows, count = (), count * rows, 1
    # A row-major matrix is its transpose in column-major order, so cuBLAS computes b^T a^T.
    (b, turn_b, ldb, step_b), (a, turn_a, lda, step_a) = (_for_blas(program, x, batch) for x in (b, a))
    problem = Gemm(
        turn_b, turn_a, columns, rows, depth, ldb, step_b, lda, step_a, count, a.dtype, program.tf32
    )
    program.call(functools.partial(program.driver.gemm, problem), b, a, out)
    return out


def _multiply_plainly(program: Program, a: Buffer, b: Buffer, out: Buffer) -> None:
    k, dtype = Kernel(program), out.dtype
    with k.each(out.shape) as at:
        total = k.number(dtype, "0")
        with k.loop(k.size(a.shape[-1])) as step:
            term = k.load(a, [*at[:-1], step])
            k.combine("mul", dtype, term, k.load(b, [*at[:-2], step, at[-1]]))
            k.combine("add", dtype, total, term)
        k.store(out, at, total)
    k.launch()


@lowers(MatMul)
def _matmul(program: Program, prim: MatMul, a: Buffer, b: Buffer) -> Buffer:
    return multiply(
        program, _transposed(a) if prim.transpose_a else a, _transposed(b) if prim.transpose_b else b
    )


def _layouts(order: Sequence[int], *operands: Spec | Buffer) -> tuple[Layout, ...] | None:
    """Operands that are all stored in `order`, if cuDNN can count their elements."""
    if not all(0 < x.size <= LARGEST for x in operands):
        return None
    return tuple(Layout(x.shape, dense_strides(x.shape, order)) for x in operands)


def _as_rows(program: Program, x: Buffer, groups: int, rank: int) -> Buffer:
    """(batch, channels, *pixels, *taps) as (groups, batch and pixels, channels in a group and taps)."""
    pixels, taps = range(3, 3 + rank), range(3 + rank, x.ndim + 1)
    x = x.split(1, groups).permuted([1, 0, *pixels, 2, *taps])
    return reshaped(program, x, (groups, math.prod(x.shape[1 : 2 + rank]), math.prod(x.shape[2 + rank :])))


def _patches(program: Program, x: Buffer, window: Window, groups: int) -> Buffer:
    shape = (*x.shape[:2], *window.output("conv", x.shape[2:]), *window.size)
    out = program.empty(shape, x.dtype, [*channels_last(x.ndim), *range(x.ndim, len(shape))])
    return _as_rows(program, unfold_into(program, window, x, out), groups, window.rank)


def _filters(program: Program, w: Buffer, groups: int) -> Buffer:
    return reshaped(program, w, (groups, w.shape[0] // groups, math.prod(w.shape[1:])))


def _as_images(program: Program, rows: Buffer, shape: tuple[int, ...], rank: int) -> Buffer:
    """The inverse of `_as_rows`, but with channels still divided into groups."""
    groups, pixels = rows.shape[0], shape[2 : 2 + rank]
    x = reshaped(program, rows, (groups, shape[0], *pixels, shape[1] // groups, *shape[2 + rank :]))
    return x.permuted([1, 0, 2 + rank, *range(2, 2 + rank), *range(3 + rank, x.ndim)])


@lowers(Conv, ConvTranspose, ConvFilterGrad)
def _convolve(program: Program, prim: Conv | ConvTranspose | ConvFilterGrad, x: Buffer, y: Buffer) -> Buffer:
    window, groups, rank, result = prim.window, prim.groups, prim.window.rank, result_of(prim, x, y)
    order = channels_last(x.ndim)
    kind: Kind = (
        "fprop" if isinstance(prim, Conv) else "dgrad" if isinstance(prim, ConvTranspose) else "wgrad"
    )
    suits = rank in (2, 3) and x.dtype in dtypes.HALVES | {dtypes.float32}
    if suits and (layouts := _layouts(order, x, y, result)):
        problem = Problem(kind, layouts, x.dtype, program.tf32, window)
        if program.driver.prepare(problem) is not None:
            out = program.empty(*result, order)
            call_cudnn(program, problem, [(x, order), (y, order)], [out])
            return out
    if kind == "fprop":
        rows = multiply(
            program, _patches(program, x, window, groups), _transposed(_filters(program, y, groups))
        )
        return reshaped(program, _as_images(program, rows, result.shape, rank), result.shape)
    if kind == "wgrad":
        outputs = _transposed(_as_rows(program, y, groups, rank))
        return reshaped(
            program, multiply(program, outputs, _patches(program, x, window, groups)), result.shape
        )
    rows = multiply(program, _as_rows(program, x, groups, rank), _filters(program, y, groups))
    taps = _as_images(program, rows, (*result.shape[:2], *x.shape[2:], *window.size), rank)
    out = program.empty(*result, order)
    fold_into(program, window, taps, out.split(1, groups))
    return out


def _flash(prim: Attention, *args: Spec | Buffer) -> Problem | None:
    queries, keys, values, *biases = args
    alike = queries.ndim == 4 and queries.shape[:2] == keys.shape[:-2] == values.shape[:-2]
    if not alike or queries.dtype not in dtypes.HALVES or biases:
        return None
    layouts = _layouts(range(4), *args, Spec((*queries.shape[:3], values.shape[3]), queries.dtype))
    return None if layouts is None else Problem("attention", layouts, queries.dtype, False, scale=prim.scale)


@lowers(Attention, needs=_flash)
def _attention(program: Program, prim: Attention, *operands: Buffer) -> Buffer:
    problem, out = _flash(prim, *operands), program.empty(*result_of(prim, *operands))
    assert problem
    call_cudnn(program, problem, [(x, None) for x in operands], [out])
    return out

"""Lowering rules for pooling."""

import math

from ...core import dtypes
from ...core.values import Shape
from ...kernels.window import Combine
from ...prims.window import MaxPool, MaxPoolGrad, MaxPoolTangent, SumPool, SumPoolGrad, Window
from ..buffer import Buffer, channels_last
from . import planes
from .loops import arranged, converted, reshaped
from .program import Program, UnsupportedError
from .rules import lowers, result_spec
from .windows import slide

_TAKES = dtypes.HALVES | {dtypes.float32}


def _image_shape(shape: Shape, rank: int) -> Shape:
    """`shape` as (batch, channels, *spatial)."""
    leading = shape[: len(shape) - rank]
    return (math.prod(leading[:-1]), math.prod(leading[-1:]), *shape[len(leading) :])


def _pool(
    program: Program,
    combine: Combine,
    window: Window,
    shape: Shape,
    transposed: bool,
    source: Buffer,
    **others: Buffer,
) -> Buffer:
    if (
        window.rank == 0
        or source.size == 0
        or (source.dtype == dtypes.float16 and not program.target.converts_halves)
    ):
        raise UnsupportedError

    def as_image(x: Buffer) -> Buffer:
        return reshaped(program, converted(program, x, dtypes.float32), _image_shape(x.shape, window.rank))

    image, sizes, order = as_image(source), _image_shape(shape, window.rank), channels_last(window.rank + 2)
    if combine in ("sum", "max") and planes.is_preferred(program.target, window, sizes[1], image, sizes):
        out = program.empty(sizes, dtypes.float32)
        planes.pool(program, combine, window, image, out, transposed)
    else:
        out = program.empty(sizes, dtypes.float32, order)
        images = {name: arranged(program, as_image(x), order) for name, x in others.items()}
        slide(program, combine, window, image, out, transposed, operands=images)
    return converted(program, reshaped(program, out, shape), source.dtype)


@lowers(MaxPool, SumPool, only=_TAKES)
def _forward(program: Program, prim: MaxPool | SumPool, x: Buffer) -> Buffer:
    return _pool(
        program,
        "max" if isinstance(prim, MaxPool) else "sum",
        prim.window,
        result_spec(prim, x).shape,
        False,
        x,
    )


@lowers(SumPoolGrad, only=_TAKES)
def _sum_backward(program: Program, prim: SumPoolGrad, grad: Buffer) -> Buffer:
    return _pool(program, "sum", prim.window, result_spec(prim, grad).shape, True, grad)


@lowers(MaxPoolGrad, only=_TAKES)
def _max_backward(program: Program, prim: MaxPoolGrad, grad: Buffer, x: Buffer, out: Buffer) -> Buffer:
    return _pool(program, "route", prim.window, x.shape, True, grad, peaks=out, original=x)


@lowers(MaxPoolTangent, only=_TAKES)
def _max_tangent(program: Program, prim: MaxPoolTangent, tangent: Buffer, x: Buffer, out: Buffer) -> Buffer:
    return _pool(program, "pick", prim.window, out.shape, False, tangent, peaks=out, original=x)

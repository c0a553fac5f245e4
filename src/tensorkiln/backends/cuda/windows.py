"""Sliding windows: unfolding, folding, pooling and its gradients."""

import contextlib
from collections.abc import Iterator, Sequence

from ...core.values import Shape
from ...prims.window import Fold, MaxPool, MaxPoolGrad, SumPool, SumPoolGrad, Unfold, Window
from ..buffer import Buffer
from . import scalars
from .kernel import Kernel
from .program import Program
from .rules import lowers, result_of


def _under_tap(
    k: Kernel, window: Window, spatial: Shape, windows: Sequence[str], taps: Sequence[str]
) -> tuple[list[str], str]:
    """The pixel that a tap of a window reads, and the condition that it is not padding."""
    pixel = [
        k.let("index", f"{at} * {k.size(stride)} + {tap} * {k.size(dilation)} - {k.size(before)}")
        for at, tap, stride, dilation, (before, _) in zip(
            windows, taps, window.stride, window.dilation, window.padding, strict=True
        )
    ]
    inside = [f"{at} >= 0 && {at} < {k.size(length)}" for at, length in zip(pixel, spatial, strict=True)]
    return pixel, " && ".join(inside) or "true"


@contextlib.contextmanager
def _readers(
    k: Kernel, window: Window, spatial: Shape, pixel: Sequence[str]
) -> Iterator[tuple[list[str], list[str]]]:
    """Loop over the windows that read `pixel`, with the tap by which they do."""
    windows, taps = [], []
    with contextlib.ExitStack() as nest:
        for axis, count in enumerate(window.output("window", spatial)):
            taps.append(nest.enter_context(k.loop(k.size(window.size[axis]))))
            stride, shift = k.size(window.stride[axis]), f"{taps[-1]} * {k.size(window.dilation[axis])}"
            start = k.let("index", f"{pixel[axis]} + {k.size(window.padding[axis][0])} - {shift}")
            windows.append(k.let("index", f"{start} / {stride}"))
            k.line(f"if ({start} < 0 || {start} % {stride} || {windows[-1]} >= {k.size(count)}) continue;")
        yield windows, taps


def unfold_into(program: Program, window: Window, x: Buffer, out: Buffer) -> Buffer:
    lead, k = x.ndim - window.rank, Kernel(program)
    with k.each(out.shape, out.order()) as at:
        pixel, inside = _under_tap(k, window, x.shape[lead:], at[lead : x.ndim], at[x.ndim :])
        value = k.number(x.dtype, "0")
        with k.block(f"if ({inside})"):
            k.line(f"{value} = {k.load(x, at[:lead] + pixel)};")
        k.store(out, at, value)
    k.launch()
    return out


def fold_into(program: Program, window: Window, x: Buffer, out: Buffer) -> Buffer:
    lead, k = out.ndim - window.rank, Kernel(program)
    with k.each(out.shape, out.order()) as at:
        total = k.number(x.dtype, "0")
        with _readers(k, window, out.shape[lead:], at[lead:]) as (windows, taps):
            k.combine("add", x.dtype, total, k.load(x, at[:lead] + windows + taps))
        k.store(out, at, total)
    k.launch()
    return out


@lowers(Unfold)
def _unfold(program: Program, prim: Unfold, x: Buffer) -> Buffer:
    return unfold_into(program, prim.window, x, program.empty(*result_of(prim, x)))


@lowers(Fold)
def _fold(program: Program, prim: Fold, x: Buffer) -> Buffer:
    return fold_into(program, prim.window, x, program.empty(*result_of(prim, x)))


@lowers(SumPool, MaxPool)
def _pool(program: Program, prim: SumPool | MaxPool, x: Buffer) -> Buffer:
    window, reduction = prim.window, "max" if isinstance(prim, MaxPool) else "sum"
    out = program.empty(*result_of(prim, x), x.order())
    lead, k = x.ndim - window.rank, Kernel(program)
    with k.each(out.shape, out.order()) as at:
        total = k.number(x.dtype, scalars.identity(reduction, x.dtype))
        with contextlib.ExitStack() as nest:
            taps = [nest.enter_context(k.loop(k.size(length))) for length in window.size]
            pixel, inside = _under_tap(k, window, x.shape[lead:], at[lead:], taps)
            with k.block(f"if ({inside})"):
                k.combine(scalars.COMBINERS[reduction], x.dtype, total, k.load(x, at[:lead] + pixel))
        k.store(out, at, total)
    k.launch()
    return out


@lowers(SumPoolGrad)
def _sum_pool_grad(program: Program, prim: SumPoolGrad, grad: Buffer) -> Buffer:
    taps = grad.view(grad.shape + prim.window.size, grad.strides + (0,) * prim.window.rank)
    return fold_into(program, prim.window, taps, program.empty(*result_of(prim, grad), grad.order()))


@lowers(MaxPoolGrad)
def _max_pool_grad(program: Program, prim: MaxPoolGrad, grad: Buffer, x: Buffer, peaks: Buffer) -> Buffer:
    out = program.empty(x.shape, grad.dtype, x.order())
    lead, k = x.ndim - prim.window.rank, Kernel(program)
    with k.each(out.shape, out.order()) as at:
        own, total = k.load(x, at), k.number(grad.dtype, "0")
        with (
            _readers(k, prim.window, x.shape[lead:], at[lead:]) as (windows, _),
            k.block(f"if ({own} == {k.load(peaks, at[:lead] + windows)})"),
        ):
            k.combine("add", grad.dtype, total, k.load(grad, at[:lead] + windows))
        k.store(out, at, total)
    k.launch()
    return out

"""Batch and layer norm by cuDNN. Where it has no plan, their definitions become generated kernels."""

import math
from typing import Literal, NamedTuple

import numpy as np

from ...core import dtypes
from ...core.values import Shape, Spec
from ...prims.norm import Normalize, NormalizeGrad
from ..buffer import Buffer, channels_last
from .driver import Layout, Problem
from .kernel import Kernel
from .library import LARGEST, call_cudnn
from .movement import reshaped
from .program import Program
from .rules import lowers


class _Form(NamedTuple):
    """A norm as cuDNN sees it: on images of (batch, channels, pixels, 1) that are stored channels-last."""

    kind: Literal["batchnorm", "layernorm"]
    image: Shape
    # The order of the operand's own axes that stores it so.
    order: tuple[int, ...]

    def layouts(self) -> tuple[Layout, Layout, Layout]:
        """Those of the data, of a parameter and of a statistic."""
        batch, channels, pixels, _ = self.image
        data = Layout(self.image, (pixels * channels, 1, channels, channels))
        parameter = Layout((1, channels, 1, 1), (channels, 1, channels, channels), True)
        statistic = parameter if self.kind == "batchnorm" else Layout((batch, 1, 1, 1), (1, 1, 1, 1), True)
        return data, parameter, statistic


def _form(axes: tuple[int, ...], x: Spec | Buffer, weight: Spec | Buffer) -> _Form | None:
    shape, first = x.shape, x.ndim - len(axes)
    if x.dtype == dtypes.float64 or x.size > LARGEST or not x.size or math.prod(shape[i] for i in axes) < 2:
        return None
    gains = (1,) * (x.ndim - weight.ndim) + weight.shape
    if x.ndim > 1 and axes == (0, *range(2, x.ndim)) and gains == (1, shape[1]) + (1,) * (x.ndim - 2):
        return _Form("batchnorm", (*shape[:2], math.prod(shape[2:]), 1), channels_last(x.ndim))
    if axes == tuple(range(first, x.ndim)) and gains == (1,) * first + shape[first:]:
        return _Form("layernorm", (math.prod(shape[:first]), weight.size, 1, 1), tuple(range(x.ndim)))
    return None


def _forward(prim: Normalize, x: Spec | Buffer, weight: Spec | Buffer, _: object) -> Problem | None:
    if (form := _form(prim.axes, x, weight)) is None:
        return None
    data, parameter, statistic = form.layouts()
    operands = data, parameter, parameter, data, statistic, statistic
    return Problem(form.kind, operands, x.dtype, False, eps=prim.eps)


def _backward(prim: NormalizeGrad, *args: Spec | Buffer) -> Problem | None:
    grad, x, mean, variance, weight = args
    if (form := _form(prim.axes, x, weight)) is None or (grad.shape, grad.dtype) != (x.shape, x.dtype):
        return None
    data, parameter, statistic = form.layouts()
    if not mean.size == variance.size == math.prod(statistic.shape):
        return None
    operands = data, data, parameter, statistic, statistic, data, parameter, parameter
    return Problem(
        "batchnorm_backward" if form.kind == "batchnorm" else "layernorm_backward", operands, x.dtype, False
    )


def _converted(program: Program, statistic: Buffer, formula: str, eps: float) -> Buffer:
    """cuDNN has 1 / sqrt(variance + eps) where the primitives have the variance."""
    out, k = program.empty(statistic.shape, dtypes.float32), Kernel(program)
    source, target = (reshaped(program, x, (x.size,)) for x in (statistic, out))
    with k.each(source.shape) as at:
        small = k.load(program.constant(np.array(eps, np.float32)), [])
        k.store(target, at, formula.format(x=k.load(source, at), eps=small))
    k.launch()
    return out


@lowers(Normalize, needs=_forward)
def _normalize(program: Program, prim: Normalize, x: Buffer, weight: Buffer, bias: Buffer) -> list[Buffer]:
    form, problem = _form(prim.axes, x, weight), _forward(prim, x, weight, bias)
    assert form and problem
    reduced = tuple(1 if axis in prim.axes else length for axis, length in enumerate(x.shape))
    out, mean, inverse = (
        program.empty(x.shape, x.dtype, form.order),
        *(program.empty(reduced, dtypes.float32) for _ in range(2)),
    )
    call_cudnn(program, problem, [(x, form.order), (weight, None), (bias, None)], [out, mean, inverse])
    return [out, mean, _converted(program, inverse, "maximum(1 / ({x} * {x}) - {eps}, 0.0f)", prim.eps)]


@lowers(NormalizeGrad, needs=_backward)
def _normalize_grad(program: Program, prim: NormalizeGrad, *args: Buffer) -> list[Buffer]:
    grad, x, mean, variance, weight = args
    form, problem = _form(prim.axes, x, weight), _backward(prim, *args)
    assert form and problem
    inverse = _converted(program, variance, "1 / sqrtf({x} + {eps})", prim.eps)
    results = [program.empty(x.shape, x.dtype, form.order)]
    results += [program.empty(weight.shape, dtypes.float32) for _ in range(2)]
    operands = [(grad, form.order), (x, form.order), (weight, None), (mean, None), (inverse, None)]
    call_cudnn(program, problem, operands, results)
    return results

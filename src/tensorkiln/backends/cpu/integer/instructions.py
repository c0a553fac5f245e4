"""The choice of an instruction for integer products, and its check on first use."""

import functools
import warnings

import numpy as np

from ....core import dtypes
from ....kernels.integer.dots import Dot, dots_for
from ....native import llvm
from ....native.target import Target
from ....prims.quantized import IntegerConv
from ....prims.window import Window
from ..linking import link
from ..program import Machine, Program
from .product import multiply


@functools.cache
def best_dot(machine: Machine, unit: int | None = None, pairs_fit: bool = False) -> Dot:
    """The fastest that gives right answers, among those with `unit` products per lane if that is given.

    `pairs_fit` says that no two neighbouring products add up to more than 16 bits.
    """
    fitting = [
        dot
        for dot in dots_for(machine.target)
        if unit in (None, dot.unit) and (pairs_fit or not dot.pairs_first)
    ]
    return next(
        dot for dot in fitting if dot.is_tested or not _runs_here(machine.target) or _passes(machine, dot)
    )


def _runs_here(target: Target) -> bool:
    host = llvm.host_target()
    return (target.triple, target.features) == (host.triple, host.features)


def _passes(machine: Machine, dot: Dot) -> bool:
    x, w = np.random.default_rng(0).integers(-128, 128, (2, 70, 90), dtypes.int8)
    # The extremes would show a sum that saturates.
    x[0], x[1], w[0], w[1] = 127, -128, 127, -128
    w = w >> 1 if dot.pairs_first else w
    program = Program(*machine)
    prim = IntegerConv(Window((), (), (), ()), 1, 3)
    out = multiply(program, dot, prim, program.input(x), program.input(w), None)
    if np.array_equal(link(program, [out], False, np.empty)(x, w), (x.astype(int) - 3) @ w.T.astype(int)):
        return True
    warnings.warn(
        f"{dot.feature} gives wrong sums on this processor, and is not used", RuntimeWarning, stacklevel=1
    )
    return False

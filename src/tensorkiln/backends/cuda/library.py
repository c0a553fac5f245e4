"""Handing buffers to cuDNN in the form that its plans assume."""

from collections.abc import Sequence

from ...core import dtypes
from ..buffer import Buffer
from .driver import Problem
from .groups import copied
from .program import ALIGNMENT, Program

# The libraries count in 32 bits.
LARGEST = (1 << 31) - 1


def call_cudnn(
    program: Program,
    problem: Problem,
    operands: Sequence[tuple[Buffer, Sequence[int] | None]],
    results: Sequence[Buffer],
) -> None:
    """Solve a problem that cuDNN has a plan for. An operand comes with its order, or None if row-major."""
    prepared, stored = program.driver.prepare(problem), []
    assert prepared is not None
    for x, given in operands:
        order = range(x.ndim) if given is None else given
        stored.append(
            x if x.is_dense(order) and program.is_aligned(x, ALIGNMENT) else copied(program, x, order)
        )
    program.call(prepared.run, *stored, *results, program.empty((prepared.workspace,), dtypes.uint8))

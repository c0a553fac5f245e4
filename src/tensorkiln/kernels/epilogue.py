"""Elementwise work that a product's kernel does on its results while they are in the nearest cache."""

from typing import NamedTuple

from ..native.kernel import Kernel
from ..native.values import Val
from .expression import Expression
from .rows import CONSTANT, DENSE, Row, RowPlan, operand_pointers

# Besides being constant, an operand may be laid out as the result is, or have a value for each channel.
LIKE_RESULT, PER_CHANNEL = "rn"


class Epilogue(NamedTuple):
    """The expression's one output overwrites the product, which is also among its inputs."""

    expression: Expression
    modes: str


def finish_channels(k: Kernel, epilogue: Epilogue | None, offset: Val, channel: Val, count: Val) -> None:
    """Apply `epilogue` to `count` adjacent results from `offset` on, of which the first has `channel`."""
    if epilogue is None:
        return
    expression, modes = epilogue
    pointers = [
        start if mode == CONSTANT else start + (offset if mode == LIKE_RESULT else channel)
        for start, mode in zip(operand_pointers(k, expression), modes, strict=True)
    ]
    plan = RowPlan(expression, "".join(mode if mode == CONSTANT else DENSE for mode in modes))
    Row(k, plan, pointers, count).emit()

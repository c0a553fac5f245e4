"""Elementwise work that a product's kernel does on its results while they are in the nearest cache."""

from typing import NamedTuple

from ..native.kernel import Kernel
from ..native.values import Val
from .expression import Expression
from .rows import CONSTANT, DENSE, Row, RowPlan, operand_pointers
from .scalar_rules import CHEAP

# Besides being constant, an operand may be laid out as the result is, or have a value for each channel.
PRODUCT, LIKE_RESULT, PER_CHANNEL = "prn"
_MOST_OPS_IN_REGISTERS = 6


class Epilogue(NamedTuple):
    """The expression's one output overwrites the product, which is also among its inputs."""

    expression: Expression
    modes: str

    @property
    def suits_registers(self) -> bool:
        """Whether it is light enough to be written out for each accumulator of a tile."""
        ops = [term.op for term in self.expression.terms if term.op != "load"]
        plain = all(term.dtype in ("float32", "bool") for term in self.expression.terms)
        in_memory = set(self.expression.operand_dtypes) == {"float32"}
        return plain and in_memory and len(ops) <= _MOST_OPS_IN_REGISTERS and set(ops) <= CHEAP


def finished(
    k: Kernel, epilogue: Epilogue, product: Val, offset: Val, channel: Val, mask: Val | None = None
) -> Val:
    """The result for a vector of the product that is still in a register."""
    expression, modes = epilogue
    pointers, lanes = operand_pointers(k, expression), product.type.lanes

    def load(operand: int) -> Val:
        if modes[operand] == PRODUCT:
            return product
        if modes[operand] == CONSTANT:
            return pointers[operand][0]
        return (pointers[operand] + (channel if modes[operand] == PER_CHANNEL else offset)).load(lanes, mask)

    return expression.evaluate(expression.outputs, {}, load)[expression.outputs[0]]


def finish_channels(k: Kernel, epilogue: Epilogue | None, offset: Val, channel: Val, count: Val) -> None:
    """Apply `epilogue` to `count` adjacent results from `offset` on, of which the first has `channel`."""
    if epilogue is not None:
        _finish_run(k, epilogue, offset, channel, count, {CONSTANT})


def finish_pixels(k: Kernel, epilogue: Epilogue, offset: Val, channel: Val, count: Val) -> None:
    """Likewise, for adjacent results that all have `channel`."""
    _finish_run(k, epilogue, offset, channel, count, {CONSTANT, PER_CHANNEL})


def _finish_run(
    k: Kernel, epilogue: Epilogue, offset: Val, channel: Val, count: Val, fixed: set[str]
) -> None:
    expression, modes = epilogue
    pointers = [
        start if mode == CONSTANT else start + (channel if mode == PER_CHANNEL else offset)
        for start, mode in zip(operand_pointers(k, expression), modes, strict=True)
    ]
    plan = RowPlan(expression, "".join(CONSTANT if mode in fixed else DENSE for mode in modes))
    Row(k, plan, pointers, count).emit()

"""Offering elementwise work to the kernel that produces its main operand."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...kernels.epilogue import LIKE_RESULT, PER_CHANNEL, PRODUCT, Epilogue
from ...kernels.expression import Expression
from ...kernels.rows import CONSTANT
from ..buffer import Buffer


@dataclass
class Tail:
    """An expression with one output. Among its inputs, None stands for the product."""

    expression: Expression
    inputs: Sequence[Buffer | None]
    done: bool = False


@dataclass(frozen=True)
class Finish:
    """An epilogue with its operands, or nothing."""

    epilogue: Epilogue | None = None
    operands: Sequence[Buffer] = ()
    channels: int = 1


NO_FINISH = Finish()


def take(tail: Tail | None, out: Buffer, channel_axis: int) -> Finish:
    """Accept `tail` if its operands suit a kernel that writes all of the dense `out`."""
    if tail is None:
        return NO_FINISH
    operands = [out if buffer is None else buffer for buffer in (*tail.inputs, None)]
    modes = ""
    for operand in operands:
        if operand is out:
            modes += PRODUCT
        elif operand.same_layout(out):
            modes += LIKE_RESULT
        elif operand.distinct == 1:
            modes += CONSTANT
        elif operand.distinct == out.shape[channel_axis] and operand.strides[channel_axis] == 1:
            modes += PER_CHANNEL
        else:
            return NO_FINISH
    tail.done = True
    return Finish(Epilogue(tail.expression, modes), operands, out.shape[channel_axis])

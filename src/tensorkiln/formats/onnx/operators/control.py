"""Branches, loops, and the sequences and optionals that they pass around. Tracing unrolls them."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core import dtypes
from ....core.errors import BoundsError, ShapeError, TransformError
from ....core.interpreter import top_level
from ....core.shapes import check_axis
from ....core.values import Value
from ....ops.rearrange import concat, stack
from ..program import Subgraph
from .indexing import take_along
from .table import number, operator

# A longer loop would take more time to compile than compiling saves.
MAX_UNROLLED = 512


def _check_unrolling(count: int) -> None:
    if count > MAX_UNROLLED and top_level():
        raise TransformError(f"a loop of more than {MAX_UNROLLED} rounds is not traced")


@operator("If", foldable=False)
def _branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...]:
    return tuple((then_branch if number(condition) else else_branch)())


@operator("Loop", foldable=False)
def _loop(
    limit: Value | None = None, condition: Value | None = None, *state: Any, body: Subgraph
) -> tuple[Any, ...]:
    going = np.array(True) if condition is None else condition
    rounds: list[Sequence[Any]] = []
    for index in itertools.count() if limit is None else range(number(limit)):
        if condition is not None and not number(going):
            break
        _check_unrolling(index)
        going, *results = body(np.array(index, dtypes.int64), going, *state)
        rounds.append(results[len(state) :])
        state = tuple(results[: len(state)])
    if not rounds and len(body.program.outputs) > 1 + len(state):
        # Only the body knows the shapes and dtypes of what it would have gathered.
        samples = body(np.array(0, dtypes.int64), going, *state)[1 + len(state) :]
        return *state, *[np.zeros((0, *sample.shape), sample.dtype) for sample in samples]
    return *state, *[stack(column, 0) for column in zip(*rounds, strict=True)]


@operator("Scan", foldable=False)
def _scan(
    *operands: Any,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
) -> tuple[Value, ...]:
    if opset < 9:
        return _scan_each_example(operands, body, num_scan_inputs)
    state, scanned = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    axes = [
        check_axis("scan", a, x.shape)
        for x, a in zip(scanned, scan_input_axes or [0] * len(scanned), strict=True)
    ]
    lengths = {x.shape[axis] for x, axis in zip(scanned, axes, strict=True)}
    if len(lengths) > 1 or not (count := lengths.pop()):
        raise ShapeError("the scanned inputs must have one length, above 0")
    _check_unrolling(count)
    rounds = []
    for index in range(count):
        sources = zip(scanned, axes, scan_input_directions or [0] * len(scanned), strict=True)
        entries = [take_along(x, np.array(-1 - index if back else index), axis) for x, axis, back in sources]
        results = body(*state, *entries)
        rounds.append(results[len(state) :])
        state = tuple(results[: len(state)])
    none = [0] * len(rounds[0])
    columns = zip(
        zip(*rounds, strict=True), scan_output_axes or none, scan_output_directions or none, strict=True
    )
    return *state, *[stack(column[::-1] if back else column, axis) for column, axis, back in columns]


def _scan_each_example(operands: Sequence[Any], body: Subgraph, scanned: int) -> tuple[Value, ...]:
    """In opset 8, everything had a batch axis in front."""
    if operands[0] is not None:
        raise ShapeError("sequence_lens is not supported")
    examples = [
        _scan(
            *[take_along(x, np.array(index), 0) for x in operands[1:]],
            body=body,
            num_scan_inputs=scanned,
            opset=9,
        )
        for index in range(operands[1].shape[0])
    ]
    return tuple(stack(column, 0) for column in zip(*examples, strict=True))


def _position(sequence: list[Value], position: Value | None, default: int, room: int = 0) -> int:
    index: int = default if position is None else number(position)
    if not -len(sequence) <= index < len(sequence) + room:
        raise BoundsError(f"position {index} is out of range for a sequence of {len(sequence)}")
    return index + len(sequence) if index < 0 else index


@operator("SequenceInsert")
def _insert(sequence: list[Value], x: Value, position: Value | None = None) -> list[Value]:
    index = _position(sequence, position, len(sequence), room=1)
    return [*sequence[:index], x, *sequence[index:]]


@operator("SequenceErase")
def _erase(sequence: list[Value], position: Value | None = None) -> list[Value]:
    index = _position(sequence, position, -1)
    return sequence[:index] + sequence[index + 1 :]


operator("SequenceAt")(lambda sequence, position: sequence[_position(sequence, position, 0)])
operator("SequenceConstruct")(lambda *parts: list(parts))
operator("SequenceEmpty")(lambda *, dtype=0: [])
operator("SequenceLength")(lambda sequence: np.array(len(sequence), dtypes.int64))
operator("ConcatFromSequence")(
    lambda sequence, *, axis, new_axis=0: (stack if new_axis else concat)(sequence, axis)
)
operator("Optional")(lambda x=None, *, type=None: x)
operator("OptionalGetElement")(lambda x: x)
operator("OptionalHasElement")(lambda x=None: np.array(x is not None))

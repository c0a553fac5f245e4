"""Running a program operator by operator, to see what each gives and how long it takes."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core.values import Array, Value, concrete
from .program import Operator, Program
from .run import Runner, apply


class Seen(NamedTuple):
    operator: Operator
    seconds: float
    outputs: list[Array]


def watched(program: Program, args: Sequence[Value]) -> tuple[list[Value], list[Seen]]:
    """The outputs, and a record of each operator that computes."""
    record: list[Seen] = []

    def run(op: Operator, inputs: Sequence[Value]) -> Sequence[Value | None]:
        start = time.perf_counter()
        results = apply(op, inputs)
        if not op.tensors:
            record.append(
                Seen(op, time.perf_counter() - start, [concrete(v) for v in results if v is not None])
            )
        return results

    return Runner(program.inputs, program.outputs, program.operators())(*args, run=run), record


def as_profile(record: Sequence[Seen]) -> dict[str, Any]:
    """The record in the trace format of Chrome, with the operators end to end."""
    events, now = [], 0.0
    for op, seconds, outputs in record:
        details = {"name": op.name, "outputs": [[array.dtype.name, array.shape] for array in outputs]}
        events.append(
            {"name": op.kind, "ph": "X", "pid": 0, "tid": 0, "ts": now, "dur": seconds * 1e6, "args": details}
        )
        now += seconds * 1e6
    return {"traceEvents": events}

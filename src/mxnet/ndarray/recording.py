"""What autograd remembers.

Cells hold bare values. An array's `Entry` says where it stands on the engine's tape, and the two are
joined each time that a recorded operator reads the array. Beside the tape runs a record of operators,
which tells which variables a result came from even where no gradient flows.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from tensorkiln.core.errors import TransformError
from tensorkiln.core.values import Tracer, Value
from tensorkiln.mxnet_ops import Attributes, Operator
from tensorkiln.transforms.tape import Node, Recorder, Tape, Tracked, tape_at


class _Modes(threading.local):
    # Where recording began: beneath all function transforms, or inside one.
    tape = tape_at(1)
    recording = False
    training = False


modes = _Modes()


class _Recorder(Recorder):
    """The one recorder. It never ends, and each thread pauses it for itself."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes = collections.deque(maxlen=0)  # type: ignore[assignment]

    @property
    def tape(self) -> Tape:
        return modes.tape

    @tape.setter
    def tape(self, value: Tape) -> None:
        pass

    @property
    def recording(self) -> bool:
        return modes.recording

    @recording.setter
    def recording(self, value: bool) -> None:
        pass


recorder = _Recorder()


class Step:
    """One recorded call. `op` is None for one that no symbol can express, and `inputs` once it is freed."""

    __slots__ = ("attributes", "inputs", "op")

    def __init__(
        self, op: Operator | None, attributes: Attributes, inputs: Sequence[Entry | int] | None
    ) -> None:
        # An input that was not recorded is known by the id of its array.
        self.op, self.attributes, self.inputs = op, attributes, inputs


class Variable(Step):
    """An array whose gradient goes to the array `grad`, as `request` says: "write", "add" or "null"."""

    __slots__ = ("fresh", "grad", "node", "request")

    def __init__(self, grad: Any, request: str, differentiable: bool) -> None:
        super().__init__(None, {}, ())
        self.grad, self.request, self.fresh = grad, request, False
        self.node = new_source() if differentiable and request != "null" else None


class Rows(Step):
    """Rows that were read from a variable with a sparse gradient. The tape follows them instead of it."""

    __slots__ = ("node", "numbers", "variable")

    def __init__(self, entry: Entry, variable: Variable, numbers: Value) -> None:
        super().__init__(None, {}, (entry,))
        self.variable, self.numbers, self.node = variable, numbers, new_source()


# (step, number of its output, node of the tape if a gradient can flow, number of that node's result)
Entry: TypeAlias = tuple[Step, int, Node | None, int]


def new_source() -> Node:
    return Node(None, [None], (recorder,))


def tracked(value: Value, entry: Entry | None) -> Value:
    if entry is None or (node := entry[2]) is None or not node.recorders:
        return value
    tape = modes.tape
    if isinstance(value, Tracer) and value.interpreter.level > tape.level and modes.recording:
        raise TransformError(
            f"autograd is recording from outside {value.interpreter.name}, so it cannot take a variable "
            "made inside; use tensorkiln.func.grad there"
        )
    return Tracked(tape, value, node, entry[3])


def untracked(value: Value, step: Step, output: int) -> tuple[Value, Entry]:
    if type(value) is Tracked and value.interpreter is modes.tape:
        return value.value, (step, output, value.node, value.index)
    return value, (step, output, None, 0)


def history(entries: Iterable[Entry]) -> list[Step]:
    """The steps that lead to `entries`, each after its inputs."""
    order: list[Step] = []
    seen: set[Step] = set()
    todo = [(entry[0], False) for entry in entries]
    while todo:
        step, ready = todo.pop()
        if ready:
            order.append(step)
        elif step not in seen:
            seen.add(step)
            todo.append((step, True))
            todo.extend([(x[0], False) for x in reversed(step.inputs or ()) if type(x) is tuple])
    return order

"""Reverse mode.

One tape serves any number of recorders, whose lifetimes may overlap without nesting. Each node lists
the recorders that it was made for. A backward pass is itself made of primitives, so whatever
recorders are recording at the time capture it, and that gives derivatives of any order.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ..core.dtypes import FLOATS
from ..core.errors import DTypeError, ShapeError
from ..core.interpreter import Abstract, Interpreter, check_alive, for_backward, stack, top_level
from ..core.primitive import Composite, Derivatives, Primitive, overwrite
from ..core.values import Array, Handle, Tracer, Value, concrete, spec_of
from ..prims.broadcast import or_zeros
from ..prims.elementwise import add
from ..prims.shape import stop_gradient

_serial = itertools.count()
# While set, it is given each new node, with the operands and the results. See `runtime.dtr`.
storage: Callable[[Node, Sequence[Value], Sequence[Value]], None] | None = None


class Stored(Tracer):
    """What `storage` may put in the place of a saved value."""

    __slots__ = ()

    def load(self) -> Array:
        raise NotImplementedError


def _loaded(saved: Sequence[Value]) -> list[Value]:
    return [value.load() if isinstance(value, Stored) else value for value in saved]


class Node:
    """One application of a primitive, or with `prim` None, a point where a recorder began to watch."""

    __slots__ = ("__weakref__", "args", "cells", "outs", "parents", "prim", "recorders", "serial")

    def __init__(
        self,
        prim: Primitive[Any] | None,
        parents: Sequence[tuple[Node, int] | None],
        recorders: tuple[Recorder, ...],
        args: Sequence[Value] = (),
        outs: Sequence[Value] = (),
    ) -> None:
        self.prim, self.parents, self.recorders, self.args, self.outs = prim, parents, recorders, args, outs
        self.serial = next(_serial)
        # What `storage` knows of each result.
        self.cells: Sequence[Any] = ()
        reference = weakref.ref(self)
        for recorder in recorders:
            recorder.nodes.append(reference)

    def leave(self, recorder: Recorder) -> None:
        """Stop serving `recorder`, and free the saved values if it was the last."""
        if self.recorders == (recorder,):
            self.recorders = self.parents = self.args = self.outs = self.cells = ()
        elif self.recorders:
            self.recorders = tuple(other for other in self.recorders if other is not recorder)


class Tracked(Tracer):
    """Result `index` of `node`."""

    __slots__ = ("index", "node", "value")

    def __init__(self, tape: Interpreter, value: Value, node: Node, index: int) -> None:
        self.interpreter, self.value, self.node, self.index = tape, value, node, index
        self.shape, self.dtype = value.shape, value.dtype

    def concrete(self) -> Array:
        check_alive(self)
        return concrete(self.value)


class Tape(Interpreter):
    """Holds no state of its own, so threads share it."""

    name = "the gradient tape"

    def __init__(self, level: int) -> None:
        self.level = level

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        inner = list(args)
        parents: list[tuple[Node, int] | None] = [None] * len(args)
        recorders: tuple[Recorder, ...] = ()
        pattern = 1 << len(args)
        for position, arg in enumerate(args):
            if type(arg) is Tracked and arg.interpreter is self:
                inner[position] = arg.value
                for recorder in arg.node.recorders:
                    if recorder.recording:
                        parents[position] = arg.node, arg.index
                        pattern |= 1 << position
                        if recorder not in recorders:
                            recorders += (recorder,)
        if not recorders or prim is stop_gradient:
            return prim(*inner)
        known = prim.tape_rules.get(pattern)
        if known is None and isinstance(prim, Composite) and not prim.has_rule("vjp"):
            return prim.expand(args)
        result = prim(*inner)
        if not prim.multiple_results and result.dtype not in FLOATS:
            return result
        if known is None:
            operands, results = prim.keeps([parent is not None for parent in parents])
            known = prim.tape_rules[pattern] = [i for i in range(len(args)) if i not in operands], results
        (dropped, results), saved = known, inner
        for position in dropped:
            saved[position] = Abstract(inner[position])
        if not prim.multiple_results:
            node = Node(prim, parents, recorders, saved, (result if results else Abstract(result),))
            if storage is not None:
                storage(node, args, (result,))
            return Tracked(self, result, node, 0)
        outs = [out if i in results else Abstract(out) for i, out in enumerate(result)]
        node = Node(prim, parents, recorders, saved, outs)
        if storage is not None:
            storage(node, args, result)
        return tuple(
            [Tracked(self, out, node, i) if out.dtype in FLOATS else out for i, out in enumerate(result)]
        )


tape_at = functools.cache(Tape)


def settled(value: Value, leaving: Interpreter | None = None) -> Value:
    """`value` without the wrapping of recorders that have ended, or that began inside `leaving`."""
    while type(value) is Tracked:
        if leaving is None or value.interpreter.level <= leaving.level:
            for recorder in value.node.recorders:
                if not recorder.ended:
                    return value
        value = value.value
    return value


class Recorder:
    """One user of the tape: it watches values, and later gives gradients with respect to them."""

    def __init__(self) -> None:
        self.tape = tape_at(top_level() + 1)
        self.recording = True
        self.ended = False
        # Weak, so that a branch which nothing uses frees its saved values at once.
        self.nodes: list[weakref.ref[Node]] = []

    def watch(self, value: Value) -> Tracked:
        """`value` as a source of gradients."""
        value = settled(value)
        if type(value) is Tracked and value.interpreter is self.tape:
            others = [recorder for recorder in value.node.recorders if recorder is not self]
            node = Node(None, [(value.node, value.index)], (*others, self))
            return Tracked(self.tape, value.value, node, 0)
        return Tracked(self.tape, value, Node(None, [None], (self,)), 0)

    def follows(self, value: Value) -> bool:
        """Whether `value` was computed from something watched."""
        return type(value) is Tracked and self in value.node.recorders

    def gradients(
        self,
        outputs: Sequence[Value],
        cotangents: Sequence[Value],
        sources: Sequence[Tracked],
        retain: bool = False,
    ) -> list[Value | None]:
        """Pull `cotangents` back to `sources`, which came from `watch`. None means that no path leads there.

        Saved values are freed on the way unless `retain` is set. If this recorder is still recording,
        it records the pass too; that needs `retain`.
        """
        if (active := stack.get()) and any(entry.forward_only for entry in active):
            with for_backward():
                return self.gradients(outputs, cotangents, sources, retain)
        # A replay can take the whole pass in one step.
        if active and not self.recording and hasattr(active[-1], "pull_back"):
            whole: list[Value | None] | None = active[-1].pull_back(self, outputs, cotangents, sources)
            if whole is not None:
                return whole
        pending = _Pending()
        for output, cotangent in zip(outputs, cotangents, strict=True):
            if cotangent.shape != output.shape:
                raise ShapeError(
                    f"backward: a gradient of shape {cotangent.shape} was given for {spec_of(output)}"
                )
            if cotangent.dtype != output.dtype:
                raise DTypeError(f"backward: a gradient {spec_of(cotangent)} was given for {spec_of(output)}")
            if type(output) is Tracked and self in output.node.recorders:
                pending.add(output.node, output.index, cotangent)
        found: dict[Node, Value | None] = {}
        while pending.order:
            node, grads = pending.pop()
            if node.prim is None:
                found[node] = grads[0]
            self._propagate(node, grads, pending)
            if not retain and node.prim is not None:
                node.leave(self)
        return [found.get(source.node) for source in sources]

    def _propagate(self, node: Node, grads: Derivatives, pending: _Pending) -> None:
        prim, parents = node.prim, node.parents
        needed = [parent is not None and self in parent[0].recorders for parent in parents]
        if True not in needed:
            return
        if prim is not None:
            args, outs = node.args, node.outs
            if node.cells:
                args, outs = _loaded(args), _loaded(outs)
            if self.recording or len(node.recorders) > 1:
                args = [self._retrack(arg, edge) for arg, edge in zip(args, parents, strict=True)]
                outs = [self._retrack(out, (node, index)) for index, out in enumerate(outs)]
            if prim.multiple_results:
                grads = prim.vjp(grads, args, tuple(outs), needed)
            else:
                grads = prim.vjp(grads[0], args, outs[0], needed)
        for parent, wanted, grad in zip(parents, needed, grads, strict=True):
            if wanted and grad is not None and parent is not None:
                pending.add(parent[0], parent[1], grad)

    def _retrack(self, value: Value, edge: tuple[Node, int] | None) -> Value:
        # Nodes save bare values, since a tracked result would refer to its own node.
        if edge is None or type(value) is Abstract or value.dtype not in FLOATS:
            return value
        return Tracked(self.tape, value, *edge)

    def end(self) -> None:
        """Stop recording for good. Gradients can still be asked for."""
        self.recording, self.ended = False, True

    def release(self) -> None:
        """End, and free whatever was saved for this recorder alone."""
        self.end()
        nodes, self.nodes = self.nodes, []
        for reference in nodes:
            if (node := reference()) is not None:
                node.leave(self)


class _Pending:
    """Cotangents of nodes not yet visited. The newest node comes first, so all its users have been."""

    def __init__(self) -> None:
        self.order: list[tuple[int, Node]] = []
        self.sums: dict[Node, list[Handle | None]] = {}

    def add(self, node: Node, index: int, grad: Value) -> None:
        sums = self.sums.get(node)
        if sums is None:
            sums = self.sums[node] = [None] * (len(node.outs) or 1)
            heapq.heappush(self.order, (-node.serial, node))
        total = sums[index]
        if total is None:
            sums[index] = Handle(grad)
        else:
            overwrite(add, (total,), grad)

    def pop(self) -> tuple[Node, Derivatives]:
        node = heapq.heappop(self.order)[1]
        return node, [None if total is None else total.value for total in self.sums.pop(node)]


def vjp(
    function: Callable[..., Sequence[Value]], *primals: Value
) -> tuple[list[Value], Callable[[Sequence[Value]], list[Value]]]:
    """The results of `function(*primals)`, and a function from their cotangents to those of `primals`."""
    recorder = Recorder()
    sources = [recorder.watch(primal) for primal in primals]
    try:
        outputs = function(*sources)
    finally:
        recorder.end()

    def pullback(cotangents: Sequence[Value]) -> list[Value]:
        return list(map(or_zeros, recorder.gradients(outputs, cotangents, sources, retain=True), sources))

    return [settled(out) for out in outputs], pullback

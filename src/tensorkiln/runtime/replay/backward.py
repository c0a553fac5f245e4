"""A whole backward pass as one event of a checked replay.

Derivative rules are pure, so a tape of the same form gives the same primitives. Describing the tape
costs a quarter of what running its rules does.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ...core.errors import TensorkilnError, TransformError
from ...core.interpreter import Abstract, no_transforms, stack
from ...core.primitive import Composite
from ...core.values import Value, spec_of
from ...transforms.custom import CustomDerivative
from ...transforms.tape import Node, Recorder, Tracked
from ...transforms.tracing import Traced, trace
from .history import Inlined, InlinedEffects


class Pullback(NamedTuple):
    """From the operands that `describe` lists to any effects, and the gradients of sources at `reached`."""

    prim: Inlined
    reached: Sequence[int]
    # A form names primitives by their ids, which only these may have.
    kept: Sequence[object]


def describe(
    recorder: Recorder, outputs: Sequence[Value], cotangents: Sequence[Value], sources: Sequence[Tracked]
) -> tuple[Hashable, list[Value]] | None:
    """The form of a backward pass, and its operands. None unless the tape serves this recorder alone."""
    form: list[Any] = []
    operands: list[Value] = []
    places: dict[Node, int] = {}
    alone = (recorder,)
    try:
        for reference in recorder.nodes:
            node = reference()
            if node is None:
                continue
            if node.recorders != alone or node.cells or (prim := node.prim).__class__ is CustomDerivative:
                return None
            places[node] = len(places)
            form.append(id(prim))
            for parent in node.parents:
                form.append(parent and (places[parent[0]], parent[1]))
            for value in (*node.args, *node.outs):
                if saved := type(value) is not Abstract:
                    operands.append(value)
                form += saved, value.shape, value.dtype
        for value in (*outputs, *sources):
            if type(value) is not Tracked:
                return None
            form += places[value.node], value.index
    except KeyError:
        return None
    for value in cotangents:
        form += value.shape, value.dtype
    return tuple(form), [*operands, *cotangents]


def traced(
    recorder: Recorder, outputs: Sequence[Any], sources: Sequence[Tracked], operands: Sequence[Value]
) -> Pullback | None:
    """The backward pass that `describe` described. None if its rules read numbers, raise or cannot wait."""
    nodes = [node for reference in recorder.nodes if (node := reference()) is not None]
    reached: list[int] = []
    effects: list[Any] = []

    def pull(*values: Value) -> list[Value]:
        supply, twin = iter(values), Recorder()
        twin.end()
        copies: dict[Node, Node] = {}
        for node in nodes:
            args, outs = (
                [x if type(x) is Abstract else next(supply) for x in xs] for xs in (node.args, node.outs)
            )
            parents = [parent and (copies[parent[0]], parent[1]) for parent in node.parents]
            copies[node] = Node(node.prim, parents, (twin,), args, outs)
        ends, starts = (
            [Tracked(twin.tape, Abstract(x), copies[x.node], x.index) for x in xs]
            for xs in (outputs, sources)
        )
        grads = twin.gradients(ends, list(supply), starts)
        reached.extend(index for index, grad in enumerate(grads) if grad is not None)
        tracing: Any = stack.get()[-1]
        effects.extend(tracing.effects)
        if not all(node.op.may_wait for node in effects):
            raise TransformError("an effect in a backward pass has to run at once")
        return [*[Traced(tracing, node) for node in effects], *[grad for grad in grads if grad is not None]]

    if any(node.prim and node.prim.has_effects and not isinstance(node.prim, Composite) for node in nodes):
        return None
    try:
        with no_transforms():
            graph = trace(pull, list(map(spec_of, operands)))
    except TensorkilnError:
        return None
    if not reached:
        return None
    prim = type.__call__(InlinedEffects if effects else Inlined, graph)
    return Pullback(prim, reached, [node.prim for node in nodes])

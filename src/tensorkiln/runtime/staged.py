"""Graphs that call back into Python, as compiled stages with one effect after each."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..core.primitive import Primitive
from ..core.values import Handle, Value
from ..graph.cost import size_in_bytes
from ..graph.ir import Constant, Graph, Input, Node, Result, in_order
from .compile import Executable

Compiler: TypeAlias = Callable[[Graph, int], Executable]


class _Stage(NamedTuple):
    executable: Executable | None
    reads: tuple[Node, ...]
    writes: tuple[Node, ...]
    effect: Node


class StagedExecutable:
    """Like `Executable`, but each effect runs once per call, in order.

    `effects` gives that order, and may hold nodes that no output needs. State changes only after the last.
    """

    def __init__(
        self, graph: Graph, updated: int = 0, effects: Sequence[Node] = (), compiler: Compiler = Executable
    ) -> None:
        self.graph, self.updated = graph, updated
        nodes = in_order([*effects, *graph.outputs])
        self._results: dict[Node, list[Node]] = {}
        for node in nodes:
            if isinstance(node.op, Result):
                self._results.setdefault(node.args[0], []).append(node)
        effects = [node for node in nodes if isinstance(node.op, Primitive) and node.op.has_effects]
        bodies = self._partition(nodes, effects)
        self._last_reads = reads_of(bodies[-1], graph.outputs, graph.inputs[:updated])
        self._last = compiler(subgraph(bodies[-1], self._last_reads, graph.outputs), updated)
        self._stages: list[_Stage] = []
        # For each stage, the values that nothing after it reads.
        self._spent: list[list[Node]] = []
        needed = set(self._last_reads)
        for body, effect in zip(bodies[-2::-1], effects[::-1], strict=True):
            reads = reads_of(body, ())
            self._spent.insert(0, list({*reads, *effect.args} - needed))
            needed.update(effect.args)
            writes = tuple(node for node in body if node in needed)
            needed.update(reads)
            executable = compiler(subgraph(body, reads, writes), 0) if writes else None
            self._stages.insert(0, _Stage(executable, reads, writes, effect))

    def _partition(self, nodes: Sequence[Node], effects: Sequence[Node]) -> list[list[Node]]:
        """The nodes to compute before each effect, and then the rest; most as late as they can be."""
        known = set(self.graph.inputs)
        shrinkers: dict[Node, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            if isinstance(node.op, Primitive) and not node.op.has_effects and not node.op.is_view:
                for arg in node.args:
                    if size_in_bytes(arg.spec) > 2 * size_in_bytes(node.spec):
                        shrinkers[arg].append(node)
        bodies = []
        for effect in [*effects, None]:
            roots = self.graph.outputs if effect is None else effect.args
            body = in_order(roots, lambda node: node in known or isinstance(node.op, Constant))
            known.update(body)
            # A filter's gradient, say, would otherwise keep its large operands alive until the end.
            body += [
                user
                for node in body
                for user in shrinkers.get(node, ())
                if user not in known and all(x in known or isinstance(x.op, Constant) for x in user.args)
            ]
            # The results of one primitive all come from the same stage.
            body = list(dict.fromkeys(part for node in body for part in (node, *self._results.get(node, ()))))
            known.update(body)
            if effect is not None:
                known.update([effect, *self._results.get(effect, ())])
            bodies.append(body)
        return bodies

    def _run_effects(self, args: Sequence[Value]) -> list[Value]:
        """The arguments of the last stage."""
        values: dict[Node, Value] = dict(zip(self.graph.inputs, args, strict=True))
        for (executable, reads, writes, effect), spent in zip(self._stages, self._spent, strict=True):
            if executable is not None:
                values.update(zip(writes, executable(*map(values.__getitem__, reads)), strict=True))
            prim: Any = effect.op
            out = prim(
                *[arg.op.array if isinstance(arg.op, Constant) else values[arg] for arg in effect.args]
            )
            if prim.multiple_results:
                picks: list[Any] = self._results.get(effect, [])
                values.update({pick: out[pick.op.index] for pick in picks})
            else:
                values[effect] = out
            for node in spent:
                values.pop(node, None)
        return [values[node] for node in self._last_reads]

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        return self._last(*self._run_effects(args))

    def run_updating(self, state: Sequence[Handle], *args: Value) -> tuple[Value, ...]:
        """See `Executable.run_updating`."""
        others = self._run_effects([*[handle.value for handle in state], *args])[len(state) :]
        return self._last.run_updating(state, *others)


def reads_of(body: Sequence[Node], outputs: Sequence[Node], first: Sequence[Node] = ()) -> tuple[Node, ...]:
    inside = set(body)
    used = [*first, *[arg for node in body for arg in node.args], *outputs]
    return tuple(dict.fromkeys(n for n in used if n not in inside and not isinstance(n.op, Constant)))


def subgraph(body: Sequence[Node], reads: Sequence[Node], writes: Sequence[Node]) -> Graph:
    inputs = tuple(Node(Input(position), (), node.spec) for position, node in enumerate(reads))
    copies = dict(zip(reads, inputs, strict=True))
    for node in body:
        copies[node] = Node(node.op, tuple(copies.get(arg, arg) for arg in node.args), node.spec)
    return Graph(inputs, tuple(copies.get(node, node) for node in writes))

"""Graphs that call back into Python, as compiled stages with one effect after each."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..core.primitive import Primitive
from ..core.values import Handle, Spec, Value
from ..graph.ir import Constant, Graph, Node, Result, in_order
from ..passes.partition import reads_of, subgraph
from .compile import Executable
from .segments import Picker, picker

Compiler: TypeAlias = Callable[[Graph, int], Executable]


class _Stage(NamedTuple):
    """Each part takes its arguments from a list of values, and appends its results to it."""

    executable: Executable | None
    reads: Picker
    effect: Primitive[Any]
    operands: Picker
    # The values that nothing after it reads.
    spent: Sequence[int]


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
        last_reads = reads_of(bodies[-1], graph.outputs, graph.inputs[:updated])
        self._last = compiler(subgraph(bodies[-1], last_reads, graph.outputs), updated)
        needed = set(last_reads)
        parts: list[tuple[Sequence[Node], Sequence[Node], set[Node]]] = []
        for body, effect in zip(bodies[-2::-1], effects[::-1], strict=True):
            reads = reads_of(body, ())
            spent = {*reads, *effect.args} - needed
            needed.update(effect.args)
            parts.insert(0, (reads, [node for node in body if node in needed], spent))
            needed.update(reads)
        constants = {x: x.op.array for effect in effects for x in effect.args if isinstance(x.op, Constant)}
        self._constants = tuple(constants.values())
        slots = {node: slot for slot, node in enumerate([*graph.inputs, *constants])}
        count = len(slots)
        self._stages: list[_Stage] = []
        for body, effect, (reads, writes, spent) in zip(bodies, effects, parts, strict=False):
            slots.update({node: count + at for at, node in enumerate([*writes, effect])})
            prim: Any = effect.op
            picks: list[Any] = self._results.get(effect, [])
            slots.update({pick: slots[effect] + pick.op.index for pick in picks})
            count += len(writes) + (len(effect.spec) if prim.multiple_results else 1)
            executable = compiler(subgraph(body, reads, writes), 0) if writes else None
            taken, operands = (picker([slots[node] for node in part]) for part in (reads, effect.args))
            self._stages.append(_Stage(executable, taken, prim, operands, [slots[node] for node in spent]))
        self._last_reads = picker([slots[node] for node in last_reads])

    def _partition(self, nodes: Sequence[Node], effects: Sequence[Node]) -> list[list[Node]]:
        """The nodes to compute before each effect, and then the rest; most as late as they can be."""
        known = set(self.graph.inputs)
        shrinkers: dict[Node, list[Node]] = collections.defaultdict(list)
        for node in nodes:
            if isinstance(node.op, Primitive) and not node.op.has_effects and not node.op.is_view:
                for arg in node.args:
                    if _elements(arg) > 2 * _elements(node):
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

    def _run_effects(self, args: Sequence[Value]) -> Sequence[Value]:
        """The arguments of the last stage."""
        values: list[Any] = [*args, *self._constants]
        for executable, reads, effect, operands, spent in self._stages:
            if executable is not None:
                values += executable(*reads(values))
            out = effect(*operands(values))
            values += out if effect.multiple_results else (out,)
            for slot in spent:
                values[slot] = None
        return self._last_reads(values)

    def __call__(self, *args: Value) -> tuple[Value, ...]:
        return self._last(*self._run_effects(args))

    def run_updating(self, state: Sequence[Handle], *args: Value) -> tuple[Value, ...]:
        """See `Executable.run_updating`."""
        others = self._run_effects([*[handle.value for handle in state], *args])[len(state) :]
        return self._last.run_updating(state, *others)


def _elements(node: Node) -> int:
    return node.spec.size if isinstance(node.spec, Spec) else sum(spec.size for spec in node.spec)

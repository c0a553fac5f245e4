"""Lowering a graph to a program."""

import math
from collections.abc import Sequence
from typing import Any

from ...core import dtypes
from ...core.primitive import Composite
from ...core.values import Shape, Spec
from ...graph.ir import Constant, Graph, Input, Node, Result, in_order
from ...kernels.expression import REDUCTIONS, Expression, Term
from . import (  # noqa: F401  (They register their rules.)
    boxes,
    convolution,
    indexed,
    movement,
    pooling,
    products,
    weighted,
)
from .buffer import Buffer, leading_order
from .fusion import Group, Schedule
from .loops import run_map
from .program import Program, UnsupportedError
from .reductions import run_reductions, run_row_program
from .rules import rule_for
from .tail import Tail

# Longer rows leave the nearer caches between passes, and too few of them may not occupy every thread.
_LONGEST_ROW = 1 << 14


def has_kernel(prim: Composite[Any], specs: Sequence[Spec]) -> bool:
    """Whether a composite is lowered by a rule of its own, rather than through its decomposition."""
    return rule_for(prim, specs) is not None


def lower_graph(program: Program, graph: Graph, inputs: Sequence[Buffer]) -> list[Buffer]:
    """Append the steps that compute the graph's outputs."""
    return _Lowering(program, graph, inputs).run()


class _Lowering:
    def __init__(self, program: Program, graph: Graph, inputs: Sequence[Buffer]) -> None:
        self.program, self.graph = program, graph
        self.buffers: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        self.schedule = Schedule(graph, self._suits_rows)
        # Products that wait for the elementwise group which alone reads them.
        self.waiting: set[Node] = set()

    def _suits_rows(self, shape: Shape, axes: tuple[int, ...]) -> bool:
        if (
            not self.program.target.lanes <= math.prod(shape[axis] for axis in axes) <= _LONGEST_ROW
            or 0 in shape
        ):
            return False
        alike = [self.buffers[node] for node in self.graph.inputs if node.spec.shape == shape]
        order = [axis for axis in (leading_order(alike) if alike else range(len(shape))) if shape[axis] > 1]
        return all(
            axis in axes for axis in order[min(order.index(axis) for axis in axes if shape[axis] > 1) :]
        )

    def run(self) -> list[Buffer]:
        for step in self.schedule.steps:
            if isinstance(step, Group):
                self._lower_group(step)
            elif self._can_wait(step):
                for arg in step.args:
                    self._buffer(arg)
                self.waiting.add(step)
            elif not isinstance(step.op, Input):
                self._lower_node(step)
        return [self._buffer(node) for node in self.graph.outputs]

    def _can_wait(self, node: Node) -> bool:
        rule = rule_for(node.op, [arg.spec for arg in node.args])
        return rule is not None and rule.takes_tail and node.spec.dtype == dtypes.float32

    def _buffer(self, node: Node) -> Any:
        if node in self.waiting:
            self._lower_node(node)
        return self.buffers[node]

    def _lower_node(self, node: Node, **options: Tail) -> None:
        self.waiting.discard(node)
        args = [self._buffer(arg) for arg in node.args]
        if isinstance(node.op, Constant):
            self.buffers[node] = self.program.constant(node.op.array)
        elif isinstance(node.op, Result):
            self.buffers[node] = args[0][node.op.index]
        elif (rule := rule_for(node.op, args)) is not None:
            self.buffers[node] = rule.lower(self.program, node.op, *args, **options)
        else:
            raise UnsupportedError

    def _lower_group(self, group: Group) -> None:
        inner = in_order(group.roots, lambda node: node in self.buffers or node in self.waiting)
        computed = set(inner)
        leaves = list(dict.fromkeys(arg for node in inner for arg in node.args if arg not in computed))
        # The graph's first inputs decide the layout, so that a parameter keeps its own through an update.
        leaves.sort(key=lambda node: node.op.position if isinstance(node.op, Input) else math.inf)
        expression = self._expression(leaves, inner, group.roots)
        if self._offer_as_tail(group, expression, leaves, computed):
            return
        inputs = [self._buffer(leaf).broadcast(group.shape) for leaf in leaves]
        if group.only_reduces or self._only_plain_reductions(expression):
            outputs = run_reductions(self.program, expression, inputs, group.axes)
        else:
            order = leading_order(inputs)
            outputs = [self.program.empty(*root.spec, order) for root in group.roots]
            if any(term.op in REDUCTIONS for term in expression.terms) or any(
                o.shape != group.shape for o in outputs
            ):
                spread = [output.broadcast(group.shape) for output in outputs]
                run_row_program(self.program, expression, inputs, spread, group.axes)
            else:
                run_map(self.program, expression, inputs, outputs)
        self.buffers.update(zip(group.roots, outputs, strict=True))

    @staticmethod
    def _only_plain_reductions(expression: Expression) -> bool:
        reductions = {index for index, term in enumerate(expression.terms) if term.op in REDUCTIONS}
        used = {arg for term in expression.terms for arg in term.args}
        return reductions == set(expression.outputs) and not reductions & used

    def _expression(self, leaves: Sequence[Node], inner: Sequence[Node], roots: Sequence[Node]) -> Expression:
        index = {node: position for position, node in enumerate([*leaves, *inner])}
        terms = [Term("load", leaf.spec.dtype.name) for leaf in leaves]
        for node in inner:
            op: Any = node.op
            terms.append(Term(op.name, node.spec.dtype.name, tuple(index[arg] for arg in node.args)))
        if not self.program.target.converts_halves and any(term.dtype == "float16" for term in terms):
            raise UnsupportedError
        return Expression(tuple(terms), tuple(index[root] for root in roots))

    def _offer_as_tail(
        self, group: Group, expression: Expression, leaves: Sequence[Node], inner: set[Node]
    ) -> bool:
        root, schedule = group.roots[0], self.schedule
        if len(group.roots) > 1 or any(term.op in REDUCTIONS for term in expression.terms):
            return False
        for leaf in leaves:
            if leaf in self.waiting and leaf.spec == root.spec and schedule.feeds_only(leaf, inner, root):
                others = [
                    None if node is leaf else self._buffer(node).broadcast(group.shape) for node in leaves
                ]
                tail = Tail(expression, others)
                self._lower_node(leaf, tail=tail)
                if tail.done:
                    self.buffers[root] = self.buffers.pop(leaf)
                return tail.done
        return False

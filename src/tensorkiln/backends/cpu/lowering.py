"""Lowering a graph to a program."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core import dtypes
from ...core.primitive import Primitive
from ...core.values import Spec
from ...graph.ir import Constant, Graph, Input, Node, Result, in_order
from ...kernels.expression import REDUCTIONS, Expression, Term
from ...native.target import Target
from ...prims.elementwise import maximum, minimum
from ...prims.slicing import Concat, Update
from ..buffer import Buffer, leading_order
from ..fusion import Group, Schedule, is_elementwise
from . import (  # noqa: F401  (They register their rules.)
    attention,
    boxes,
    convolution,
    embedding,
    indexed,
    integer,
    movement,
    pooling,
    products,
    scans,
    weighted,
)
from .layouts import expected_layouts
from .loops import run_map
from .program import Program, UnsupportedError
from .reductions import run_reductions, run_row_program
from .rules import rule_for
from .tail import Tail

# Longer rows leave the nearer caches between passes, and too few of them may not occupy every thread.
_LONGEST_ROW = 1 << 14
# Each literal makes a kernel of its own.
_LARGEST_LITERAL = 8


def _suits_rows(
    target: Target, layouts: Callable[[], Mapping[Node, Buffer]], node: Node, axes: tuple[int, ...]
) -> bool:
    """Whether `axes` make short rows that are innermost in memory."""
    shape = node.spec.shape
    if not target.lanes <= math.prod(shape[axis] for axis in axes) <= _LONGEST_ROW or 0 in shape:
        return False
    order = [axis for axis in layouts()[node].order() if shape[axis] > 1]
    return all(axis in axes for axis in order[min(order.index(axis) for axis in axes if shape[axis] > 1) :])


def _operands(node: Node) -> tuple[Sequence[Node], int | None]:
    """Those that are read, and a literal one. A clamp to a known bound is one instruction and not three."""
    if node.op is maximum or node.op is minimum:
        bound = node.args[1]
        if isinstance(bound.op, Constant) and not bound.spec.shape:
            number = float(bound.op.array)
            if number in range(_LARGEST_LITERAL + 1) and math.copysign(1, number) > 0:
                return node.args[:1], int(number)
    return node.args, None


def has_kernel(prim: Primitive[Any], specs: Sequence[Spec]) -> bool:
    """Whether `prim` has a rule of its own. A composite with none is lowered through its decomposition."""
    return rule_for(prim, specs) is not None


def lower_graph(program: Program, graph: Graph, inputs: Sequence[Buffer], donated: int = 0) -> list[Buffer]:
    """Append the steps that compute the outputs. The first `donated` may be computed in their inputs."""
    return _Lowering(program, graph, inputs, donated).run()


class _Lowering:
    def __init__(self, program: Program, graph: Graph, inputs: Sequence[Buffer], donated: int) -> None:
        self.program, self.graph = program, graph
        self.buffers: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
        self.replaces = dict(zip(graph.outputs[:donated], graph.inputs, strict=False))
        nodes = graph.nodes()
        layouts = functools.cache(functools.partial(expected_layouts, program.target, graph, nodes, inputs))
        self.schedule = Schedule(graph, nodes, functools.partial(_suits_rows, program.target, layouts))
        # Products that wait for the elementwise group which alone reads them.
        self.waiting: dict[Node, None] = {}

    def run(self) -> list[Buffer]:
        for step in self.schedule.steps:
            if isinstance(step, Group):
                self._lower_group(step)
            elif self._can_wait(step):
                for arg in step.args:
                    self._buffer(arg)
                self.waiting[step] = None
            elif not isinstance(step.op, Input):
                self._lower_node(step)
        return [self._buffer(node) for node in self.graph.outputs]

    def _can_wait(self, node: Node) -> bool:
        rule = rule_for(node.op, [arg.spec for arg in node.args])
        if rule is None or not rule.takes_tail or node.spec.dtype not in (dtypes.float32, dtypes.int32):
            return False
        return node not in self.schedule.outputs and all(
            is_elementwise(user.op) for user in self.schedule.users[node]
        )

    def _buffer(self, node: Node) -> Any:
        if node in self.waiting:
            self._lower_node(node)
        return self.buffers[node]

    def _lower_node(self, node: Node, fused: Sequence[Node] = (), **options: Tail) -> None:
        self.waiting.pop(node, None)
        args = [self._buffer(arg) for arg in node.args]
        if isinstance(node.op, Constant):
            self.buffers[node] = self.program.constant(node.op.array)
            return
        if isinstance(node.op, Result):
            self.buffers[node] = args[0][node.op.index]
            return
        self.program.origin = (node, *fused)
        self.program.donated = {args[0].block} if self._may_overwrite(node) else set()
        if self.program.donated:
            self.program.derived.clear()
        try:
            if (rule := rule_for(node.op, args)) is None:
                raise UnsupportedError
            self.buffers[node] = rule.lower(self.program, node.op, *args, **options)
        except UnsupportedError as error:
            error.node = node
            raise

    def _may_overwrite(self, node: Node) -> bool:
        """Whether `node` is an update of a value that has its memory to itself, and no reader to come."""
        if not isinstance(node.op, Update):
            return False
        old = node.args[0]
        owned = (
            isinstance(old.op, Update | Concat) or is_elementwise(old.op) or self.replaces.get(node) is old
        )
        if not owned or old in self.schedule.outputs or old in node.args[1:]:
            return False
        block = self.buffers[old].block
        return all(
            user is node or (isinstance(done := self.buffers.get(user), Buffer) and done.block is not block)
            for user in self.schedule.users[old]
        )

    def _finish_readers(self, olds: Sequence[Node]) -> None:
        """Lower the waiting products that read state which is about to be replaced."""
        blocks = {self.buffers[old].block for old in olds}
        for node in list(self.waiting) if blocks else ():
            if any(self.buffers[arg].block in blocks for arg in node.args):
                self._buffer(node)

    def _lower_group(self, group: Group) -> None:
        inner = in_order(group.roots, lambda node: node in self.buffers or node in self.waiting)
        computed = set(inner)
        leaves = list(
            dict.fromkeys(arg for node in inner for arg in _operands(node)[0] if arg not in computed)
        )
        # The graph's first inputs decide the layout, so that a parameter keeps its own through an update.
        leaves.sort(key=lambda node: node.op.position if isinstance(node.op, Input) else math.inf)
        expression = self._expression(leaves, inner, group.roots)
        if self._offer_as_tail(group, expression, leaves, inner):
            return
        self._finish_readers([self.replaces[root] for root in group.roots if root in self.replaces])
        inputs = [self._buffer(leaf).broadcast(group.shape) for leaf in leaves]
        self.program.origin = inner
        if group.only_reduces or self._only_plain_reductions(expression):
            outputs = run_reductions(self.program, expression, inputs, group.axes)
        else:
            outputs = self._run_map(group, expression, inputs)
        self.buffers.update(zip(group.roots, outputs, strict=True))

    def _run_map(self, group: Group, expression: Expression, inputs: Sequence[Buffer]) -> list[Buffer]:
        order = leading_order(inputs)
        whole = all(root.spec.shape == group.shape for root in group.roots)
        if whole and not any(term.op in REDUCTIONS for term in expression.terms):
            outputs = [self.program.empty(root.spec.shape, root.spec.dtype, order) for root in group.roots]
            run_map(self.program, expression, inputs, outputs)
            return outputs
        order = tuple(sorted(order, key=lambda axis: axis in group.axes))
        outputs = [self.program.empty(root.spec.shape, root.spec.dtype, order) for root in group.roots]
        spread = [output.broadcast(group.shape) for output in outputs]
        run_row_program(self.program, expression, inputs, spread, group.axes)
        return outputs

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
            args, literal = _operands(node)
            terms.append(Term(op.name, node.spec.dtype.name, tuple(index[arg] for arg in args), literal))
        if not self.program.target.converts_halves and any(term.dtype == "float16" for term in terms):
            raise UnsupportedError
        return Expression(tuple(terms), tuple(index[root] for root in roots))

    def _offer_as_tail(
        self, group: Group, expression: Expression, leaves: Sequence[Node], inner: Sequence[Node]
    ) -> bool:
        root, schedule = group.roots[0], self.schedule
        if len(group.roots) > 1 or any(term.op in REDUCTIONS for term in expression.terms):
            return False
        for leaf in leaves:
            if (
                leaf in self.waiting
                and leaf.spec.shape == root.spec.shape
                # Integer sums are never stored, so their tail may give any dtype.
                and leaf.spec.dtype in (root.spec.dtype, dtypes.int32)
                and schedule.feeds_only(leaf, set(inner), root)
            ):
                others = [
                    None if node is leaf else self._buffer(node).broadcast(group.shape) for node in leaves
                ]
                tail = Tail(expression, others)
                self._lower_node(leaf, inner, tail=tail)
                if tail.done:
                    self.buffers[root] = self.buffers.pop(leaf)
                return tail.done
        return False

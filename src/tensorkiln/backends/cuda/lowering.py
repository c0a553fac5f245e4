"""Lowering a graph to a program."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ...core.primitive import Primitive
from ...core.values import Spec
from ...graph.backend import UnsupportedError
from ...graph.ir import Constant, Graph, Input, Node, Result, in_order
from ...prims.broadcast import Reduction
from ...prims.embedding.bags import LookUpBags, SampleWeightGrad, StepRows
from ..buffer import Block, Buffer, leading_order
from ..fusion import Group, Schedule, is_elementwise
from . import (  # noqa: F401  (They register their rules.)
    bags,
    movement,
    norms,
    ordering,
    products,
    row_steps,
    sampling,
    sorting,
    windows,
)
from .driver import Driver
from .groups import copied, copy_into, run_map, run_reducing
from .program import Program
from .rules import rule_for

# A block of threads passes over a row several times, so longer rows would leave the caches.
_LONGEST_ROW = 1 << 13


def supports(prim: Primitive[Any], specs: Sequence[Spec], driver: Driver) -> bool:
    return is_elementwise(prim) or isinstance(prim, Reduction) or rule_for(prim, specs, driver) is not None


def _suits_rows(node: Node, axes: tuple[int, ...]) -> bool:
    shape = node.spec.shape
    is_last = axes == tuple(range(len(shape) - len(axes), len(shape)))
    return is_last and 0 not in shape and 1 < math.prod(shape[axis] for axis in axes) <= _LONGEST_ROW


def lower_graph(
    program: Program, graph: Graph, inputs: Sequence[Buffer], donated: int
) -> list[Buffer | None]:
    """Append the steps of `graph`. The first `donated` outputs are None if they replace their inputs."""
    buffers: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    olds = dict(zip(graph.outputs[:donated], inputs, strict=False))
    schedule = Schedule(graph, graph.nodes(), _suits_rows)
    in_place = {step for at in range(donated) for step in _steps_in_place(graph, schedule, at, inputs[at])}
    for step in schedule.steps:
        if isinstance(step, Group):
            buffers.update(zip(step.roots, _lower_group(program, step, buffers, olds), strict=True))
        elif not isinstance(step.op, Input):
            args = [buffers[arg] for arg in step.args]
            if step in in_place and all(x is step or x in buffers for x in schedule.users[step.args[0]]):
                program.donated.add(args[0].block)
            buffers[step] = _lower_node(program, step, args)
            if step in in_place:
                program.donated.discard(args[0].block)
    results = [_in_memory(program, buffers[node]) for node in graph.outputs]
    readers = collections.Counter(x.block for x in results)
    done = [_overwrite(program, inputs[at], results[at], readers) for at in range(donated)]
    return [None if at < donated and done[at] else x for at, x in enumerate(results)]


def _steps_in_place(graph: Graph, schedule: Schedule, at: int, old: Buffer) -> list[Node]:
    """The steps from donated embedding tables to their new value, if nothing has a view of them."""
    chain = [graph.outputs[at]]
    while isinstance(chain[-1].op, StepRows):
        chain.append(chain[-1].args[0])
    if len(chain) == 1 or chain[-1] is not graph.inputs[at] or old.distinct < old.size:
        return []
    readers = [user.op for node in chain for user in schedule.users.get(node, ())]
    only_read = all(isinstance(op, LookUpBags | SampleWeightGrad | StepRows) for op in readers)
    return chain[:-1] if only_read and sum(map(graph.outputs.count, chain)) == 1 else []


def _in_memory(program: Program, x: Buffer) -> Buffer:
    return copied(program, x.view((), ())).broadcast(x.shape) if x.block in program.by_value else x


def _lower_node(program: Program, node: Node, args: Sequence[Any]) -> Any:
    if isinstance(node.op, Constant):
        return program.constant(node.op.array)
    if isinstance(node.op, Result):
        return args[0][node.op.index]
    try:
        if (rule := rule_for(node.op, [arg.spec for arg in node.args], program.driver)) is None:
            raise UnsupportedError
        return rule.lower(program, node.op, *args)
    except UnsupportedError as error:
        error.node = node
        raise


def _lower_group(
    program: Program, group: Group, buffers: dict[Node, Any], olds: dict[Node, Buffer]
) -> list[Buffer]:
    inner = in_order(group.roots, buffers.__contains__)
    leaves = {
        arg: buffers[arg].broadcast(group.shape) for node in inner for arg in node.args if arg in buffers
    }
    if any(isinstance(node.op, Reduction) or node.spec.shape != group.shape for node in inner):
        return run_reducing(program, leaves, group.roots, group.axes)
    # New state keeps the layout of the old, so that it can take its place.
    replaced = [olds[root] for root in group.roots if root in olds and olds[root].shape == group.shape]
    order = leading_order(replaced or list(leaves.values()))
    roots = {root: program.empty(group.shape, root.spec.dtype, order) for root in group.roots}
    run_map(program, leaves, roots)
    return list(roots.values())


def _overwrite(program: Program, old: Buffer, new: Buffer, results: Mapping[Block, int]) -> bool:
    """Arrange for `new` to end up in the memory of `old`, if that is safe. `results` counts their blocks."""
    if old.block in program.by_value or old.distinct < old.size:
        return False
    if results[old.block]:
        return new == old and results[old.block] == 1
    if (new.shape, new.dtype) != (old.shape, old.dtype):
        return False
    if results[new.block] == 1 and _can_compute_over(program, old, new):
        program.aliases[new.block] = old.block
    else:
        copy_into(program, old, new)
    return True


def _can_compute_over(program: Program, old: Buffer, new: Buffer) -> bool:
    """Whether one elementwise step makes `new`, after which nothing reads `old`, and no check can fail."""
    if new.block not in program.spans or new.block.size != new.size * new.dtype.itemsize:
        return False
    first, last_read = program.spans[new.block][0], program.spans.get(old.block, (-1, -1))[1]
    operands, results = program.steps[first].pointwise or ((), ())
    if new not in results or not new.same_layout(old) or max(last_read, program.last_check) > first:
        return False
    return all(not x.offset and x.same_layout(old) for x in operands if x.block is old.block)

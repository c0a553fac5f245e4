"""Kernels for fused groups: elementwise work, and reductions with the work before and after them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core import dtypes
from ...core.dtypes import DType
from ...core.values import Spec
from ...graph.ir import Input, Node, in_order
from ...prims.broadcast import Reduction
from ...prims.pointwise import Cast
from ..buffer import Buffer, joint_axes, leading_order
from . import scalars
from .kernel import THREADS, Kernel
from .program import Program

# A reduction is cut into parts until it has this many blocks, or its threads have only a few terms each.
_ENOUGH_BLOCKS = 1024
_FEWEST_TERMS = 32
# Sums are rounded at each term, so one thread's run stays short.
_MOST_TERMS = 2048
# Threads that read adjacent elements together.
WARP = 32


def _compute(
    k: Kernel,
    roots: Sequence[Node],
    leaves: Mapping[Node, Buffer],
    at: Sequence[str],
    known: Mapping[Node, str],
) -> list[str]:
    """Variables with the `roots` at one position."""
    names = dict(known)

    def name_of(node: Node) -> str:
        if node not in names:
            names[node] = k.load(leaves[node], at)
        return names[node]

    for node in in_order(roots, lambda node: node in leaves or node in known):
        text = scalars.formula(node.op, node.args[-1].spec.dtype, list(map(name_of, node.args)))
        names[node] = k.number(node.spec.dtype, scalars.rounded(text, node.spec.dtype))
    return list(map(name_of, roots))


def _merged(buffers: Sequence[Buffer], *parts: Sequence[int]) -> tuple[list[Buffer], list[int]]:
    """Views in which each part of the axes has become as few as can be, and how many those are."""
    walks = [joint_axes(buffers, part) for part in parts]
    axes = [axis for walk in walks for axis in walk]
    shape = [axis.length for axis in axes]
    views = [buffer.view(shape, [axis.strides[i] for axis in axes]) for i, buffer in enumerate(buffers)]
    return views, list(map(len, walks))


def run_map(program: Program, leaves: Mapping[Node, Buffer], roots: Mapping[Node, Buffer]) -> None:
    """Compute `roots` from `leaves`. All the buffers have one shape."""
    outputs = list(roots.values())
    views, _ = _merged([*leaves.values(), *outputs], outputs[0].order())
    k = Kernel(program)
    with k.each(views[0].shape) as at:
        values = _compute(k, list(roots), dict(zip(leaves, views, strict=False)), at, {})
        for view, value in zip(views[len(leaves) :], values, strict=True):
            k.store(view, at, value)
    k.launch(pointwise=(list(leaves.values()), outputs))


def _stand_in(buffer: Buffer) -> Node:
    return Node(Input(0), (), Spec(buffer.shape, buffer.dtype))


def copy_into(program: Program, target: Buffer, source: Buffer) -> Buffer:
    """Store `source` in `target`, converting its dtype."""
    leaf = _stand_in(source)
    root = leaf if source.dtype == target.dtype else Node.apply(Cast(target.dtype), leaf)
    run_map(program, {leaf: source.broadcast(target.shape)}, {root: target})
    return target


def copied(
    program: Program, x: Buffer, order: Sequence[int] | None = None, dtype: DType | None = None
) -> Buffer:
    """`x` in new memory, by default with its own order of axes and dtype."""
    out = program.empty(x.shape, x.dtype if dtype is None else dtype, x.order() if order is None else order)
    return copy_into(program, out, x)


class _Tiling(NamedTuple):
    """A block takes `slots` rows. `lanes` threads share each of a row's `parts`."""

    rows: int
    length: int
    lanes: int
    slots: int
    parts: int
    # True if neighbouring threads go along a row, and false if across rows.
    along: bool


def power_of_two(least: int, most: int) -> int:
    return min(1 << max(least - 1, 0).bit_length(), most)


def _tile(rows: int, length: int, along: bool, may_split: bool) -> _Tiling:
    wanted = -(-length // 4)
    if along:
        lanes = power_of_two(max(wanted, min(length, WARP)), THREADS)
        slots = power_of_two(rows, THREADS // lanes)
    else:
        lanes = power_of_two(wanted, THREADS // power_of_two(rows, WARP))
        slots = power_of_two(rows, THREADS // lanes)
    terms, blocks = -(-length // lanes), max(-(-rows // slots), 1)
    parts = max(min(_ENOUGH_BLOCKS // blocks, terms // _FEWEST_TERMS), -(-terms // _MOST_TERMS), 1)
    return _Tiling(rows, length, lanes, slots, parts if may_split else 1, along)


def run_reducing(
    program: Program, leaves: Mapping[Node, Buffer], roots: Sequence[Node], axes: Sequence[int]
) -> list[Buffer]:
    """Compute `roots`, each of which has the shape of the `leaves` or that shape reduced along `axes`."""
    inputs = list(leaves.values())
    shape, order = inputs[0].shape, leading_order(inputs)
    kept, reduced = [axis for axis in order if axis not in axes], [axis for axis in order if axis in axes]
    reductions = [node for node in in_order(roots, leaves.__contains__) if isinstance(node.op, Reduction)]
    along = next((axis in axes for axis in order[::-1] if shape[axis] > 1), True)
    rows, length = (math.prod(shape[axis] for axis in part) for part in (kept, reduced))
    passes = _passes(reductions, leaves)
    tiling = _tile(rows, length, along, set(roots) == set(reductions) and len(passes) == 1)
    if tiling.parts == 1:
        outputs = [program.empty(root.spec.shape, root.spec.dtype, order) for root in roots]
        _run_rows(program, leaves, dict(zip(roots, outputs, strict=True)), passes, kept, reduced, tiling)
        return outputs
    # Each part leaves its result at its own place along a new first axis, which is then reduced.
    stacked = (0, *[axis + 1 for axis in order])
    partials = [
        program.empty((tiling.parts, *root.spec.shape), dtypes.widened(root.spec.dtype), stacked)
        for root in roots
    ]
    firsts = {root: x.view(x.shape[1:], x.strides[1:]) for root, x in zip(roots, partials, strict=True)}
    _run_rows(program, leaves, firsts, passes, kept, reduced, tiling)
    stand_ins = {_stand_in(partial): partial for partial in partials}
    totals = [
        Node.apply(type(root.op)((0,)), leaf)  # type: ignore[arg-type, call-arg]
        for root, leaf in zip(roots, stand_ins, strict=True)
    ]
    ends = [
        total if total.spec.dtype == root.spec.dtype else Node.apply(Cast(root.spec.dtype), total)
        for total, root in zip(totals, roots, strict=True)
    ]
    return [x.view(x.shape[1:], x.strides[1:]) for x in run_reducing(program, stand_ins, ends, (0,))]


def _passes(reductions: Sequence[Node], leaves: Mapping[Node, Buffer]) -> list[list[Node]]:
    """The reductions of each pass over a row: those that need only the results of earlier passes."""
    depths: dict[Node, int] = {}
    for node in in_order(reductions, leaves.__contains__):
        depths[node] = max(depths.get(arg, 0) for arg in node.args) + isinstance(node.op, Reduction)
    return [
        [node for node in reductions if depths[node] == depth + 1]
        for depth in range(max(depths.values(), default=0))
    ]


def _run_rows(
    program: Program,
    leaves: Mapping[Node, Buffer],
    roots: Mapping[Node, Buffer],
    passes: Sequence[Sequence[Node]],
    kept: Sequence[int],
    reduced: Sequence[int],
    tiling: _Tiling,
) -> None:
    shape = next(iter(leaves.values())).shape
    views, (rank, _) = _merged(
        [*leaves.values(), *[x.broadcast(shape) for x in roots.values()]], kept, reduced
    )
    inputs, outputs = (
        dict(zip(leaves, views, strict=False)),
        dict(zip(roots, views[len(leaves) :], strict=True)),
    )
    outer, inner = views[0].shape[:rank], views[0].shape[rank:]
    k = Kernel(program)
    lanes, slots, parts = k.size(tiling.lanes), k.size(tiling.slots), k.size(tiling.parts)
    lane = k.let("index", f"threadIdx.x % {lanes}" if tiling.along else f"threadIdx.x / {slots}")
    slot = k.let("index", f"threadIdx.x / {lanes}" if tiling.along else f"threadIdx.x % {slots}")
    row, part = (
        k.let("index", f"blockIdx.x / {parts} * {slots} + {slot}"),
        k.let("index", f"blockIdx.x % {parts}"),
    )
    # Threads past the last row read nothing, but must still reach every barrier.
    inside = k.let("bool", f"{row} < {k.size(tiling.rows)}")
    walk = (
        k.let("index", f"{inside} ? {k.size(tiling.length)} : 0"),
        f"{part} * {lanes} + {lane}",
        f"{parts} * {lanes}",
    )
    where = k.unravel(row, outer)
    known: dict[Node, str] = {}
    for nodes in passes:
        totals = {
            node: k.number(node.spec.dtype, scalars.identity(_name(node), node.spec.dtype)) for node in nodes
        }
        with k.loop(*walk) as step:
            terms = _compute(
                k, [node.args[0] for node in nodes], inputs, where + k.unravel(step, inner), known
            )
            for (node, total), term in zip(totals.items(), terms, strict=True):
                k.combine(scalars.COMBINERS[_name(node)], node.spec.dtype, total, term)
        for node, total in totals.items():
            operation = scalars.COMBINERS[_name(node)]
            across_lanes(k, operation, node.spec.dtype, total, lane, lanes, "1" if tiling.along else slots)
            known[node] = (
                total
                if tiling.parts > 1
                else k.number(node.spec.dtype, scalars.rounded(total, node.spec.dtype))
            )
    whole = [root for root in roots if root.spec.shape == shape and tiling.length != 1]
    if whole:
        with k.loop(*walk) as step:
            at = where + k.unravel(step, inner)
            for root, value in zip(whole, _compute(k, whole, inputs, at, known), strict=True):
                k.store(outputs[root], at, value)
    per_row, at = [root for root in roots if root not in whole], where + ["0"] * len(inner)
    with k.block(f"if ({inside} && {lane} == 0)"):
        for root, value in zip(per_row, _compute(k, per_row, inputs, at, known), strict=True):
            x = outputs[root]
            k.store(
                x.view((tiling.parts, *x.shape), (tiling.rows * (tiling.parts > 1), *x.strides)),
                [part, *at],
                value,
            )
    k.launch((-(-tiling.rows // tiling.slots) * tiling.parts, tiling.lanes * tiling.slots))


def _name(node: Node) -> str:
    op: Any = node.op
    return str(op.name)


def across_lanes(
    k: Kernel, operation: str, dtype: DType, total: str, lane: str, lanes: str, spacing: str
) -> None:
    """Give every lane of a row the row's `total`, by a tree whose order is fixed."""
    shared = k.shared(dtype)
    own = f"{shared}[threadIdx.x]"
    k.line(f"{own} = {total};")
    k.line("__syncthreads();")
    with k.block(f"for (index half = {lanes} / 2; half > 0; half /= 2)"):
        with k.block(f"if ({lane} < half)"):
            k.combine(operation, dtype, own, f"{shared}[threadIdx.x + half * {spacing}]")
        k.line("__syncthreads();")
    k.line(f"{total} = {shared}[threadIdx.x - {lane} * {spacing}];")
    k.line("__syncthreads();")

"""Whole Jacobians and Hessians: products with the Jacobian, mapped over the rows of an identity matrix."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.values import Value
from ..prims.broadcast import or_zeros, spread
from ..prims.shape import move_axis, reshape
from ..prims.slicing import Concat, slice_axis
from ..transforms.batching import Batched, Batching, Randomness
from .calls import Argnums, Call, Function, checked_chunk_size, entered, named_after
from .derivatives import Recorded, pushed


def _basis(points: Sequence[Value], rows: range) -> Iterator[Value]:
    """Some rows of the identity over all elements of `points`, cut into one stack per point."""
    start = 0
    for point in points:
        block = np.eye(len(rows), point.size, rows.start - start, point.dtype)
        yield block.reshape(len(rows), *point.shape)
        start += point.size


def _blocks(stack: Value, points: Sequence[Value]) -> list[Value]:
    """Cut the first axis of `stack` into the elements of each point."""
    if len(points) == 1:
        return [stack]
    edges = itertools.accumulate([point.size for point in points], initial=0)
    return [slice_axis(stack, 0, range(start, stop)) for start, stop in itertools.pairwise(edges)]


def _pull_rows(recorded: Recorded, rows: range, retain: bool) -> list[Value]:
    stacks = list(_basis(recorded.outputs, rows))
    if len(rows) == 1:
        grads = recorded.pull([reshape(stack, stack.shape[1:]) for stack in stacks], retain)
        return [reshape(grad, (1, *grad.shape)) for grad in grads]
    batching = Batching(len(rows))
    with entered(batching):
        grads = recorded.pull([Batched(batching, stack) for stack in stacks], retain)
    return [spread(len(rows), batching.with_mapped_axis(grad)) for grad in grads]


def _nested(call: Call, blocks: Sequence[Sequence[Value]], outputs: Sequence[Value]) -> Any:
    """The nest of outputs, each holding a nest of inputs, from `blocks[output][input]`."""
    return call.output_tree.build(
        call.like_inputs([reshape(x, out.shape + at.shape) for x, at in zip(row, call.primals, strict=True)])
        for row, out in zip(blocks, outputs, strict=True)
    )


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The function that gives the Jacobian of `func` by reverse mode, `chunk_size` rows at a time.

    Each block has an output's shape followed by an input's. This suits few outputs and many inputs.
    """
    chunk_size = checked_chunk_size("jacrev", chunk_size)

    @named_after("jacrev", func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = Call("jacrev", func, args, kwargs, argnums, has_aux)
        recorded = Recorded(call)
        call.require_floats(recorded.outputs)
        count = sum(output.size for output in recorded.outputs)
        step = chunk_size or max(count, 1)
        chunks = [
            _pull_rows(recorded, range(start, min(start + step, count)), retain=start + step < count)
            for start in range(0, max(count, 1), step)
        ]
        stacks = chunks[0] if len(chunks) == 1 else [Concat(0)(*parts) for parts in zip(*chunks, strict=True)]
        blocks = list(zip(*[_blocks(stack, recorded.outputs) for stack in stacks], strict=True))
        found = _nested(call, blocks, recorded.outputs)
        return (found, call.like_aux(recorded.aux)) if has_aux else found

    return jacobian


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Like `jacrev`, by forward mode, which suits few inputs. `randomness` is as in `vmap`."""
    Randomness("jacfwd", randomness)

    @named_after("jacfwd", func)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = Call("jacfwd", func, args, kwargs, argnums, has_aux)
        count = sum(primal.size for primal in call.primals)
        batching = Batching(count, Randomness("jacfwd", randomness))
        with entered(batching):
            basis = [Batched(batching, stack) for stack in _basis(call.primals, range(count))]
            outputs, tangents, aux = pushed(call, basis)
            columns = list(map(or_zeros, tangents, outputs))
        call.require_floats(outputs)
        stacks = [spread(count, batching.with_mapped_axis(column)) for column in columns]
        blocks = [[move_axis(x, 0, x.ndim - 1) for x in _blocks(stack, call.primals)] for stack in stacks]
        found = _nested(call, blocks, outputs)
        if not has_aux:
            return found
        firsts = [reshape(slice_axis(batching.with_mapped_axis(x), 0, range(1)), x.shape) for x in aux]
        return found, call.like_aux(firsts)

    return jacobian


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the second derivatives of `func`, by forward mode over reverse mode."""
    return jacfwd(jacrev(func, argnums), argnums)

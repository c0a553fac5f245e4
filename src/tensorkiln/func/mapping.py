"""`vmap`: a function of one example, applied to a whole batch at once."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import ArgumentError, AxisError, DTypeError, ShapeError
from ..core.values import Value
from ..prims.broadcast import spread
from ..prims.shape import move_axis
from ..prims.slicing import Concat, slice_axis
from ..transforms.batching import Batched, Batching, Randomness
from ..transforms.tape import settled
from .calls import Function, checked_chunk_size, entered, named_after
from .frontends import front_end, is_tensor, stamps_of, tensors_like, values_of, written
from .trees import flatten


def _axis(option: str, dim: Any, ndim: int, subject: str) -> int:
    if not hasattr(dim, "__index__"):
        raise DTypeError(f"vmap: {option} must hold integers or None, not {dim!r}")
    if not -ndim <= dim < ndim:
        hint = f"use an axis from {-ndim} to {ndim - 1}" if ndim else "use None, as a scalar has no axes"
        raise AxisError(f"vmap: {option} has {dim} for {subject}; {hint}")
    return operator.index(dim) % ndim


class _MappedCall:
    """One call of a mapped function, which runs once for each chunk of examples."""

    def __init__(self, func: Function, args: Sequence[Any], kwargs: Mapping[str, Any], in_dims: Any) -> None:
        self.func, self.kwargs = func, kwargs
        self.leaves, self.tree = flatten(args)
        dims = self.tree.match("vmap: in_dims", in_dims, spread=True)
        self.places = [at for at, dim in enumerate(dims) if dim is not None]
        self.inputs = [self.leaves[at] for at in self.places]
        if not self.inputs:
            raise ArgumentError("vmap: nothing is mapped; pass a tensor by position, and an axis in in_dims")
        values = values_of("vmap: an argument whose entry in in_dims is not None", self.inputs)
        self.axes = [
            _axis("in_dims", dims[at], x.ndim, f"an argument of shape {x.shape}")
            for at, x in zip(self.places, values, strict=True)
        ]
        self.stacks = [move_axis(x, axis, 0) for x, axis in zip(values, self.axes, strict=True)]
        sizes = [stack.shape[0] for stack in self.stacks]
        if len(set(sizes)) > 1:
            raise ShapeError(
                f"vmap: the mapped axes must have one length, but have {sizes}; "
                "choose the batch axes with in_dims, and use None for an argument that all examples share"
            )
        self.size, self.sources = sizes[0], list(self.inputs)

    def run(self, batching: Batching, out_dims: Any) -> tuple[list[Value], dict[int, Value]]:
        """The chunk's output tensors, stacked along their first axis, and the inputs that it wrote to."""
        stacks, size = self.stacks, batching.size
        if size < self.size:
            stacks = [slice_axis(stack, 0, range(batching.first, batching.first + size)) for stack in stacks]
        with entered(batching):
            inner = tensors_like([Batched(batching, stack) for stack in stacks], self.inputs, self.sources)
            stamps, leaves = stamps_of(inner), self.leaves.copy()
            for at, tensor in zip(self.places, inner, strict=True):
                leaves[at] = tensor
            self.outputs, self.output_tree = flatten(self.func(*self.tree.build(leaves), **self.kwargs))
            self._read_out_dims(out_dims)
            changed = written(inner, stamps)
            tensors = [self.outputs[at] for at in self.dims] + [inner[at] for at in changed]
            values = values_of("vmap: an output whose entry in out_dims is not None", tensors)
            values = [settled(value, batching) for value in values]
        self.sources += tensors
        found = []
        for value, dim in zip(values, [*self.dims.values(), *[0] * len(changed)], strict=True):
            if dim is None and batching.maps(value):
                raise ArgumentError("vmap: out_dims has None for an output that differs between examples")
            found.append(value if dim is None else spread(size, batching.with_mapped_axis(value)))
        return found[: len(self.dims)], dict(zip(changed, found[len(self.dims) :], strict=True))

    def _read_out_dims(self, out_dims: Any) -> None:
        if self.output_tree.kind is None and isinstance(out_dims, tuple) and len(out_dims) == 1:
            out_dims = out_dims[0]
        dims = self.output_tree.match("vmap: out_dims", out_dims, spread=True)
        # By position among the outputs. Those that are left out pass through as they are.
        self.dims = {at: dim for at, dim in enumerate(dims) if dim is not None or is_tensor(self.outputs[at])}

    def finish(self, chunks: Sequence[tuple[list[Value], dict[int, Value]]]) -> Any:
        for at in chunks[0][1]:
            new = _joined([writes[at] for _, writes in chunks], self.axes[at])
            front_end(self.inputs[at]).write(self.inputs[at], new)
        leaves = self.outputs.copy()
        for (at, dim), *parts in zip(self.dims.items(), *[stacks for stacks, _ in chunks], strict=True):
            value = parts[0]
            if dim is not None:
                subject = f"an output of shape {value.shape[1:]} per example"
                value = _joined(parts, _axis("out_dims", dim, value.ndim, subject))
            leaves[at] = front_end(leaves[at]).make(value, leaves[at], self.sources)
        return self.output_tree.build(leaves)


def _joined(parts: Sequence[Value], axis: int) -> Value:
    return move_axis(parts[0] if len(parts) == 1 else Concat(0)(*parts), 0, axis)


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """The function that applies `func` along the axes `in_dims`, and stacks its outputs along `out_dims`.

    Both are nested like what they describe, or less deeply. None marks what all examples share, as
    keyword arguments always are. Random draws are an "error", the "same" for all examples, or
    "different". `chunk_size` examples run at a time, which bounds memory.
    """
    chunk_size = checked_chunk_size("vmap", chunk_size)
    Randomness("vmap", randomness)

    @named_after("vmap", func)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        call = _MappedCall(func, args, kwargs, in_dims)
        step = chunk_size or max(call.size, 1)
        draws = Randomness("vmap", randomness, chunked=step < call.size)
        return call.finish(
            [
                call.run(Batching(min(step, call.size - first), draws, first), out_dims)
                for first in range(0, max(call.size, 1), step)
            ]
        )

    return mapped

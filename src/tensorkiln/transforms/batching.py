"""Vectorisation of a function over a new first axis."""

from collections.abc import Callable, Sequence
from typing import Any

from ..core.errors import ShapeError, TransformError
from ..core.interpreter import Interpreter
from ..core.primitive import Composite, Primitive
from ..core.values import Array, Tracer, Value, spec_of
from ..prims.broadcast import spread
from ..prims.shape import reshape
from .tape import settled


class Batched(Tracer):
    """One example of `stacked`, whose first axis is the mapped one."""

    __slots__ = ("stacked",)

    def __init__(self, interpreter: Interpreter, stacked: Value) -> None:
        self.interpreter, self.stacked = interpreter, stacked
        self.shape, self.dtype = stacked.shape[1:], stacked.dtype

    def concrete(self) -> Array:
        raise TransformError(
            "a value under vmap differs between examples, so it cannot be read or branched on; "
            "use `where`, or return the value and read it afterwards"
        )


class Batching(Interpreter):
    name = "vmap"

    def __init__(self, size: int) -> None:
        self.size = size

    def with_mapped_axis(self, value: Value) -> Value:
        """`value` with a first axis, of length 1 if it is the same for all examples."""
        if type(value) is Batched and value.interpreter is self:
            return value.stacked
        return reshape(value, (1, *value.shape))

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        if isinstance(prim, Composite) and not prim.has_rule("batch"):
            return prim.expand(args)
        prim.infer(*map(spec_of, args))  # So that errors show the shapes of one example.
        out = prim.batch(self.size, *map(self.with_mapped_axis, args))
        return tuple(Batched(self, part) for part in out) if prim.multiple_results else Batched(self, out)


def vmap(
    function: Callable[..., Sequence[Value]], args: Sequence[Value], mapped: Sequence[bool]
) -> list[Value]:
    """Apply `function` along the first axis of the `mapped` arguments, and stack each of its results."""
    shapes = [arg.shape for arg, flag in zip(args, mapped, strict=True) if flag]
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
        raise ShapeError(
            f"vmap: the mapped arguments must share the length of a first axis, but have {shapes}"
        )
    batching = Batching(shapes[0][0])
    with batching.active():
        outs = function(
            *[Batched(batching, arg) if flag else arg for arg, flag in zip(args, mapped, strict=True)]
        )
    return [spread(batching.size, batching.with_mapped_axis(settled(out, batching))) for out in outs]

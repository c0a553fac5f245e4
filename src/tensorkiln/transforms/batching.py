"""Vectorisation of a function over a new first axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError, TransformError
from ..core.interpreter import Interpreter, check_alive
from ..core.primitive import Composite, Primitive
from ..core.values import Array, Tracer, Value, spec_of
from ..ops.norms import RunningStatistics
from ..ops.random import Key
from ..prims.broadcast import spread
from ..prims.random import threefry
from ..prims.shape import reshape
from .tape import settled


class Batched(Tracer):
    """One example of `stacked`, whose first axis is the mapped one."""

    __slots__ = ("stacked",)

    def __init__(self, interpreter: Interpreter, stacked: Value) -> None:
        self.interpreter, self.stacked = interpreter, stacked
        self.shape, self.dtype = stacked.shape[1:], stacked.dtype

    def concrete(self) -> Array:
        check_alive(self)
        raise TransformError(
            "a value under vmap differs between examples, so it cannot be read or branched on; "
            "use `where`, or return the value and read it afterwards"
        )


class Randomness:
    """What random draws mean in one call of a mapped function. All its chunks share this, and its keys."""

    def __init__(self, op: str, kind: str, chunked: bool = False) -> None:
        if kind not in ("error", "same", "different"):
            raise ArgumentError(f"{op}: randomness must be 'error', 'same' or 'different', not {kind!r}")
        self.op, self.kind, self.chunked = op, kind, chunked
        self.keys: list[Key] = []

    def check(self) -> None:
        if self.kind == "error":
            raise TransformError(
                f"{self.op}: the function draws random numbers; pass randomness='different' or 'same' "
                "to say whether the examples share them, or switch dropout off"
            )


class Batching(Interpreter):
    """Maps over `size` examples, numbered from `first`. Without `randomness`, they share their draws."""

    name = "vmap"

    def __init__(self, size: int, randomness: Randomness | None = None, first: int = 0) -> None:
        self.size, self.randomness, self.first, self._draws = size, randomness, first, 0

    def maps(self, value: Value) -> bool:
        return type(value) is Batched and value.interpreter is self

    def adapt_key(self, key: Key) -> Key:
        if (randomness := self.randomness) is None:
            return key
        randomness.check()
        if self._draws == len(randomness.keys):
            randomness.keys.append(key)
        key, self._draws = randomness.keys[self._draws], self._draws + 1
        if randomness.kind == "same":
            return key
        even = 2 * np.arange(self.first, self.first + self.size, dtype=dtypes.uint32)
        return threefry(*key, Batched(self, even)), threefry(*key, Batched(self, even + 1))

    def check_host_draw(self) -> None:
        if (randomness := self.randomness) is not None and (randomness.kind != "same" or randomness.chunked):
            raise TransformError(
                f"{randomness.op}: permutations, initialisers and new generators draw once for all examples, "
                "so they need randomness='same' and no chunk_size; or draw outside, and pass the result in"
            )

    def with_mapped_axis(self, value: Value) -> Value:
        """`value` with a first axis, of length 1 if it is the same for all examples."""
        if type(value) is Batched and value.interpreter is self:
            return value.stacked
        return reshape(value, (1, *value.shape))

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        if type(prim) is RunningStatistics and not (self.maps(args[0]) and self.maps(args[1])):
            raise TransformError(
                "vmap: batch norm cannot update one set of running statistics from many examples; use "
                "evaluation mode, track_running_stats=False or group norm, or map over the statistics too"
            )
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

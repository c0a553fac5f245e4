"""Collectives on many small values, packed so that they pay for few messages."""

from collections.abc import Callable, Iterator, Sequence

from ..core import dtypes
from ..core.values import Value
from ..prims.elementwise import div
from ..prims.pointwise import cast, widen
from ..prims.shape import reshape
from ..prims.slicing import Concat, Split
from .collectives import all_reduce, broadcast
from .group import Group, world

# Large enough to hide the latency of a network, and small enough that packing needs little memory.
BUCKET_BYTES = 16 << 20


def _buckets(values: Sequence[Value], limit: int) -> Iterator[list[int]]:
    """Positions of values that have one dtype, and either fit in `limit` bytes or are alone."""
    for dtype in dict.fromkeys(value.dtype for value in values):
        bucket: list[int] = []
        used = 0
        for position, value in enumerate(values):
            if value.dtype == dtype:
                if bucket and used + value.size * dtype.itemsize > limit:
                    yield bucket
                    bucket, used = [], 0
                bucket.append(position)
                used += value.size * dtype.itemsize
        yield bucket


def _packed(values: Sequence[Value], limit: int, apply: Callable[[Value], Value]) -> list[Value]:
    results = list(values)
    for bucket in _buckets(values, limit):
        flat = [reshape(values[position], (values[position].size,)) for position in bucket]
        joined = apply(flat[0] if len(flat) == 1 else Concat(0)(*flat))
        parts = Split(0, tuple(part.size for part in flat))(joined)
        for position, part in zip(bucket, parts, strict=True):
            results[position] = reshape(part, values[position].shape)
    return results


def _summary(values: Sequence[Value], label: str) -> str:
    # Hashes of integers are the same in every process.
    return f"{label or f'{len(values)} tensors'}, shapes #{hash(tuple(v.shape for v in values)) % 16**8:08x}"


def all_reduce_many(
    values: Sequence[Value],
    group: Group | None = None,
    mean: bool = False,
    label: str = "",
    bucket_bytes: int = BUCKET_BYTES,
) -> list[Value]:
    """The sum or mean of each value over the ranks, which must agree on the shapes and on `label`."""
    ranks, summary = group or world(), _summary(values, label)
    if ranks.size == 1:
        return list(values)

    def reduce(flat: Value) -> Value:
        if not mean:
            return all_reduce(flat, ranks, label=summary)
        # The sum of halves could overflow where their mean does not.
        dtype = flat.dtype if flat.dtype in dtypes.FLOATS else dtypes.float32
        return cast(div(all_reduce(widen(cast(flat, dtype)), ranks, label=summary), ranks.size), dtype)

    return _packed(values, bucket_bytes, reduce)


def broadcast_many(
    values: Sequence[Value], group: Group | None = None, bucket_bytes: int = BUCKET_BYTES
) -> list[Value]:
    """The root's values. Those of the other ranks must have the same shapes and dtypes."""
    ranks = group or world()
    if ranks.size == 1:
        return list(values)
    label = _summary(values, "")
    return _packed(values, bucket_bytes, lambda flat: broadcast(flat, ranks, label))

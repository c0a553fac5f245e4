"""Collectives that every rank calls alike. Each is differentiable, and runs in traces and replays.

A gradient is that of the sum of all ranks' losses, so each rank must also run the backward pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..core import dtypes
from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.primitive import Derivatives, Kept, Primitive
from ..core.shapes import check_axis, replace_axis
from ..core.values import Array, Placed, Shape, Spec, Tracer, Value
from ..prims.broadcast import spread, zeros_like
from ..prims.effects import host_call
from ..prims.elementwise import equal, where
from ..prims.reduce import Prod
from ..prims.shape import move_axis, reshape, stop_gradient
from ..prims.slicing import Concat
from ..transforms.custom import Pullback, call_with_derivative
from .errors import MismatchError
from .group import Group, world
from .nccl import DeviceTransport
from .transport import Reducer as Reducer
from .transport import Transport, register_transport

register_transport("a device", Placed, DeviceTransport)


def exchange(
    op: str,
    group: Group,
    x: Value,
    shape: Shape,
    move: Callable[[Transport, Array], Array],
    details: str | None = None,
) -> Value:
    """The result of `move`, which has `shape`, once the ranks agree on `op` and `details`. No derivative."""

    def run(array: Array) -> list[Array]:
        return [move(group.channel(op).ready(op, array, details), array)]

    return host_call(op, run, [x], [Spec(shape, x.dtype)], takes_placed=True)[0]


def _with_pullback(
    op: str, x: Value, forward: Callable[[Value], Value], pull: Callable[[Value], Value]
) -> Value:
    if not isinstance(x, Tracer):
        return forward(x)

    def pullback(grads: Derivatives) -> Derivatives:
        return [None if grads[0] is None else pull(grads[0])]

    def function(value: Value) -> tuple[list[Value], Pullback]:
        return [forward(value)], pullback

    return call_with_derivative(op, function, [x])[0]


def _check_summable(op: str, x: Value) -> None:
    if x.dtype == dtypes.bool_:
        raise DTypeError(f"{op}: booleans have no arithmetic; cast them to a number type first")


@dataclass(frozen=True)
class SumOverRanks(Primitive[Value]):
    """The commonest collective, as a primitive so that a call costs little. It is its own transpose."""

    has_effects = True
    op: str
    group: Group

    @property
    def name(self) -> str:
        return self.op

    def infer(self, x: Spec) -> Spec:
        return x

    def evaluate(self, args: Sequence[Any]) -> Value:
        x: Array = args[0]
        return x if self.group.size == 1 else self.group.channel(self.op).sum(self.op, x)

    def keeps(self, needed: Sequence[bool]) -> Kept:
        return Kept()

    def vjp(self, grad: Value, args: Sequence[Value], out: Value, needed: Sequence[bool]) -> Derivatives:
        return [self(grad)]

    def jvp(self, tangents: Derivatives, args: Sequence[Value], out: Value) -> Value | None:
        return None if tangents[0] is None else self(tangents[0])

    def batch(self, size: int, x: Value) -> Value:
        return self(spread(size, x))


def all_reduce(x: Value, group: Group | None = None, reducer: Reducer = "sum", label: str = "") -> Value:
    """The "sum", "prod", "max" or "min" over the ranks. They must also agree on `label`."""
    if reducer not in ("sum", "prod", "max", "min"):
        raise ArgumentError(f"all_reduce: the reducer must be 'sum', 'prod', 'max' or 'min', not {reducer!r}")
    op, ranks = f"all_reduce_{reducer}" + (label and f" ({label})"), group or world()
    if reducer in ("sum", "prod"):
        _check_summable(op, x)
    if ranks.size == 1:
        return x
    if reducer == "prod":
        return reshape(Prod((0,))(_stack(op, x, ranks)), x.shape)
    if reducer == "sum":
        return SumOverRanks(op, ranks)(x)
    fixed = stop_gradient(x)
    extreme = exchange(op, ranks, fixed, x.shape, lambda way, array: way.all_reduce(array, reducer))

    def pull(grad: Value) -> Value:
        # As in a reduction along an axis, every rank that ties gets the whole gradient.
        return where(equal(fixed, extreme), all_reduce(grad, ranks), 0)

    return _with_pullback(op, x, lambda value: extreme, pull)


def _stack(op: str, x: Value, group: Group) -> Value:
    def forward(value: Value) -> Value:
        return exchange(op, group, value, (group.size, *value.shape), lambda way, a: way.all_gather(a))

    return _with_pullback(op, x, forward, lambda grad: _own_sum(f"gradient of {op}", grad, group))


def _own_sum(op: str, x: Value, group: Group) -> Value:
    def forward(value: Value) -> Value:
        return exchange(op, group, value, value.shape[1:], lambda way, a: way.reduce_scatter(a))

    return _with_pullback(op, x, forward, lambda grad: _stack(f"gradient of {op}", grad, group))


def unstack(stacked: Value, axis: int) -> Value:
    """Join the entries of the first axis along their own `axis`."""
    count, *shape = stacked.shape
    return reshape(move_axis(stacked, 0, axis), replace_axis(tuple(shape), axis, count * shape[axis]))


def cut(op: str, x: Value, axis: int, count: int) -> Value:
    """`count` equal parts along `axis`, as the entries of a new first axis."""
    if x.shape[axis] % count:
        raise ShapeError(f"{op}: axis {axis} of {x.shape} cannot be shared equally among {count} ranks")
    return move_axis(reshape(x, replace_axis(x.shape, axis, count, x.shape[axis] // count)), axis, 0)


def with_axis(op: str, x: Value, axis: int) -> tuple[Value, int]:
    """`x`, as a vector if it is a scalar, and `axis` counted from the front."""
    x = reshape(x, x.shape or (1,))
    return x, check_axis(op, axis, x.shape)


def all_gather(x: Value, group: Group | None = None, axis: int = 0) -> Value:
    """The ranks' values, which have one shape, joined along `axis`."""
    (x, axis), ranks = with_axis("all_gather", x, axis), group or world()
    return x if ranks.size == 1 else unstack(_stack("all_gather", x, ranks), axis)


def reduce_scatter(x: Value, group: Group | None = None, axis: int = 0) -> Value:
    """This rank's share along `axis` of the sum over the ranks."""
    op = "reduce_scatter_sum"
    (x, axis), ranks = with_axis(op, x, axis), group or world()
    _check_summable(op, x)
    return x if ranks.size == 1 else _own_sum(f"{op} along axis {axis}", cut(op, x, axis, ranks.size), ranks)


def broadcast(x: Value, group: Group | None = None, label: str = "") -> Value:
    """The root's value. The other ranks give one of the same shape and dtype, whose gradient is zero."""
    op, ranks = "broadcast" + (label and f" ({label})"), group or world()
    if ranks.size == 1:
        return x

    def forward(value: Value) -> Value:
        return exchange(op, ranks, value, value.shape, lambda way, a: way.broadcast(a, 0))

    return _with_pullback(op, x, forward, lambda grad: _sum_on_root(grad, ranks))


def _sum_on_root(x: Value, group: Group) -> Value:
    def forward(value: Value) -> Value:
        total = all_reduce(value, group)
        return zeros_like(total) if group.rank else total

    return _with_pullback("gradient of broadcast", x, forward, lambda grad: broadcast(grad, group))


def all_to_all(x: Value, group: Group | None = None, split_axis: int = 0, concat_axis: int = 0) -> Value:
    """Send each rank its share along `split_axis`, and join what arrives along `concat_axis`."""
    op, ranks = "all_to_all", group or world()
    x, split_axis = with_axis(op, x, split_axis)
    concat_axis, ones = check_axis(op, concat_axis, x.shape), (1,) * ranks.size
    parts = cut(op, x, split_axis, ranks.size)
    return unstack(move_rows(f"{op} along axis {split_axis}", parts, ones, ones, ranks), concat_axis)


def move_rows(op: str, x: Value, sent: Sequence[int], received: Sequence[int], group: Group) -> Value:
    """`all_to_all_rows`, for counts that are known to fit those of the other ranks."""
    if group.size == 1:
        return x

    def forward(value: Value) -> Value:
        shape, rows = (sum(received), *value.shape[1:]), f"rows {Spec(value.shape[1:], value.dtype)}"
        return exchange(op, group, value, shape, lambda way, a: way.all_to_all(a, sent, received), rows)

    return _with_pullback(op, x, forward, lambda g: move_rows(f"gradient of {op}", g, received, sent, group))


def all_to_all_rows(
    x: Value, sent: Sequence[int], group: Group | None = None, received: Sequence[int] | None = None
) -> tuple[Value, list[int]]:
    """All-to-all of uneven parts: rank r gets the next `sent[r]` rows of `x`.

    Returns the rows that arrive, in the order of their ranks, and how many came from each. To send answers
    back, call it again with those counts. If `received` is given, the counts must equal it.
    """
    op, ranks, sent = "all_to_all_rows", group or world(), [int(count) for count in sent]
    if len(sent) != ranks.size or min(sent) < 0 or x.shape[:1] != (sum(sent),):
        raise ShapeError(f"{op}: counts {sent} do not share the rows of {x.shape} among {ranks.size} ranks")
    counts = ranks.all_to_all_objects(sent, op)
    if received is not None and list(received) != counts:
        raise MismatchError(f"{op}: expected {list(received)} rows from the ranks, but they send {counts}")
    return move_rows(op, x, sent, counts, ranks), counts


def all_gather_rows(x: Value, group: Group | None = None) -> tuple[Value, list[int]]:
    """The rows of all ranks, which may have different numbers of them, and those numbers."""
    ranks = group or world()
    if not x.shape:
        raise ShapeError("all_gather_rows: a scalar has no rows")
    return all_to_all_rows(Concat(0)(*[x] * ranks.size), [x.shape[0]] * ranks.size, ranks)

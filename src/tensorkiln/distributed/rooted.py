"""Collectives between the root and the others, where only one side has an operand or a result.

Python exchanges the shapes first, so a replay cannot skip it. With `axis` None, the root's value is copied
and the others' are summed; with an axis, it is cut into equal parts, and theirs are joined.
"""

from ..core.errors import ArgumentError
from ..core.values import Spec, Value, spec_of
from ..prims.broadcast import zeros_like
from ..prims.shape import reshape
from .collectives import all_reduce, broadcast, cut, move_rows, unstack, with_axis
from .errors import MismatchError
from .group import Group
from .ties import MaybeValue, Recordings, tied


def _announce(op: str, x: MaybeValue, group: Group, recordings: Recordings) -> tuple[Spec | None, bool]:
    """The spec of the ranks that have a value, and whether any of them needs a gradient."""
    own = None if x is None else (spec_of(x), recordings.follow(x))
    given = {
        rank: news for rank, news in zip(group.ranks, group.all_gather_objects(own, op), strict=True) if news
    }
    specs = {spec: rank for rank, (spec, _) in reversed(given.items())}
    if len(specs) > 1:
        found = "; ".join(f"rank {rank} gave {spec}" for spec, rank in reversed(specs.items()))
        raise MismatchError(f"{op}: the ranks must give one shape and dtype, but {found}")
    return next(iter(specs), None), any(followed for _, followed in given.values())


def from_root(op: str, x: MaybeValue, group: Group, axis: int | None, recordings: Recordings) -> Value:
    """Broadcast or scatter. Only the root's `x` is looked at."""
    if (result := _from_root(op, x, group, axis, recordings)) is None:
        raise ArgumentError(f"{op}: the group's first rank must give a tensor")
    return result


def _from_root(op: str, x: MaybeValue, group: Group, axis: int | None, recordings: Recordings) -> MaybeValue:
    x = None if group.rank else x
    spec, followed = _announce(op if axis is None else f"{op} along axis {axis}", x, group, recordings)
    if spec is None:
        return None

    def forward(value: MaybeValue) -> Value:
        whole = zeros_like(spec) if value is None else value
        if axis is None:
            return broadcast(whole, group)
        parts = cut(op, *with_axis(op, whole, axis), group.size)
        sent = [int(value is not None)] * group.size
        parts = zeros_like(Spec((0, *parts.shape[1:]), spec.dtype)) if value is None else parts
        return reshape(move_rows(op, parts, sent, _root_only(group), group), parts.shape[1:])

    def pull(grad: MaybeValue) -> MaybeValue:
        found = to_root(f"gradient of {op}", grad, group, axis, recordings)
        return None if found is None else reshape(found, spec.shape)

    return tied(op, x, forward, pull, recordings) if followed else forward(x)


def to_root(op: str, x: MaybeValue, group: Group, axis: int | None, recordings: Recordings) -> MaybeValue:
    """Reduce or gather. Only the root gets a result. None stands for zeros."""
    spec, followed = _announce(op if axis is None else f"{op} along axis {axis}", x, group, recordings)
    if spec is None:
        return None

    def forward(value: MaybeValue) -> MaybeValue:
        own = zeros_like(spec) if value is None else value
        if axis is None:
            whole = all_reduce(own, group)
        else:
            own, along = with_axis(op, own, axis)
            received = [int(group.rank == 0)] * group.size
            parts = move_rows(op, reshape(own, (1, *own.shape)), _root_only(group), received, group)
            whole = unstack(parts, along)
        return None if group.rank else whole

    def pull(grad: MaybeValue) -> MaybeValue:
        found = _from_root(f"gradient of {op}", grad, group, axis, recordings)
        return None if found is None else reshape(found, spec.shape)

    return tied(op, x, forward, pull, recordings) if followed else forward(x)


def _root_only(group: Group) -> list[int]:
    return [1] + [0] * (group.size - 1)

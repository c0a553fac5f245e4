"""Collective operations and messages. All are differentiable; every rank must then run `backward`."""

from collections.abc import Callable
from typing import Any

from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.core.values import Value
from tensorkiln.distributed import collectives, messages, rooted

from ..autodiff.grad_manager import recordings
from ..core._imperative_rt.opdef import Choice
from ..tensor import Tensor
from .group import WORLD, Group, ranks_of


def _value(op: str, inp: Tensor) -> Value:
    if not isinstance(inp, Tensor):
        raise DTypeError(f"{op}: expected a tensor, not {type(inp).__name__}")
    return inp.value


def _tensor(value: Value, device: Any) -> Tensor:
    result = Tensor.wrap(value)
    return result.to(device) if device else result


def _to_root(op: str, inp: Tensor, group: Group, device: Any, axis: int | None) -> Tensor | None:
    result = rooted.to_root(op, _value(op, inp), ranks_of(op, group), axis, recordings)
    return None if result is None else _tensor(result, device)


def _from_root(op: str, inp: Tensor | None, group: Group, device: Any, axis: int | None) -> Tensor:
    ranks = ranks_of(op, group)
    value = None if inp is None or ranks.rank else _value(op, inp)
    return _tensor(rooted.from_root(op, value, ranks, axis, recordings), device)


def _all_reduce(reducer: collectives.Reducer, inp: Tensor, group: Group, device: Any) -> Tensor:
    op = f"all_reduce_{reducer}"
    return _tensor(collectives.all_reduce(_value(op, inp), ranks_of(op, group), reducer), device)


def reduce_sum(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor | None:
    """The sum over the group, on its first process. The others get None."""
    return _to_root("reduce_sum", inp, group, device, None)


def broadcast(inp: Tensor | None, group: Group = WORLD, device: Any = None) -> Tensor:
    """The first process's tensor, on every process. What the others give is not looked at."""
    return _from_root("broadcast", inp, group, device, None)


def all_reduce_sum(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The sum over the group, on every process."""
    return _all_reduce("sum", inp, group, device)


def all_reduce_max(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The maximum over the group, on every process."""
    return _all_reduce("max", inp, group, device)


def all_reduce_min(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The minimum over the group, on every process."""
    return _all_reduce("min", inp, group, device)


def all_gather(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """The tensors of the group joined along `axis`, on every process."""
    op = "all_gather"
    return _tensor(collectives.all_gather(_value(op, inp), ranks_of(op, group), axis), device)


def gather(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor | None:
    """The tensors of the group joined along `axis`, on its first process. The others get None."""
    return _to_root("gather", inp, group, device, axis)


def scatter(inp: Tensor | None, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """Each process's share along `axis` of the first process's tensor."""
    return _from_root("scatter", inp, group, device, axis)


def reduce_scatter_sum(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """Each process's share along `axis` of the sum over the group."""
    op = "reduce_scatter_sum"
    return _tensor(collectives.reduce_scatter(_value(op, inp), ranks_of(op, group), axis), device)


def all_to_all(
    inp: Tensor, group: Group = WORLD, device: Any = None, split_axis: int = 0, concat_axis: int = 0
) -> Tensor:
    """Send each process its share along `split_axis`, and join what arrives along `concat_axis`."""
    op = "all_to_all"
    return _tensor(
        collectives.all_to_all(_value(op, inp), ranks_of(op, group), split_axis, concat_axis), device
    )


_BY_MODE: dict[str, Callable[[Tensor, Group, Any], Tensor | None]] = {
    "REDUCE_SUM": reduce_sum,
    "BROADCAST": broadcast,
    "ALL_GATHER": all_gather,
    "REDUCE_SCATTER_SUM": reduce_scatter_sum,
    "ALL_REDUCE_SUM": all_reduce_sum,
    "ALL_REDUCE_MAX": all_reduce_max,
    "ALL_REDUCE_MIN": all_reduce_min,
    "ALL_REDUCE_PROD": lambda inp, group, device: _all_reduce("prod", inp, group, device),
    "GATHER": gather,
    "SCATTER": scatter,
    "ALL_TO_ALL": all_to_all,
}


class CollectiveComm:
    """Holds the modes of `collective_comm`."""

    Mode: Any = Choice("Mode", list(_BY_MODE))  # type: ignore[call-arg]


def collective_comm(inp: Tensor, mode: Any, group: Group, device: Any) -> Tensor | None:
    """The collective that `mode` names, such as "all_reduce_sum", along the first axis."""
    return _BY_MODE[CollectiveComm.Mode.of(mode).name](inp, group, device)


def remote_send(inp: Tensor, dest_rank: int) -> None:
    """Send a tensor, without waiting for it to arrive. `backward` receives its gradient."""
    messages.send(_value("remote_send", inp), dest_rank, recordings, "remote_send")


def remote_recv(src_rank: int, device: Any = None, inp: Tensor | None = None) -> Tensor:
    """The next tensor that `src_rank` sends here. `inp`, which only orders the call, is not needed."""
    if inp is not None and not isinstance(inp, Tensor):
        raise ArgumentError(f"remote_recv: inp must be a tensor or None, not {type(inp).__name__}")
    return _tensor(messages.receive(src_rank, recordings, "remote_recv"), device)


def group_start() -> None:
    """Begin sends and receives that must not block each other. Since no send blocks, they never do."""


def group_end() -> None:
    """End what `group_start` began."""

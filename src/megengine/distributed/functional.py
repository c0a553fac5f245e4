"""Collective operations. In a group of one process, each gives back its input."""

from typing import Any

from tensorkiln.core.shapes import check_axis

from ..tensor import Tensor
from .group import WORLD, Group


def _alone(op: str, inp: Tensor, group: Group, device: Any, *axes: int) -> Tensor:
    group.check(group.proc_ranks)
    for axis in axes:
        check_axis(op, axis, inp.value.shape or (1,))
    result = Tensor.wrap(inp.value)
    return result.to(device) if device else result


def reduce_sum(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The sum over the group, on its first process."""
    return _alone("reduce_sum", inp, group, device)


def broadcast(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The first process's tensor, on every process."""
    return _alone("broadcast", inp, group, device)


def all_reduce_sum(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The sum over the group, on every process."""
    return _alone("all_reduce_sum", inp, group, device)


def all_reduce_max(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The maximum over the group, on every process."""
    return _alone("all_reduce_max", inp, group, device)


def all_reduce_min(inp: Tensor, group: Group = WORLD, device: Any = None) -> Tensor:
    """The minimum over the group, on every process."""
    return _alone("all_reduce_min", inp, group, device)


def all_gather(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """The tensors of the group joined along `axis`, on every process."""
    return _alone("all_gather", inp, group, device, axis)


def gather(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """The tensors of the group joined along `axis`, on its first process."""
    return _alone("gather", inp, group, device, axis)


def scatter(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """Each process's share along `axis` of the first process's tensor."""
    return _alone("scatter", inp, group, device, axis)


def reduce_scatter_sum(inp: Tensor, group: Group = WORLD, device: Any = None, axis: int = 0) -> Tensor:
    """Each process's share along `axis` of the sum over the group."""
    return _alone("reduce_scatter_sum", inp, group, device, axis)


def all_to_all(
    inp: Tensor, group: Group = WORLD, device: Any = None, split_axis: int = 0, concat_axis: int = 0
) -> Tensor:
    """Send each process its share along `split_axis`, and join what arrives along `concat_axis`."""
    return _alone("all_to_all", inp, group, device, split_axis, concat_axis)

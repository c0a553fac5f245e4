"""What data-parallel training needs: equal weights at the start, and shared gradients."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from tensorkiln.core.errors import ArgumentError

from ..device import get_device_count
from ..functional.tensor import concat
from ..tensor import Tensor
from .functional import all_reduce_sum, broadcast
from .group import WORLD, Group, group_barrier

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def get_device_count_by_fork(device_type: str) -> int:
    """`get_device_count`, which is always safe to call before a fork here."""
    return get_device_count(device_type)


def synchronized(func: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `func` return only when it has finished in every process."""

    @functools.wraps(func)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result = func(*args, **kwargs)
        group_barrier()
        return result

    return wrapper


def bcast_list_(inps: Iterable[Tensor], group: Group = WORLD) -> None:
    """Overwrite each tensor with its value in the group's first process."""
    for tensor in inps:
        tensor.value = broadcast(tensor, group).value


def get_offsets(shapes: Iterable[Sequence[int]]) -> list[int]:
    """Where each tensor starts and ends when all are flattened and joined."""
    bounds = itertools.accumulate(map(math.prod, shapes), initial=0)
    return [int(bound) for pair in itertools.pairwise(bounds) for bound in pair]


def param_pack_split(inp: Tensor, offsets: Sequence[int], shapes: Sequence[Any]) -> tuple[Tensor, ...]:
    """Cut a flat tensor at `offsets` into tensors of `shapes`."""
    pieces = zip(offsets[::2], offsets[1::2], shapes, strict=True)
    return tuple(inp[start:end].reshape(shape) for start, end, shape in pieces)


def param_pack_concat(inps: Sequence[Tensor], offsets: Any, offsets_val: Sequence[int]) -> Tensor:
    """Flatten and join tensors. `offsets_val` is what `get_offsets` gives for them."""
    if list(offsets_val) != get_offsets(tensor.value.shape for tensor in inps):
        raise ArgumentError(f"param_pack_concat: the tensors do not lie end to end at offsets {offsets_val}")
    return concat([tensor.reshape(-1) for tensor in inps])


class AllreduceCallback:
    """A callback for `GradManager.attach` that takes the "sum" or "mean" of gradients over `group`."""

    def __init__(self, reduce_method: str, group: Group = WORLD, backend: str | None = None) -> None:
        if reduce_method.lower() not in ("sum", "mean"):
            raise ArgumentError(f"reduce_method must be 'sum' or 'mean', not {reduce_method!r}")
        self._reduce_method, self._group = reduce_method.lower(), group

    def __call__(self, param: Tensor, grad: Tensor) -> Tensor:
        total = all_reduce_sum(grad, self._group)
        return total / self._group.size if self._reduce_method == "mean" and self._group.size > 1 else total


make_allreduce_cb = AllreduceCallback

"""What data-parallel training needs: equal weights at the start, and shared gradients."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar

from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.distributed.buckets import all_reduce_many, broadcast_many
from tensorkiln.prims.shape import Arrange

from ..autodiff.grad_manager import JointCallback
from ..device import get_device_count
from ..functional.tensor import concat
from ..tensor import Tensor
from .group import WORLD, Group, checked_backend, group_barrier, ranks_of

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
    tensors = list(inps)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise DTypeError(f"bcast_list_: expected tensors, not {type(tensor).__name__}")
    values = broadcast_many([tensor.value for tensor in tensors], ranks_of("bcast_list_", group))
    for tensor, value in zip(tensors, values, strict=True):
        # In memory of its own, so that an optimizer can update it in place.
        tensor.value = Arrange(tuple(range(value.ndim)))(value)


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


def pack_allreduce_split(
    pack_list: Sequence[Tensor], shapes: Sequence[Any], group: Group, reduce_method: str
) -> tuple[Tensor, ...]:
    """The "sum" or "mean" over `group` of each tensor, in one of `shapes`, by few messages."""
    op = "pack_allreduce_split"
    values = [tensor.value for tensor in pack_list]
    totals = all_reduce_many(values, ranks_of(op, group), _method(reduce_method) == "mean")
    return tuple(Tensor.wrap(total).reshape(shape) for total, shape in zip(totals, shapes, strict=True))


def _method(name: str) -> str:
    if not isinstance(name, str) or name.lower() not in ("sum", "mean"):
        raise ArgumentError(f"reduce_method must be 'sum' or 'mean', not {name!r}")
    return name.lower()


class AllreduceCallback(JointCallback):
    """A callback for `GradManager.attach` that takes the "sum" or "mean" of gradients over `group`.

    The gradients of one backward pass travel together, in buckets. Every rank must have one for the same
    tensors.
    """

    def __init__(self, reduce_method: str, group: Group = WORLD, backend: str | None = None) -> None:
        self._reduce_method, self._group = _method(reduce_method), group
        self._backend = backend and checked_backend(backend)

    def __call__(self, param: Tensor, grad: Tensor) -> Tensor:
        return self.apply_to_all([0], [grad])[0]

    def apply_to_all(self, positions: Sequence[int], grads: Sequence[Tensor]) -> list[Tensor]:
        label = (
            f"the gradients of {len(grads)} attached tensors, choice #{hash(tuple(positions)) % 16**8:08x}"
        )
        ranks, mean = ranks_of("make_allreduce_cb", self._group), self._reduce_method == "mean"
        return list(map(Tensor.wrap, all_reduce_many([grad.value for grad in grads], ranks, mean, label)))


make_allreduce_cb = AllreduceCallback

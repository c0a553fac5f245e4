"""Operators of MegEngine 0.x, as aliases of their 1.x equivalents.

Each takes the keywords `name`, `comp_node`, `comp_graph` and `config`, which have no effect.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict, Unpack

from tensorkiln.core.errors import DTypeError

from .. import functional as F
from ..core._imperative_rt import ops
from ..core._imperative_rt.core2 import apply
from ..core.tensor.arguments import as_ints
from ..tensor import Tensor


class _Placement(TypedDict, total=False):
    name: Any
    comp_node: Any
    comp_graph: Any
    config: Any


def _check(placement: _Placement) -> None:
    if unknown := placement.keys() - _Placement.__optional_keys__:
        raise DTypeError(f"unexpected keyword arguments: {', '.join(sorted(unknown))}")


class _Indexer:
    def __init__(self, action: Callable[[Any], Tensor]) -> None:
        self._action = action

    def __getitem__(self, index: Any) -> Tensor:
        return self._action(index)


def broadcast(src: Tensor, shape: Any, **placement: Unpack[_Placement]) -> Tensor:
    _check(placement)
    return F.broadcast_to(src, shape)


def concat(inputs: Iterable[Tensor], axis: int = 0, **placement: Unpack[_Placement]) -> Tensor:
    _check(placement)
    return F.concat(inputs, axis)


def dimshuffle(src: Tensor, pattern: Any, ndim: int = 0, **placement: Unpack[_Placement]) -> Tensor:
    """`ndim`, if given, must be the rank of `src`."""
    _check(placement)
    if ndim not in (0, src.ndim):
        raise DTypeError(f"dimshuffle: ndim is {ndim}, but the tensor has shape {src.shape}")
    return F.transpose(src, pattern)


def reshape(
    src: Tensor, tshape: Any, unspec_axis: int | None = None, **placement: Unpack[_Placement]
) -> Tensor:
    """The length at `unspec_axis` is inferred, like one of -1."""
    _check(placement)
    return F.reshape(src, [-1 if axis == unspec_axis else n for axis, n in enumerate(as_ints(tshape))])


def add_axis(src: Tensor, axis: Any, **placement: Unpack[_Placement]) -> Tensor:
    _check(placement)
    return F.expand_dims(src, axis)


def remove_axis(src: Tensor, axis: Any, **placement: Unpack[_Placement]) -> Tensor:
    _check(placement)
    return F.squeeze(src, axis)


def linspace(
    start: Any, stop: Any, num: Any, endpoint: bool = True, **placement: Unpack[_Placement]
) -> Tensor:
    _check(placement)
    return apply(ops.Linspace(endpoint), start, stop, num)[0]


def advanced_indexing(src: Tensor, **placement: Unpack[_Placement]) -> _Indexer:
    """`advanced_indexing(x)[index]` is `x[index]`."""
    _check(placement)
    return _Indexer(src.__getitem__)


def set_advanced_indexing(src: Tensor, value: Any, **placement: Unpack[_Placement]) -> _Indexer:
    """`set_advanced_indexing(x, value)[index]` is a copy of `x` after `x[index] = value`."""
    _check(placement)

    def assign(index: Any) -> Tensor:
        result = F.copy(src)
        result[index] = value
        return result

    return _Indexer(assign)

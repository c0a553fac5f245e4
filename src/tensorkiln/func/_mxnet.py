"""MXNet's side of `frontends.FrontEnd`."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from mxnet.gluon import Block
from mxnet.ndarray import dispatch, recording
from mxnet.ndarray.ndarray import NDArray
from mxnet.util import is_np_array, is_np_shape

from ..core.errors import ArgumentError, DTypeError
from ..core.values import Value
from .frontends import Slot

TENSOR, MODULE = NDArray, Block


def read(array: NDArray) -> Value:
    if array.stype != "default":
        raise DTypeError(f"transforms take dense arrays, not {array.stype} ones; use tostype('default')")
    return array._operand()


def stamp(array: NDArray) -> object:
    return array._cell.value


def make(value: Value, like: NDArray, sources: Sequence[Any]) -> Any:
    step = None
    if recording.modes.recording:
        step = dispatch.step_of([source for source in sources if isinstance(source, NDArray)])
    return dispatch.results(type(like), [value], step, like.context)[0]


def write(array: NDArray, value: Value) -> None:
    step = dispatch.step_of([array]) if recording.modes.recording else None
    dispatch.deliver("a write to an argument", [value], step, array)


def is_scalar(array: NDArray) -> bool:
    # The reductions of `mx.nd` give shape (1,).
    return not array.shape or (array.shape == (1,) and not array._scalars)


def mode() -> Hashable:
    return None if recording.modes.recording else (recording.modes.training, is_np_shape(), is_np_array())


def slots(block: Block) -> list[Slot]:
    """Named by attribute path, as in `save_parameters`, and also as in `collect_params`."""
    return [
        Slot(name, parameter.list_data()[0], parameter.grad_req != "null", parameter, parameter.name)
        for name, parameter in block._collect_params_with_prefix().items()
    ]


@contextlib.contextmanager
def substituted(slots: Sequence[Slot], tensors: Mapping[str, Any]) -> Iterator[None]:
    chosen: dict[Any, Slot] = {}
    for slot in slots:
        first = chosen.setdefault(slot.place, slot)
        if tensors.get(first.name) is not tensors.get(slot.name):
            raise ArgumentError(
                f"functional_call: {first.name!r} and {slot.name!r} are one Gluon Parameter, "
                "which cannot be untied; use tie_weights=True"
            )
    undo = [(parameter, parameter._data) for parameter in chosen]
    try:
        for parameter, slot in chosen.items():
            if slot.name in tensors:
                parameter._data = [tensors[slot.name]] * len(parameter._data)
        yield
    finally:
        for parameter, arrays in undo:
            parameter._data = arrays

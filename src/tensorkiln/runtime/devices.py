"""Finding GPUs, and moving values between devices. Nothing here starts CUDA until a GPU is used."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..core import plans
from ..core.devices import Device
from ..core.errors import DeviceError
from ..core.extras import import_extra
from ..core.primitive import Derivatives, Primitive
from ..core.settings import settings
from ..core.values import Array, Placed, Value, concrete, is_stored
from ..ops.encoded import Encoded
from ..transforms.custom import Pullback, call_with_derivative
from ..transforms.tape import Tracked, settled

if TYPE_CHECKING:
    from ..backends.cuda.device import CudaDevice
    from ..backends.cuda.driver import Driver

# The GPUs that this process has started, by number. While it is empty, no value is on one.
started: dict[int, CudaDevice] = {}
_inherited = False
_lock = threading.Lock()


@functools.cache
def _count() -> int:
    from ..backends.cuda.discovery import count_gpus

    return count_gpus()


def _open_driver(number: int) -> Driver:
    import_extra("cupy", "cuda", "using a GPU")
    from ..backends.cuda.cupy_driver import CupyDriver

    return CupyDriver(number)


def gpu_count() -> int:
    """The NVIDIA GPUs that can be used: none without the `cuda` extra."""
    return _count()


def check_gpu(number: int) -> None:
    """Raise unless that GPU is there."""
    if not 0 <= number < (count := _count()):
        cause = (
            f"there {'is 1 GPU' if count == 1 else f'are {count} GPUs'}, numbered from 0"
            if count
            else "no NVIDIA GPU is visible, or Tensorkiln's 'cuda' extra is missing (pip install \".[cuda]\")"
        )
        raise DeviceError(f"gpu{number} is not available: {cause}")


def gpu(number: int) -> CudaDevice:
    if _inherited:
        raise DeviceError("a GPU cannot be used in a process that was forked after its parent had used one")
    if number not in started:
        check_gpu(number)
        from ..backends.cuda.device import CudaDevice

        with _lock:
            if number not in started:
                started[number] = CudaDevice(number, _open_driver(number))
    return started[number]


def _note_fork() -> None:
    global _inherited
    _inherited = bool(started)


def was_inherited() -> bool:
    """Whether this process is a fork of one that had started a GPU, and so cannot use any."""
    return _inherited


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def synchronize() -> None:
    """Wait until every GPU has done what it was given."""
    for device in () if _inherited else list(started.values()):
        device.synchronize()


def set_tf32(enabled: bool) -> None:
    """Let a GPU's float32 products and convolutions round their operands to TF32, which has 11 bits."""
    settings.tf32 = bool(enabled)
    plans.clear()


class _OnHost(Placed):
    __slots__ = ()

    def __init__(self, array: Array) -> None:
        self.interpreter, self.base = host, array
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides

    def concrete(self) -> Array:
        array: Array = self.base
        return array

    def copy(self, order: str = "K") -> Placed:
        return _OnHost(self.base.copy(order))


class _Host(Device):
    """The CPU as a device. Unlike bare arrays, its values never follow another operand to a GPU."""

    label = "the CPU"

    def put(self, array: Array) -> Placed:
        return _OnHost(array)

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        self.check_operands(prim, args)
        result = prim(*map(concrete, args))
        return tuple(map(self._held, result)) if prim.multiple_results else self._held(result)

    def _held(self, value: Value) -> Value:
        return value if isinstance(value, Placed) else _OnHost(concrete(value))

    def compile(
        self, build: Callable[[Any], Callable[..., tuple[Value, ...]]]
    ) -> Callable[..., tuple[Value, ...]]:
        plan = build(plans.current_backend())
        return lambda *args: tuple(map(self._held, plan(*map(concrete, args))))


host = _Host()


def innermost(value: Value) -> Value:
    """What is beneath the wrapping of tapes and encodings."""
    while type(value) is Tracked or type(value) is Encoded:
        value = value.stored if isinstance(value, Encoded) else value.value
    return value


def device_of(value: Value) -> Device | None:
    """Where `value` is. None for a bare array, and for a value that a trace has yet to compute."""
    inner = innermost(value)
    return inner.interpreter if isinstance(inner, Placed) else None


def gpu_of(value: Value) -> int | None:
    """The number of the GPU that `value` is on."""
    return getattr(device_of(value), "number", None)


def place(value: Value, device: Device | None) -> Value:
    """`value` on `device`, or with None as a bare array. Gradients flow back to where it was.

    A value that has no numbers of its own yet, as in a trace or under `vmap`, stays where it will be.
    """
    source = device_of(value)
    if source is device or not is_stored(innermost(value)):
        return value
    value = settled(value)
    if type(value) is Encoded:
        return Encoded(place(value.stored, device), value.encoding)
    if is_stored(value):
        return concrete(value) if device is None else device.put(concrete(value))

    def pullback(grads: Derivatives) -> Derivatives:
        return [None if grads[0] is None else place(grads[0], source)]

    def move(x: Value) -> tuple[list[Value], Pullback]:
        return [place(x, device)], pullback

    return call_with_derivative("transfer", move, [value])[0]

"""Values that have been put on a device.

A bare array belongs to no device: alone it is computed on the CPU, and beside a placed value it is copied
to that value's device. A device is the lowest interpreter, so every transform works on its values unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .backend import Plan
from .errors import DeviceError
from .interpreter import Interpreter
from .values import Array, Placed, Tracer, Value

if TYPE_CHECKING:
    from .primitive import Primitive


class Device(Interpreter):
    """Runs primitives on the values that it holds."""

    name = "a device"
    level = -1
    # Such as "gpu0".
    label: str

    def put(self, array: Array) -> Placed:
        """A value with the numbers of `array`, which nobody writes to afterwards."""
        raise NotImplementedError

    def plan_in_place(self, prim: Primitive[Any], args: Sequence[Value]) -> Plan | None:
        """As `Backend.plan_in_place`, but only for these very operands."""
        return None

    def compile(
        self, build: Callable[[Any], Callable[..., tuple[Value, ...]]]
    ) -> Callable[..., tuple[Value, ...]]:
        """A function of values on this device, given a way to `build` one for a graph back end."""
        raise NotImplementedError

    def check_operands(self, what: Primitive[Any] | str, args: Sequence[Value]) -> None:
        """Raise if one of `args` is on another device."""
        for arg in args:
            if isinstance(arg, Placed) and arg.interpreter is not self:
                raise DeviceError(
                    f"{getattr(what, 'name', what)}: the operands are on different devices, {self.label} and "
                    f"{arg.interpreter.label}; move them to one device first"
                )


def device_among(args: Sequence[Value]) -> Device | None:
    """The device of the placed values among `args`. None if there are none, or a transform owns a value."""
    found = None
    for arg in args:
        if isinstance(arg, Placed):
            found = found or arg.interpreter
        elif isinstance(arg, Tracer):
            return None
    return found

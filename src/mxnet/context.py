"""Devices. Every CPU context computes on the same cores; its number is a label that arrays keep."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import ClassVar

from tensorkiln.core.errors import DeviceError
from tensorkiln.core.values import Value
from tensorkiln.runtime import devices, memory

from .base import MXNetError

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]


class _WithDefault(type):
    @property
    def default_ctx(cls) -> Context:
        return _current.value

    @default_ctx.setter
    def default_ctx(cls, ctx: Context) -> None:
        _current.value = ctx


class Context(metaclass=_WithDefault):
    """A device. As a `with` block, it is the default for the arrays made inside."""

    devtype2str: ClassVar[dict[int, str]] = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar[dict[str, int]] = {name: number for number, name in devtype2str.items()}
    _default_ctx: ClassVar[_Current]

    device_typeid: int
    device_id: int

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            self.device_typeid, self.device_id = device_type.device_typeid, device_type.device_id
        else:
            self.device_typeid, self.device_id = self.devstr2type[device_type], device_id

    @property
    def device_type(self) -> str:
        return self.devtype2str[self.device_typeid]

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return False
        return self.device_typeid == other.device_typeid and self.device_id == other.device_id

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _current.outer.append(_current.value)
        _current.value = self
        return self

    def __exit__(self, ptype: object, value: object, trace: object) -> None:
        _current.value = _current.outer.pop()

    def empty_cache(self) -> None:
        """Give pooled memory back to the system."""
        memory.release()


class _Current(threading.local):
    def __init__(self) -> None:
        self.value = Context("cpu")
        self.outer: list[Context] = []


_current = Context._default_ctx = _Current()


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """A GPU's context. If there is no such GPU, it fails only once an array is put there."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    return devices.gpu_count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """Free and total bytes."""
    usable(gpu(device_id))
    return devices.gpu(device_id).ask(lambda driver: (driver.free_memory(), driver.properties().total_memory))


def current_context() -> Context:
    return _current.value


def _gpu_number(ctx: Context) -> int | None:
    return ctx.device_id if ctx.device_typeid == 2 else None


def placed(value: Value, ctx: Context) -> Value:
    """`value` in the memory of `ctx`. Callers skip this while no GPU has been started."""
    number = _gpu_number(ctx)
    return devices.place(value, None if number is None else devices.gpu(number))


def check_together(op: str, contexts: Iterable[Context]) -> None:
    found = {_gpu_number(ctx): ctx for ctx in contexts}
    if len(found) > 1:
        names = " and ".join(map(str, found.values()))
        raise MXNetError(f"{op}: the inputs are on different devices, {names}; use as_in_context first")


def usable(ctx: Context | str | None) -> Context:
    """The context for a new array: `ctx`, which may be written as in "cpu(0)", or the current one."""
    if ctx is None or ctx == "":
        ctx = _current.value
    elif isinstance(ctx, str):
        kind, _, number = ctx.removesuffix(")").partition("(")
        ctx = Context(kind, int(number or 0))
    elif not isinstance(ctx, Context):
        raise TypeError(f"a context such as mx.cpu() is needed, not {ctx!r}")
    if ctx.device_typeid == 2:
        try:
            devices.gpu(ctx.device_id)
        except DeviceError as error:
            raise MXNetError(f"{ctx} is not available, so use mx.cpu() ({error})") from None
    return ctx

"""The switches for NumPy's semantics, and a few small services."""

import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from tensorkiln.runtime import devices

from .context import Context, gpu_memory_info, num_gpus

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class _Semantics(threading.local):
    """A thread follows the main thread's setting until it makes its own."""

    shape = False
    array = False


_semantics = _Semantics()


def _switch(name: str, active: bool) -> bool:
    before: bool = getattr(_semantics, name)
    setattr(
        _Semantics if threading.current_thread() is threading.main_thread() else _semantics,
        name,
        bool(active),
    )
    return before


def is_np_shape() -> bool:
    """Whether shapes may be empty or hold a 0, so that -1 marks an unknown length."""
    return _semantics.shape


def is_np_array() -> bool:
    """Whether Gluon makes `mx.np.ndarray`s instead of `NDArray`s."""
    return _semantics.array


def set_np_shape(active: bool) -> bool:
    """Returns the setting before."""
    if not active and is_np_array():
        raise ValueError("NumPy's shapes cannot be switched off while its arrays are on; use npx.reset_np()")
    return _switch("shape", active)


def set_np(shape: bool = True, array: bool = True) -> None:
    if array and not shape:
        raise ValueError("NumPy's arrays need NumPy's shapes")
    _switch("array", array)
    _switch("shape", shape)


def reset_np() -> None:
    set_np(False, False)


class _Scope:
    def __init__(self, name: str, active: bool) -> None:
        self.name, self.active = name, active

    def __enter__(self) -> None:
        self.before = _switch(self.name, self.active)

    def __exit__(self, *exception: object) -> None:
        _switch(self.name, self.before)


def np_shape(active: bool = True) -> _Scope:
    """A `with` block in which `is_np_shape()` is `active`."""
    return _Scope("shape", active)


def np_array(active: bool = True) -> _Scope:
    """A `with` block in which `is_np_array()` is `active`."""
    return _Scope("array", active)


def _within(name: str, func: Any) -> Any:
    if inspect.isclass(func):
        for attribute in dir(func):
            member = inspect.getattr_static(func, attribute, None)
            if isinstance(member, property) and member.fget is not None:
                setattr(func, attribute, member.getter(_within(name, member.fget)))
            elif inspect.isfunction(member):
                setattr(func, attribute, _within(name, member))
        return func
    if not callable(func):
        raise TypeError(f"only a class or a function can be decorated, not {func!r}")

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with _Scope(name, True):
            return func(*args, **kwargs)

    return wrapper


def use_np_shape(func: Decorated) -> Decorated:
    """Run a function, or the methods of a class, with NumPy's shapes."""
    return _within("shape", func)  # type: ignore[no-any-return]


def use_np_array(func: Decorated) -> Decorated:
    """Run a function, or the methods of a class, with NumPy's arrays."""
    return _within("array", func)  # type: ignore[no-any-return]


def use_np(func: Decorated) -> Decorated:
    """Both `use_np_shape` and `use_np_array`."""
    return use_np_shape(use_np_array(func))


def set_module(module: str | None) -> Callable[[Decorated], Decorated]:
    def decorate(func: Decorated) -> Decorated:
        func.__module__ = module or func.__module__
        return func

    return decorate


def makedirs(d: str) -> None:
    os.makedirs(os.path.expanduser(d), exist_ok=True)


def get_gpu_count() -> int:
    return num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    return gpu_memory_info(gpu_dev_id)


def get_cuda_compute_capability(ctx: Context) -> int:
    if ctx.device_type != "gpu" or not 0 <= ctx.device_id < num_gpus():
        raise ValueError(f"{ctx} is not a GPU that mxnet can use here")
    found = devices.gpu(ctx.device_id).ask(lambda driver: driver.properties())
    return 10 * found.major + found.minor

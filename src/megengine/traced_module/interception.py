"""Diverting calls of functions, tensor methods and modules to a tracer.

The diversions exist only while some thread traces, so that eager code pays nothing.
"""

import contextlib
import functools
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType, FunctionType
from typing import Any

from ..core._imperative_rt import core2
from ..module import Module
from ..tensor import Tensor

_BINARY = [
    "add",
    "sub",
    "mul",
    "matmul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
]
BUILTIN_ARRAY_METHOD = [
    *[
        f"__{name}__"
        for name in [
            "lt",
            "le",
            "gt",
            "ge",
            "eq",
            "ne",
            "neg",
            "pos",
            "abs",
            "invert",
            "round",
            "floor",
            "ceil",
        ]
    ],
    *[f"__{prefix}{name}__" for prefix in ("", "r", "i") for name in _BINARY],
    *[
        "transpose",
        "astype",
        "reshape",
        "_broadcast",
        "flatten",
        "sum",
        "prod",
        "min",
        "max",
        "mean",
        "__getitem__",
        "__setitem__",
    ],
]
# These change their tensor, and return it or nothing.
IN_PLACE_METHODS = {f"__i{name}__" for name in _BINARY} | {"__setitem__", "_reset", "set_value", "reset_zero"}
TENSOR_METHODS = sorted({*BUILTIN_ARRAY_METHOD, *IN_PLACE_METHODS, "__trunc__", "detach", "to"})
_PACKAGES = [
    "elemwise",
    "math",
    "tensor",
    "nn",
    "loss",
    "metric",
    "vision",
    "quantized",
    "utils",
    "distributed",
]

# Holds None inside a recorded call, whose own steps are not recorded.
tracer: ContextVar[Any] = ContextVar("module tracer", default=None)

# Those of the diverted functions, which cannot tell theirs meanwhile.
signatures: dict[Any, inspect.Signature] = {}
plain_call = Module.__call__
_lock = threading.Lock()
_undo = contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def reporting_to(target: Any) -> Iterator[None]:
    token = tracer.set(target)
    try:
        yield
    finally:
        tracer.reset(token)


def suspended() -> contextlib.AbstractContextManager[None]:
    return reporting_to(None)


@contextlib.contextmanager
def installed() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            for owner, name, replacement in _replacements():
                if isinstance(owner, type) and name not in vars(owner):
                    _undo.callback(delattr, owner, name)
                else:
                    before = vars(owner)[name] if isinstance(owner, type) else getattr(owner, name)
                    _undo.callback(setattr, owner, name, before)
                setattr(owner, name, replacement)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


@functools.cache
def _replacements() -> list[tuple[Any, str, Any]]:
    packages = [importlib.import_module(f"megengine.functional.{name}") for name in _PACKAGES]
    functions = {
        function
        for package in packages
        for name in getattr(package, "__all__", vars(package))
        if inspect.isfunction(function := getattr(package, name)) and not name.startswith("_")
        if function.__module__ in [each.__name__ for each in packages]
    }
    found: list[tuple[Any, str, Any]] = [
        (function, "__code__", _diverted(function)) for function in functions
    ]
    found.append((core2.apply, "__code__", _diverted(core2.apply)))
    found += [(Tensor, name, _method(name)) for name in TENSOR_METHODS]
    found += [(Tensor, "shape", _measure("shape")), (Tensor, "size", _measure("size"))]
    found += [(Tensor, "numpy", reporting_to(None)(Tensor.numpy)), (Tensor, "__new__", _constructor())]
    return [*found, (Module, "__call__", _call_module), (Module, "__getattribute__", _get_member)]


def _diverted(function: Any) -> CodeType:
    """Code to put in `function`, so that it is seen however the caller came by it, even in an attribute."""
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    signatures[function] = inspect.signature(function)

    class Handler:
        @staticmethod
        def handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            active = tracer.get()
            return twin(*args, **kwargs) if active is None else active.call_function(function, args, kwargs)

    # The code must have as many free variables as the function has, and cannot add to its globals.
    cells = "".join(f"_{index}," for index in range(len(function.__closure__ or ())))
    source = f"lambda {cells}: lambda *args, **kwargs: ('HANDLER'.handle(args, kwargs), {cells})[0]"
    code: CodeType = eval(source)(*[None] * cells.count(",")).__code__
    constants = tuple(Handler if item == "HANDLER" else item for item in code.co_consts)
    return code.replace(co_consts=constants, co_name=function.__name__)


def _method(name: str) -> Callable[..., Any]:
    plain = getattr(Tensor, name)

    @functools.wraps(plain)
    def method(*args: Any, **kwargs: Any) -> Any:
        active = tracer.get()
        return plain(*args, **kwargs) if active is None else active.call_method(name, args, kwargs)

    return method


def _measure(name: str) -> property:
    plain = vars(Tensor)[name].fget

    def measure(tensor: Tensor) -> Any:
        active = tracer.get()
        # Our own layers, which a subclass may call into, count on plain numbers.
        if active is None or sys._getframe(1).f_globals.get("__name__", "").startswith("megengine."):
            return plain(tensor)
        return active.shape_of(tensor) if name == "shape" else active.shape_of(tensor).prod()

    return property(measure)


def _constructor() -> Any:
    plain = Tensor.__new__

    def construct(cls: Any, data: Any = None, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if tracer.get() is not None and cls is Tensor and hasattr(data, "_broadcast"):
            return data.astype(data.dtype if dtype is None else dtype)
        with suspended():
            return plain(cls, data, dtype, *args, **kwargs)

    return staticmethod(construct)


def _call_module(module: Module, *args: Any, **kwargs: Any) -> Any:
    active = tracer.get()
    return plain_call(module, *args, **kwargs) if active is None else active.call_module(module, args, kwargs)


def _get_member(module: Module, name: str) -> Any:
    member = object.__getattribute__(module, name)
    if (active := tracer.get()) is not None and issubclass(type(member), Module | Tensor):
        with suspended():
            active.scope.touch(module, name, member)
    return member

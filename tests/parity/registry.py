"""The cases that families have declared, for either framework."""

import importlib
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_families = {}


@dataclass
class Case:
    name: str
    run: Callable
    tolerance: float | None
    must_raise: bool
    may_raise: bool


def cases_of(family):
    """The cases of `cases_<family>.py`, by name."""
    module = importlib.import_module(f"parity.cases_{family}")
    return _families.get(module.__name__, {})


def case(function=None, *, name=None, tol=None, raises=False, may_raise=False):
    """Declare a function without arguments as a case; as `@case` or `@case(tol=...)`."""

    def declare(function):
        add_case(name or function.__name__, lambda seed, scope: function(), tol, raises, may_raise)
        return function

    return declare if function is None else declare(function)


def add_case(name, run, tol, must_raise, may_raise):
    frame = sys._getframe()
    while not frame.f_globals["__name__"].startswith("parity.cases_"):
        frame = frame.f_back
    scope = frame.f_globals
    if tol is not None and not (isinstance(tol, tuple) and tol[1]):
        raise TypeError(f"{name}: give tol as (tolerance, reason)")
    cases = _families.setdefault(scope["__name__"], {})
    unique, count = name, 1
    while unique in cases:
        count += 1
        unique = f"{name} #{count}"
    seed = zlib.crc32(unique.encode())
    cases[unique] = Case(
        unique, lambda: run(seed, scope), tol and tol[0], must_raise, may_raise or must_raise
    )


def call_text(function, args, kwargs):
    words = [*map(_text, args), *(f"{key}={_text(value)}" for key, value in kwargs.items())]
    head = _text(function).strip("'") if not isinstance(function, str) else function
    return f"{f'({head})' if head.startswith('lambda') else head}({', '.join(words)})"


def _text(value):
    # The two sides must agree on names, and NumPy's reprs differ between versions.
    if isinstance(value, np.ndarray | np.generic):
        return f"np.{value.dtype.name}({value.tolist() if value.size <= 8 else value.shape})"
    if type(value) in (list, tuple):
        return ("[{}]" if type(value) is list else "({})").format(", ".join(map(_text, value)))
    if callable(value):
        return getattr(value, "__name__", type(value).__name__).rstrip("_")
    return repr(value)

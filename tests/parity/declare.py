"""The helpers with which families declare their cases."""

import importlib
import re
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import megengine as mge
from parity.inputs import Input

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
        _add(name or function.__name__, lambda seed, scope: function(), tol, raises, may_raise)
        return function

    return declare if function is None else declare(function)


def check(function, /, *args, name=None, grad=True, tol=None, may_raise=False, **kwargs):
    """Compare the outputs of a call, and the gradients of its floating-point inputs."""

    def run(seed, scope):
        return _differentiate(_resolve(function, scope), args, kwargs, seed, {}, grad)

    _add(name or _call_text(function, args, kwargs), run, tol, False, may_raise)


def raises(function, /, *args, name=None, **kwargs):
    """Require a call to raise an error that is catchable as the original's is."""

    def run(seed, scope):
        return _differentiate(_resolve(function, scope), args, kwargs, seed, {}, False)

    _add(name or _call_text(function, args, kwargs), run, None, True, True)


def check_module(build, /, *args, name=None, grad=True, tol=None, may_raise=False, train=True, **kwargs):
    """Like `check`, for a module with seeded weights; also compares their gradients and the final state.

    `build` is an expression for the module, or a function that makes it.
    """

    def run(seed, scope):
        module = _resolve(build, scope) if isinstance(build, str) else build()
        fill_weights(module, seed)
        module.train() if train else module.eval()
        results = _differentiate(module, args, kwargs, seed, dict(module.named_parameters()), grad)
        state = module.state_dict()
        return {**results, "state": dict(state), "keys": " ".join(state)}

    mode = "" if train else " eval"
    _add(name or _call_text(build, args, kwargs) + mode, run, tol, False, may_raise)


def fill_weights(module, seed=0):
    """Give every floating-point parameter and buffer numbers that depend on its name and on `seed`."""
    for key, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if _is_float(tensor):
            rng, shape = np.random.RandomState(zlib.crc32(key.encode(), seed)), tuple(tensor.shape)
            # Variances must be positive.
            values = rng.uniform(0.5, 1.5, shape) if "var" in key else rng.uniform(-0.5, 0.5, shape)
            tensor._reset(mge.Tensor(np.asarray(values, "float32"), dtype=tensor.dtype))
    return module


def _add(name, run, tol, must_raise, may_raise):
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


def _resolve(function, scope):
    if not isinstance(function, str):
        return function
    names = {"mge": mge, "np": np}
    for short, module in ("F", "megengine.functional"), ("M", "megengine.module"):
        if re.search(rf"\b{short}\b", function):
            names[short] = importlib.import_module(module)
    return eval(function, {**names, **scope})


def _call_text(function, args, kwargs):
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


def _is_float(tensor):
    return "float" in np.dtype(tensor.dtype).name


def _tensors_in(value):
    if isinstance(value, mge.Tensor):
        return [value]
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in _tensors_in(item)]
    return []


def _differentiate(function, args, kwargs, seed, weights, grad):
    made = []

    def realise(value):
        if isinstance(value, Input):
            made.append((value, value.tensor((seed + len(made)) % 2**32)))
            return made[-1][1]
        return type(value)(map(realise, value)) if type(value) in (list, tuple) else value

    args, kwargs = realise(args), {key: realise(value) for key, value in kwargs.items()}
    inputs = {f"input {i}": x for i, (spec, x) in enumerate(made) if spec.grad and _is_float(x)}
    wanted = {**inputs, **weights}
    if not (grad and wanted):
        return {"out": function(*args, **kwargs)}

    rng = np.random.RandomState(seed ^ 1)
    with mge.autodiff.GradManager().attach(list(wanted.values())) as manager:
        out = function(*args, **kwargs)
        ys = [y for y in _tensors_in(out) if _is_float(y)]
        dys = [mge.Tensor(np.asarray(rng.normal(size=tuple(y.shape)), "float32"), dtype=y.dtype) for y in ys]
        manager.backward(ys, dys)
    return {"out": out, "grad": {key: tensor.grad for key, tensor in wanted.items()}}

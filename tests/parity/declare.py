"""The helpers with which families declare their cases."""

import importlib
import re
import zlib

import numpy as np

import megengine as mge
from parity.inputs import Input
from parity.registry import add_case, call_text
from parity.registry import case as case


def check(function, /, *args, name=None, grad=True, tol=None, may_raise=False, **kwargs):
    """Compare the outputs of a call, and the gradients of its floating-point inputs."""

    def run(seed, scope):
        return _differentiate(_resolve(function, scope), args, kwargs, seed, {}, grad)

    add_case(name or call_text(function, args, kwargs), run, tol, False, may_raise)


def raises(function, /, *args, name=None, **kwargs):
    """Require a call to raise an error that is catchable as the original's is."""

    def run(seed, scope):
        return _differentiate(_resolve(function, scope), args, kwargs, seed, {}, False)

    add_case(name or call_text(function, args, kwargs), run, None, True, True)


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
    add_case(name or call_text(build, args, kwargs) + mode, run, tol, False, may_raise)


def fill_weights(module, seed=0):
    """Give every floating-point parameter and buffer numbers that depend on its name and on `seed`."""
    for key, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if _is_float(tensor):
            rng, shape = np.random.RandomState(zlib.crc32(key.encode(), seed)), tuple(tensor.shape)
            # Variances must be positive.
            values = rng.uniform(0.5, 1.5, shape) if "var" in key else rng.uniform(-0.5, 0.5, shape)
            tensor._reset(mge.Tensor(np.asarray(values, "float32"), dtype=tensor.dtype))
    return module


def _resolve(function, scope):
    if not isinstance(function, str):
        return function
    names = {"mge": mge, "np": np}
    for short, module in ("F", "megengine.functional"), ("M", "megengine.module"):
        if re.search(rf"\b{short}\b", function):
            names[short] = importlib.import_module(module)
    return eval(function, {**names, **scope})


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

"""The helpers with which MXNet's families declare their cases."""

import contextlib

import numpy as np

import mxnet as mx
from parity.inputs import Input
from parity.registry import add_case, call_text
from parity.registry import case as case


def make(spec, seed=0, numpy=False):
    """The array that an `Input` describes."""
    values = spec.numpy(seed)
    return (mx.np if numpy else mx.nd).array(values, dtype=values.dtype)


def check(function, /, *args, name=None, grad=True, tol=None, may_raise=False, **kwargs):
    """Compare the outputs of a call, and the gradients of its floating-point inputs.

    With `state=True` also the inputs afterwards. With `train=False` it runs in prediction mode.
    """
    label = name or call_text(function, args, kwargs)
    add_case(
        label, lambda seed, scope: _run(function, scope, args, kwargs, seed, grad), tol, False, may_raise
    )


def raises(function, /, *args, name=None, **kwargs):
    """Require a call to raise an error that is catchable as the original's is."""
    label = name or call_text(function, args, kwargs)
    add_case(label, lambda seed, scope: _run(function, scope, args, kwargs, seed, False), None, True, True)


def _arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in _arrays_in(item)]
    return [value] if isinstance(value, mx.nd.NDArray) else []


def _is_float(array):
    return np.dtype(array.dtype).kind == "f"


def _run(function, scope, args, kwargs, seed, grad):
    numpy = scope.get("NUMPY_ARRAYS", False)
    if isinstance(function, str):
        function = eval(function, {"mx": mx, "nd": mx.nd, "np": np, **scope})
    made = []

    def realise(value):
        if isinstance(value, Input):
            made.append((value, make(value, (seed + len(made)) % 2**32, numpy)))
            return made[-1][1]
        return type(value)(map(realise, value)) if type(value) in (list, tuple) else value

    with mx.np_shape(numpy), mx.np_array(numpy):
        args, kwargs = realise(args), {key: realise(value) for key, value in kwargs.items()}
        state, train = kwargs.pop("state", False), kwargs.pop("train", True)
        variables = {
            f"input {i}": x for i, (spec, x) in enumerate(made) if grad and spec.grad and _is_float(x)
        }
        for x in variables.values():
            x.attach_grad()
        with mx.autograd.record(train) if variables else contextlib.nullcontext():
            out = function(*args, **kwargs)
        found = {"out": out}
        heads = [y for y in _arrays_in(out) if _is_float(y)]
        if variables and heads:
            rng = np.random.RandomState(seed ^ 1)
            given = [
                (mx.np if numpy else mx.nd).array(rng.normal(size=y.shape), dtype=y.dtype) for y in heads
            ]
            mx.autograd.backward(heads, given, train_mode=train)
            found["grad"] = {key: x.grad for key, x in variables.items()}
        return {**found, "state": [x for _, x in made]} if state else found

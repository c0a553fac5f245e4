"""The helpers of the families about Gluon and symbols."""

import warnings
import zlib

import numpy as np

import mxnet as mx
from parity.registry import add_case


def add(name, function, *args, tol=None, **kwargs):
    """Declare a call as a case, in which automatic names count from zero."""

    def run(seed, scope):
        with mx.name.NameManager(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _plain(function(*args, **kwargs))

    add_case(name, run, tol, False, False)


def case(function):
    add(function.__name__, function)
    return function


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.asnumpy() if isinstance(value, mx.nd.NDArray) else value


def numbers(*shape, seed=0, low=-1, high=1):
    return mx.nd.array(np.random.RandomState(seed + len(shape)).uniform(low, high, shape))


def indices(*shape, high, seed=0):
    return mx.nd.array(np.random.RandomState(seed).randint(0, high, shape))


def flat(nested):
    return [leaf for part in nested for leaf in flat(part)] if isinstance(nested, list | tuple) else [nested]


def sample(array, count=16):
    """A few of its numbers, which is enough where there are many arrays."""
    values = array.asnumpy().ravel()
    return values[:: max(len(values) // count, 1)][:count]


def fill(block):
    """Give every parameter numbers that depend on its path, at a scale that keeps activations near 1."""
    for path, param in block._collect_params_with_prefix().items():
        if param._data is None or isinstance(param, mx.gluon.Constant):
            continue
        values = np.random.RandomState(zlib.crc32(path.encode())).uniform(-1, 1, param.shape)
        if path.endswith(("var", "gamma")):
            values = 1 + values / 4
        else:
            values *= (3 / np.prod(param.shape[1:])) ** 0.5 if len(param.shape) > 1 else 0.2
        param.set_data(mx.nd.array(values, dtype=param.dtype).tostype(param._stype))


def layout(block):
    """Each parameter's path, name, shape and request."""
    params = block._collect_params_with_prefix()
    return sorted(f"{path} {p.name} {tuple(p.shape)} {p.grad_req}" for path, p in params.items())


def exercise(block, *inputs, call=None, hybridize=True):
    """Outputs, gradients and statistics of a block, as it is and then hybridized."""
    call = call or block
    block.initialize()
    call(*inputs)
    found = {"layout": layout(block)}
    for mode in ["eager", "hybridized"][: 1 + hybridize]:
        fill(block)
        block.hybridize(mode == "hybridized")
        predicted = call(*inputs)
        for x in flat(inputs):
            if x is not None:
                x.attach_grad()
        with mx.autograd.record():
            # The original drops a gradient if one array is listed twice.
            outputs = [y * 1 for y in flat(call(*inputs))]
        mx.autograd.backward(outputs, [numbers(*y.shape, seed=7) for y in outputs])
        params = block._collect_params_with_prefix().items()
        after = {path: sample(p.data() if p.grad_req == "null" else p.grad()) for path, p in params}
        found[mode] = _plain([predicted, outputs, flat(inputs)[0].grad, after])
    return found

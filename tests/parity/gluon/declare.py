"""Declaring cases, which run under both Tensorkiln and MXNet. Run this file to record the original's answers:

ORIGINAL_PYTHON tests/parity/gluon/declare.py [family ...]
"""

import importlib
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np

import mxnet as mx

HERE = Path(__file__).parent
FAMILIES = sorted(path.stem.removeprefix("cases_") for path in HERE.glob("cases_*.py"))


class Cases(dict):
    """Functions without arguments by name, each with its tolerance."""

    def add(self, name, function, *args, tol=None, **kwargs):
        assert name not in self, name
        self[name] = lambda: function(*args, **kwargs), tol

    def __call__(self, function):
        self.add(function.__name__, function)
        return function


def cases_of(family):
    return importlib.import_module(f"parity.gluon.cases_{family}").case


def run(function):
    """The case's result as plain data, with names counted from zero."""
    with mx.name.NameManager(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _plain(function())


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
    """Each parameter's path, name, shape and request, and a block's graph needs nothing else to load."""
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


def record(families):
    from parity import outcomes

    assert "tensorkiln" not in sys.modules, "this interpreter has Tensorkiln, not the original"
    for family in families:
        found = {}
        for name, (function, _) in cases_of(family).items():
            try:
                found[name] = {"values": outcomes.leaves(run(function))}
            except Exception as error:
                print(f"{family}: {name}: the original raises {error!r:.300}")
        outcomes.write(HERE / f"{family}.npz", found)


if __name__ == "__main__":
    sys.path[0] = str(HERE.parents[1])
    record(sys.argv[1:] or FAMILIES)

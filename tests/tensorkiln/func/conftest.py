import types

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import mxnet as mx


def _megengine():
    return types.SimpleNamespace(
        new=lambda x: mge.Tensor(np.asarray(x)), read=lambda x: x.numpy(), sin=F.sin, exp=F.exp, dot=F.matmul
    )


def _mxnet(module):
    return types.SimpleNamespace(
        new=lambda x: module.array(x),
        read=lambda x: x.asnumpy(),
        sin=module.sin,
        exp=module.exp,
        dot=module.dot,
    )


@pytest.fixture(params=["megengine", "mx.nd", "mx.np"])
def lib(request, on_numpy):
    """A few functions under common names, from each front end in turn."""
    if request.param == "megengine":
        return _megengine()
    return _mxnet(mx.nd if request.param == "mx.nd" else mx.np)


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(np.float32)

"""Every test starts from the same global state, so that the suite passes in any order."""

import random

import numpy as np
import pytest

import megengine as mge
import mxnet as mx
from tensorkiln.core import plans
from tensorkiln.core.settings import settings


def _seed():
    random.seed(0)
    np.random.seed(0)
    mge.random.seed(0)
    mx.random.seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Fixtures that serve a whole module are made before `_same_global_state`."""
    _seed()


@pytest.fixture(autouse=True)
def _same_global_state():
    _seed()
    threads, winograd, device = settings.threads, settings.winograd, mge.get_default_device()
    with mx.name.NameManager():
        yield
    mx.npx.reset_np()
    mx.autograd.set_recording(False)
    mx.autograd.set_training(False)
    mge.set_default_device(device)
    # A count of zero is one that had not been worked out yet, and plans may rely on the one that was.
    before = threads or settings.threads, winograd
    if (settings.threads, settings.winograd) != before:
        settings.threads, settings.winograd = before
        plans.clear()

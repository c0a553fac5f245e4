"""Every parity case gives what the original gave: as recorded, or afresh if an interpreter is named."""

import contextlib
import functools
import os

import pytest

from parity import outcomes
from parity.record import run_original
from parity.registry import cases_of
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend


def interpreter_for(family):
    return os.environ.get("PARITY_MXNET" if outcomes.is_mxnet(family) else "PARITY_ORIGINAL")


@pytest.fixture
def backend(family):
    """MXNet's many operators take minutes to compile, so only a fresh comparison uses generated kernels."""
    quick = (
        outcomes.is_mxnet(family) and not interpreter_for(family) and "TENSORKILN_BACKEND" not in os.environ
    )
    with use_backend(ReferenceBackend()) if quick else contextlib.nullcontext():
        yield


@functools.cache
def originals(family):
    if python := interpreter_for(family):
        return run_original(python, family)
    path = outcomes.recording_of(family)
    return outcomes.read(path) if path.exists() else {}


def all_cases():
    for family in outcomes.families():
        try:
            names = list(cases_of(family))
        except Exception:
            names = ["import"]  # Fails below with the cause, and lets the other families run.
        for name in names:
            yield pytest.param(family, name, id=f"{family}-{name}")


@pytest.mark.parametrize(("family", "name"), list(all_cases()))
def test_matches_the_original(family, name, backend):
    case, expected = cases_of(family)[name], originals(family).get(name)
    if expected is None:
        pytest.fail(f"not recorded; run tests/parity/record.py for {family}", pytrace=False)
    if "crash" in expected:
        pytest.skip("the original crashes or hangs")
    if complaint := outcomes.complaint(case, expected):
        pytest.fail(complaint, pytrace=False)
    if "error" in expected:
        with pytest.raises(outcomes.error_class(expected)):
            case.run()
    else:
        outcomes.assert_same(outcomes.leaves(case.run()), expected["values"], case.tolerance)

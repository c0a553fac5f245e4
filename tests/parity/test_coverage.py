"""Every public function and module is named by a parity case."""

import importlib
import inspect
import re

import pytest

from parity import outcomes
from parity.registry import cases_of

PACKAGES = [
    "functional",
    "functional.loss",
    "functional.metric",
    "functional.nn",
    "functional.quantized",
    "functional.vision",
    "module",
    "module.init",
    "module.qat",
    "module.quantized",
    "optimizer",
    "random",
]


def names_in_cases():
    """Attributes that the cases' code and names mention, and strings that the code looks up."""
    names = set()
    for family in outcomes.families():
        if outcomes.is_mxnet(family):
            continue
        text = "\n".join([(outcomes.HERE / f"cases_{family}.py").read_text(), *cases_of(family)])
        names.update(re.findall(r'(?:^|[."])(\w+)', text, re.MULTILINE))
    return names


def public_names(package):
    module = importlib.import_module(f"megengine.{package}")
    for name in getattr(module, "__all__", vars(module)):
        value = getattr(module, name)
        is_ours = getattr(value, "__module__", "").startswith("megengine.")
        if not name.startswith("_") and callable(value) and is_ours and not inspect.isabstract(value):
            yield name


@pytest.mark.parametrize("package", PACKAGES)
def test_no_public_name_lacks_a_case(package):
    missing = sorted(set(public_names(package)) - names_in_cases())
    assert not missing, f"no parity case exercises these names of megengine.{package}: {' '.join(missing)}"

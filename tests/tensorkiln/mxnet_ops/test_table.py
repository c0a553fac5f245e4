import runpy
from pathlib import Path

import numpy as np
import pytest

from tensorkiln.core.errors import ArgumentError
from tensorkiln.mxnet_ops import lookup


@pytest.mark.parametrize(
    "kernel", ["(3, 2)", "[3,2]", "(3L, 2L)", [3, 2], np.array([3, 2]), (np.int8(3), 2.0)]
)
def test_attributes_parse_from_any_spelling(kernel):
    found = lookup("Convolution").parse({"kernel": kernel, "num_filter": "4", "no_bias": "true", "pad": None})
    assert (found["kernel"], found["num_filter"], found["no_bias"], found["pad"]) == ((3, 2), 4, True, ())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "num_hidden is required"),
        ({"num_hidden": 1.5}, "integer"),
        ({"num_hidden": 1, "flat": 1}, "'flat'"),
    ],
)
def test_bad_attributes_are_named(given, cause):
    with pytest.raises(ArgumentError, match=cause):
        lookup("FullyConnected").parse(given)


def test_parameter_shapes_follow_from_the_data():
    op = lookup("Deconvolution")
    attributes = op.parse({"kernel": (3, 2), "num_filter": 6, "num_group": 2, "no_bias": False})
    assert op.input_shapes(attributes, [(1, 4, 9, 9), None, None]) == [(1, 4, 9, 9), (4, 3, 3, 2), (6,)]


def test_the_written_modules_are_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "write_mxnet_functions.py"))
    assert [path.name for path, text in script["sources"]().items() if path.read_text() != text] == []


def test_numpy_operators_read_their_attributes_as_the_original_writes_them():
    def run(name, *inputs, **attributes):
        return lookup(name).call(inputs, lookup(name).parse(attributes)).tolist()

    x, mask = np.float32([[1, 2]]), np.array([True, False])
    assert run("_npi_where_lscalar", mask, x, scalar="9") == [[9, 2]]
    assert run("_npi_concatenate", x, x, axis="None", num_args="2") == [1, 2, 1, 2]
    assert run("_npi_pad", x, pad_width="((0, 0), (1, 0))", constant_value="0") == [[0, 1, 2]]

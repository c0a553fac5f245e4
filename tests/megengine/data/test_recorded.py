"""Transforms, samplers, collation and datasets against what the original returned."""

import builtins
import json
from pathlib import Path

import numpy as np
import pytest
from data_parity import cases

RECORDS = [
    json.loads(line) for line in Path(cases.__file__).with_name("recorded.jsonl").read_text().splitlines()
]
# OpenCV's releases round these differently.
INEXACT = ("Resize", "Hue", "ColorJitter", "Contrast", "Saturation", "to_gray")


def assert_same(actual, expected, levels):
    assert type(actual) is type(expected)
    if isinstance(expected, dict) and "dtype" in expected:
        assert (actual["dtype"], actual["shape"]) == (expected["dtype"], expected["shape"])
        tolerance = levels if expected["dtype"] == "uint8" else 1e-4  # A few float32 steps at 255.
        np.testing.assert_allclose(actual["values"], expected["values"], rtol=0, atol=tolerance)
    elif isinstance(expected, dict):
        assert_same(list(map(list, actual.items())), list(map(list, expected.items())), levels)
    elif isinstance(expected, list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, levels)
    else:
        assert actual == expected


def test_every_case_is_recorded():
    assert [record["case"] for record in RECORDS] == cases.CASES


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["case"])
def test_matches_the_original(record, tmp_path):
    case = record["case"]
    if "raises" in record:
        with pytest.raises(getattr(builtins, record["raises"])):
            cases.evaluate(case, tmp_path)
    else:
        assert_same(cases.evaluate(case, tmp_path), record["result"], int(any(w in case for w in INEXACT)))

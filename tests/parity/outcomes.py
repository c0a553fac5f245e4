"""What a case gave, as plain data: how it is taken, stored and compared."""

import builtins
import json
import traceback
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
_MAX_ELEMENTS = 2048
# A few roundings of each type, since the two sides add and fuse in different orders.
_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2}
_DEFAULT_TOLERANCE = 2e-5


def families():
    return sorted(path.stem.removeprefix("cases_") for path in HERE.glob("cases_*.py"))


def is_mxnet(family):
    return family.startswith("mx_")


def recording_of(family, folder=HERE / "recorded"):
    return folder / f"{family}.npz"


def outcome_of(case):
    """`{"values": leaves}`, or `{"error": built-in class name, "message": text}`."""
    try:
        return {"values": leaves(case.run())}
    except Exception as error:
        kind = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        lines = traceback.format_exception_only(error)[-1].strip().splitlines()
        # MXNet's messages begin with a traceback of their own.
        message = lines[-1] if lines[0].endswith("call last):") else lines[0]
        return {"error": kind.__name__, "message": message[:160]}


def leaves(value, path="result"):
    """Flatten a result to `{path: leaf}`. An array's leaf is a dict, any other a JSON scalar."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        found = {} if value else {path: "nothing"}
        for key, item in items:
            found.update(leaves(item, f"{path}/{key}"))
        return found
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return {path: np.dtype(value).name}
    if value is None or isinstance(value, str | bool | int):
        return {path: value}
    if hasattr(value, "asnumpy"):
        if value.stype != "default":
            return leaves({value.stype: value.asnumpy(), "indices": value.indices}, path)
        value = value.asnumpy()
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype == object:
        raise NotImplementedError(f"{path}: a case cannot return a {type(value).__name__}")
    numbers = array.ravel()
    if numbers.size > _MAX_ELEMENTS:
        numbers = numbers[np.random.RandomState(0).permutation(numbers.size)[:_MAX_ELEMENTS]]
    if array.dtype.name == "bfloat16":
        numbers = numbers.astype(np.float32)
    data = numbers.tobytes().hex()
    return {path: {"dtype": array.dtype.name, "shape": list(array.shape), "data": data}}


def _arrays_in(outcomes):
    found = (leaf for outcome in outcomes.values() for leaf in outcome.get("values", {}).values())
    return [leaf for leaf in found if isinstance(leaf, dict)]


def write(path, outcomes):
    """Store the numbers apart from the index, which compresses far better without them."""
    outcomes, blob = json.loads(json.dumps(outcomes)), bytearray()
    for leaf in _arrays_in(outcomes):
        data = bytes.fromhex(leaf["data"])
        blob += data
        leaf["data"] = len(data)
    index = json.dumps(outcomes).encode()
    np.savez_compressed(path, index=np.frombuffer(index, np.uint8), data=np.frombuffer(blob, np.uint8))


def read(path):
    with np.load(path) as file:
        outcomes, blob = json.loads(file["index"].tobytes()), file["data"].tobytes()
    start = 0
    for leaf in _arrays_in(outcomes):
        stop = start + leaf["data"]
        leaf["data"], start = blob[start:stop].hex(), stop
    return outcomes


def complaint(case, outcome):
    """Why the original's `outcome` cannot serve as the answer to `case`, if it cannot."""
    if "error" in outcome and not case.may_raise:
        return f"the original raises {outcome['message']}"
    if "values" in outcome and case.must_raise:
        return "the original does not raise"
    return None


def error_class(outcome):
    return getattr(builtins, outcome["error"])


def assert_same(ours, theirs, tolerance=None):
    assert sorted(ours) == sorted(theirs), f"only one side has {sorted(set(ours) ^ set(theirs))}"
    for path, expected in theirs.items():
        actual = ours[path]
        assert _kind(actual) == _kind(expected), f"{path}: {_kind(actual)}, originally {_kind(expected)}"
        if isinstance(expected, dict):
            _assert_close(path, _numbers(actual), _numbers(expected), expected["dtype"], tolerance)


def _kind(leaf):
    return f"{leaf['dtype']}{leaf['shape']}" if isinstance(leaf, dict) else repr(leaf)


def _numbers(leaf):
    return np.frombuffer(bytes.fromhex(leaf["data"]), leaf["dtype"].replace("bfloat16", "float32"))


def _assert_close(path, actual, expected, dtype, tolerance):
    if expected.dtype.kind != "f" and (tolerance is None or expected.dtype == bool):
        np.testing.assert_array_equal(actual, expected, err_msg=path)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    allowed = scale * (tolerance or _TOLERANCES.get(dtype, _DEFAULT_TOLERANCE))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed, err_msg=path)

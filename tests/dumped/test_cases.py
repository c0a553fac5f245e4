"""Every public function through `.mge` files: the original's in our Lite, and ours in both Lites."""

import functools
import io
import lzma
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from dumped import cases

import megengine as mge
from megenginelite import LiteNetwork

HERE = Path(__file__).parent
SIZES = {"example": cases.EXAMPLE, "other": cases.OTHER}
LAYOUTS = ["FBS_V2", "FBS"]
# Sums of a few dozen float32 terms near 1, in different orders.
TOLERANCE = {"rtol": 1e-4, "atol": 2e-5}

pytestmark = pytest.mark.usefixtures("numpy_backend")


@functools.cache
def recorded():
    return dict(np.load(io.BytesIO(lzma.decompress((HERE / "recorded.npz.xz").read_bytes()))))


@functools.cache
def dumped(name, layout):
    traced = mge.jit.trace(lambda *xs: cases.call(name, *xs), capture_as_const=True)
    count = len(traced(*map(mge.Tensor, cases.inputs(name, cases.EXAMPLE))))
    file = io.BytesIO()
    traced.dump(file, output_names=[f"out_{index:02}" for index in range(count)], dump_format=layout)
    return file.getvalue()


def run(content, arrays):
    network = LiteNetwork()
    network.load(io.BytesIO(content))
    for index, array in enumerate(arrays):
        network.get_io_tensor(f"arg_{index}").set_data_by_copy(array)
    network.forward()
    return [network.get_io_tensor(name).to_numpy() for name in sorted(network.get_all_output_name())]


def check_against_eager(name, size, outputs):
    expected = cases.call(name, *map(mge.Tensor, cases.inputs(name, SIZES[size])))
    assert len(outputs) == len(expected)
    for found, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(found, np.atleast_1d(wanted.numpy()), strict=True, **TOLERANCE)


@pytest.mark.parametrize("model", [key for key in recorded() if "." not in key])
def test_the_originals_file_gives_what_its_lite_gave(model):
    name = model.split("-")[0]
    for size, lengths in SIZES.items():
        if keys := [key for key in recorded() if key.startswith(f"{model}.{size}.")]:
            outputs = run(recorded()[model].tobytes(), cases.inputs(name, lengths))
            for key, found in zip(keys, outputs, strict=True):
                assert "x".join(map(str, found.shape)) == key.split(".")[3]
                sample = found.ravel()[:: found.size // 24 + 1]
                np.testing.assert_allclose(sample, recorded()[key], strict=True, **TOLERANCE)


@pytest.mark.parametrize("name", cases.CASES)
def test_our_file_gives_the_eager_result_at_both_sizes(name):
    for size, lengths in SIZES.items():
        check_against_eager(name, size, run(dumped(name, "FBS_V2"), cases.inputs(name, lengths)))


def test_the_original_lite_runs_our_files_at_both_sizes(tmp_path):
    if not (python := os.environ.get("PARITY_ORIGINAL")):
        pytest.skip("PARITY_ORIGINAL does not name the original's Python")
    jobs = [(name, layout, size) for name in cases.CASES for layout in LAYOUTS for size in SIZES]
    for name, layout, size in jobs:
        (tmp_path / f"{name}-{layout}.mge").write_bytes(dumped(name, layout))
        np.savez(tmp_path / f"{name}-{layout}.{size}.npz", *cases.inputs(name, SIZES[size]))
    done = subprocess.run(
        [python, HERE / "original.py", "run", tmp_path], capture_output=True, text=True, timeout=300
    )
    faults = [line for line in done.stdout.splitlines() if "failed:" in line or "crashed" in line]
    for name, layout, size in jobs:
        if (path := tmp_path / f"{name}-{layout}.{size}.out.npz").exists():
            try:
                check_against_eager(name, size, list(np.load(path).values()))
            except AssertionError as error:
                faults.append(f"{path.name}: {' '.join(str(error).split())[:300]}")
    assert not faults, "\n".join(faults)
    assert done.returncode == 0, done.stderr[-2000:]

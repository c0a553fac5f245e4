from pathlib import Path

import numpy as np
import pytest
from ranks import needs_mpi

import megengine as mge
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core.plans import use_backend

pytest.importorskip("tensorboardX")

QUICK = ["--ranks", "2", "--size", "8", "--scenes", "16", "--turns", "2", "--memory", "1KB"]


@needs_mpi
def test_it_learns_logs_and_goes_on_to_the_same_weights(example, capfd):
    with use_backend(ReferenceBackend()):
        unbroken = example.main([*QUICK, "--epochs", "2", "--out", "unbroken"])
        halfway = example.main([*QUICK, "--epochs", "1"])
        assert example.main([*QUICK, "--epochs", "2"]) == unbroken < halfway
    assert "Going on after epoch 1" in capfd.readouterr().out
    first, second = (mge.load(f"{folder}/checkpoint.pkl")["model"] for folder in ("unbroken", "runs/stereo"))
    np.testing.assert_equal(first, second)
    assert all(b"held-out/error" in log.read_bytes() for log in Path("runs/stereo").glob("events.*"))
    assert list(Path("runs/stereo").glob("events.*"))

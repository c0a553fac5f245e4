import collections
import importlib.util
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checkpoints import exchange

import megengine as mge
import megengine.module as M
from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import plans
from tensorkiln.formats.errors import FileFormatError, UntrustedFileError

HERE = Path(__file__).parent
SAMPLES = HERE.parents[2] / "shared" / "files"
ORIGINAL = os.environ.get("PARITY_ORIGINAL")


@pytest.fixture(autouse=True)
def on_numpy():
    with plans.use_backend(ReferenceBackend()):
        yield


def through_memory(obj, **options):
    mge.save(obj, file := io.BytesIO())
    file.seek(0)
    return mge.load(file, **options)


def test_the_originals_file_opens():
    exchange.check(HERE / "original.pkl")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_our_file_opens_and_names_only_what_numpy_1_has(tmp_path, protocol):
    exchange.write(path := tmp_path / "ours.pkl", protocol)
    exchange.check(path)
    assert b"numpy._core" not in path.read_bytes()
    assert b"tensorkiln" not in path.read_bytes()


@pytest.mark.skipif(not ORIGINAL, reason="PARITY_ORIGINAL is not set")
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_original_opens_our_file(tmp_path, protocol):
    exchange.write(path := tmp_path / "ours.pkl", protocol)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    subprocess.run([ORIGINAL, exchange.__file__, "check", path], env=environment, check=True, timeout=120)


@pytest.mark.skipif(not SAMPLES.exists(), reason="../shared is absent")
def test_the_sample_checkpoints():
    ended = subprocess.run(
        [sys.executable, SAMPLES / "check.py", "checkpoint"], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stdout


class Scale(M.Module):
    def __init__(self):
        super().__init__()
        self.first = self.second = mge.Parameter([2.0])

    def forward(self, x):
        return x * self.first


def test_a_module_of_the_programs_own_keeps_its_tied_weights():
    loaded = through_memory(Scale())
    assert loaded.first is loaded.second
    assert loaded(mge.tensor([3.0])).tolist() == [6.0]


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_code_in_a_file_runs_only_after_opting_in(tmp_path, monkeypatch):
    with pytest.raises(UntrustedFileError, match=r"\.mkdir.*trusted=True"):
        through_memory(MakesFolder(tmp_path / "a"))
    assert not os.listdir(tmp_path)
    through_memory(MakesFolder(tmp_path / "b"), trusted=True)
    monkeypatch.setenv("TENSORKILN_TRUST_CHECKPOINTS", "1")
    through_memory(MakesFolder(tmp_path / "c"))
    assert sorted(os.listdir(tmp_path)) == ["b", "c"]


def test_a_class_that_was_not_imported_is_named_and_stays_unimported(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text("class Net: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UntrustedFileError, match=r"my_models\.Net.*import it"):
        mge.load(io.BytesIO(b"cmy_models\nNet\n."))
    assert "my_models" not in sys.modules


def test_a_file_that_was_cut_short_or_is_something_else():
    whole = (HERE / "original.pkl").read_bytes()
    for length in 0, 1, 100, len(whole) // 2, len(whole) - 1:
        with pytest.raises(FileFormatError, match="cut short"):
            mge.load(io.BytesIO(whole[:length]))
    with pytest.raises(FileFormatError, match="web page"):
        mge.load(io.BytesIO(b"<html>Not found</html>"))


def test_a_failed_save_leaves_the_older_file(tmp_path):
    mge.save({"epoch": 1}, path := tmp_path / "last.pkl")
    with pytest.raises((pickle.PicklingError, AttributeError)):
        mge.save({"epoch": 2, "hook": lambda: None}, path)
    assert mge.load(path) == {"epoch": 1}
    assert os.listdir(tmp_path) == ["last.pkl"]


def test_weights_from_a_gpu_come_to_the_cpu():
    from_gpu = pickle.dumps(mge.tensor([1.0]), 2).replace(b"xpux:0", b"gpu0:0")
    assert mge.load(io.BytesIO(from_gpu)).tolist() == [1.0]
    for where in "cpu0", {"gpu0": "cpu0"}, lambda _: "cpu0":
        assert mge.load(io.BytesIO(from_gpu), map_location=where).device == "cpu0"


@pytest.mark.skipif(not importlib.util.find_spec("safetensors"), reason="needs the safetensors extra")
def test_safetensors_agree_with_the_library(tmp_path):
    from safetensors.numpy import load_file, save_file

    state = collections.OrderedDict(M.Conv2d(2, 3, 2).state_dict(), flipped=np.arange(6).reshape(2, 3).T)
    mge.save(state, tmp_path / "ours.safetensors")
    save_file(load_file(tmp_path / "ours.safetensors"), tmp_path / "theirs.bin")
    loaded = mge.load(tmp_path / "theirs.bin")
    assert loaded.keys() == state.keys()
    for key, array in state.items():
        np.testing.assert_array_equal(loaded[key], array, strict=True)

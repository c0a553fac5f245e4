import pickle

import numpy as np
import pytest

from tensorkiln.data.plain_pickle import load_plain_pickle


def load(tmp_path, contents):
    (tmp_path / "batch").write_bytes(contents)
    return load_plain_pickle(tmp_path / "batch")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_plain_data(tmp_path, protocol):
    value = {b"data": [np.arange(6, dtype=">i2").reshape(2, 3).T, (np.float32(2), "text", None)]}
    np.testing.assert_equal(load(tmp_path, pickle.dumps(value, protocol)), value)


def test_an_array_as_python_2_wrote_it(tmp_path):
    contents = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01K\x02\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x02\x07\xfftbs."
    )
    np.testing.assert_array_equal(load(tmp_path, contents)[b"data"], np.uint8([[7, 255]]), strict=True)


@pytest.mark.parametrize(
    "contents", [pickle.dumps(np.array([{}])), pickle.dumps(print), pickle.dumps([1])[:-2], b""]
)
def test_anything_else_is_refused(tmp_path, contents):
    with pytest.raises(pickle.UnpicklingError, match="batch"):
        load(tmp_path, contents)

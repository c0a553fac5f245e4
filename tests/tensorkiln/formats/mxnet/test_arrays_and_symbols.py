import contextlib
import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tensorkiln.formats.errors import FileFormatError
from tensorkiln.formats.mxnet.arrays import DTYPES, SparseArray, read_arrays, write_arrays
from tensorkiln.formats.mxnet.symbols import read_symbol, write_symbol

SAMPLES = Path(__file__).parents[5] / "shared" / "files" / "mxnet"
OLD_SYMBOL = {
    "nodes": [
        {"op": "null", "param": {}, "name": "data", "inputs": [], "backward_source_id": -1},
        {"op": "null", "param": {}, "name": "bn_gamma", "inputs": []},
        {"op": "null", "param": {}, "name": "bn_beta", "inputs": [], "attr": {"lr_mult": "0"}},
        {
            "op": "BatchNorm",
            "param": {"eps": "0.1"},
            "attr": {"gamma_wd_mult": "2", "stage": "one"},
            "name": "bn",
            "inputs": [[0, 0], [1, 0], [2, 0]],
        },
    ],
    "heads": [[3, 0]],
}


def written(arrays, numpy_shapes=False):
    write_arrays(file := io.BytesIO(), arrays, numpy_shapes)
    return file.getvalue()


def assorted():
    rows = SparseArray("row_sparse", (4, 2), np.ones((1, 2), np.float32), (np.array([2]),))
    matrix = SparseArray("csr", (2, 3), np.float64([7]), (np.array([0, 0, 1]), np.array([2])))
    return written({"dense": np.arange(6, dtype=np.int8).reshape(2, 3), "rows": rows, "größe": matrix})


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_arrays_of_any_layout_come_back(dtype):
    arrays = [np.arange(6).reshape(2, 3).T.astype(dtype), np.ones((), dtype), np.ones((2, 0), dtype)]
    for found, expected in zip(read_arrays(io.BytesIO(written(arrays, True))), arrays, strict=True):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the sample files in ../shared")
@pytest.mark.parametrize(
    "name", ["dtypes_dict", "dtypes_list", "sparse", "gluon_lstm", "npx_dict", "npx_list"]
)
def test_the_originals_files_are_rewritten_byte_for_byte(name):
    data = (SAMPLES / f"{name}.params").read_bytes()
    assert written(read_arrays(io.BytesIO(data)), name.startswith("npx")) == data


@pytest.mark.parametrize("head", [struct.pack("<II", 1, 2), struct.pack("<Iiq", 0xF993FAC8, 1, 2)])
def test_old_records(head):
    data = struct.pack("<QQQ", 0x112, 0, 1) + head + struct.pack("<iii2fQ", 2, 0, 0, 3, 4, 0)
    assert read_arrays(io.BytesIO(data))[0].tolist() == [3, 4]


def test_every_truncation_is_refused():
    data = assorted()
    for length in range(len(data)):
        with pytest.raises(FileFormatError, match=r"cut\.params.*truncated"):
            read_arrays(io.BytesIO(data[:length]), "cut.params")


def test_damaged_array_files_are_refused_or_sound():
    data, refused = assorted(), 0
    for at in range(len(data)):
        for byte in 0, 1, 3, 0x7F, 0xFF:
            try:
                found = read_arrays(io.BytesIO(data[:at] + bytes([byte]) + data[at + 1 :]))
            except FileFormatError:
                refused += 1
                continue
            for record in found.values() if isinstance(found, dict) else found:
                assert not isinstance(record, SparseArray) or record.fault() is None
    assert refused > len(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_old_symbol_is_brought_up_to_date(encoding):
    graph = read_symbol(json.dumps(OLD_SYMBOL, indent=1).replace("\n", "\r\n").encode(encoding))
    last = graph.nodes[graph.heads[0][0]]
    inputs = [graph.nodes[at] for at, _ in last.inputs]
    assert [node.name for node in inputs[3:]] == ["bn_moving_mean", "bn_moving_var"]
    assert last.attrs == {"eps": "0.1", "__stage__": "one"}
    assert [node.attrs for node in inputs[1:3]] == [{"__wd_mult__": "2"}, {"__lr_mult__": "0"}]
    assert read_symbol(write_symbol(graph)).nodes == graph.nodes


def test_damaged_symbols_raise_only_the_format_error():
    text, read = json.dumps(OLD_SYMBOL), 0
    for at in range(len(text)):
        for insert in "", "9", "-", "[", '"', "null", "1e9":
            with contextlib.suppress(FileFormatError):
                graph = read_symbol(text[:at] + insert + text[at + 1 :])
                assert all(source < at for at, node in enumerate(graph.nodes) for source, _ in node.inputs)
                read += 1
    assert read
    for text in "[" * 100_000, "[]", '{"nodes": [1], "heads": []}', '{"nodes": [], "heads": [[0, 0]]}':
        with pytest.raises(FileFormatError):
            read_symbol(text)

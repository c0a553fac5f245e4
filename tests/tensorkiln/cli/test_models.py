"""`run`, `inspect` and `convert`."""

import shutil

import numpy as np
import pytest
from caffe_nets import RECORDED, SHAPE, numbers, write_net

from tensorkiln.cli import main

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_net(tmp_path, old=True)
    np.save("x.npy", numbers(SHAPE).astype(float))

    def call(line, status=0):
        assert main([*["--traceback"] * (not status), *line.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return call


def assert_right(got):
    np.testing.assert_allclose(got, np.load(RECORDED)["old.dense"][: len(got)], 1e-4, 1e-5, strict=True)


def test_run(command):
    assert command("run net.prototxt -i x.npy -o y.npy").startswith("dense: float32[2, 3]  min ")
    assert_right(np.load("y.npy"))
    np.savez("all.npz", data=numbers(SHAPE), other=0)
    assert "median of 2 runs" in command(
        "run net.caffemodel -i all.npz -o y.npz --keep tanh --keep dense --repeat 2"
    )
    assert_right(np.load("y.npz")["dense"])
    assert "float32[5, 3]" in command("run net.prototxt --shape 5x4x6x7")


def test_a_chain_of_conversions(command):
    onnxruntime = pytest.importorskip("onnxruntime")
    command("convert net.prototxt a.onnx --dynamic data=0 --opset 13")
    command("convert a.onnx b.mge")
    assert command("convert b.mge c-symbol.json").split() == ["c-symbol.json", "c-0000.params"]
    command("convert b.mge d.onnx --dynamic 0")
    command("convert c-symbol.json e.onnx --shape data=2,4,6,7 --dynamic 0")
    for name in "a.onnx", "b.mge", "c-symbol.json --weights c-0000.params", "c-0000.params", "d.onnx":
        command(f"run {name} -i data=x.npy -o y.npy")
        assert_right(np.load("y.npy"))
    for name in "a.onnx", "d.onnx", "e.onnx":
        assert_right(onnxruntime.InferenceSession(name).run(None, {"data": numbers(SHAPE)[:1]})[0])


def test_inspect(command):
    table = command("inspect net.prototxt --shape data=1,4,6,7 --picture net.dot").splitlines()
    assert table[1].split()[:3] == ["conv", "+", "bias"]
    # The convolution and its bias, tanh, and the product and its bias.
    assert f"work    {(40 * (2 * 36 + 1) + 40 + 3 * (2 * 40 + 1)) / 1000:.2f} kFLOPs" in table[-3]
    assert table[-2] == f"weights {4 * (72 + 2 + 120 + 3)} B"
    assert "= tanh(" in command("inspect net.prototxt --format text --optimized")
    with open("net.dot") as file:
        assert file.read() == command("inspect net.prototxt --shape 1,4,6,7 --format dot")


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_the_graph(command, tmp_path):
    command("inspect net.prototxt --picture net.svg")
    assert ">tanh</text>" in (tmp_path / "net.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run x.npy", "is not a model"),
        ("run absent.onnx", "absent.onnx"),
        ("run net.prototxt -i net.prototxt", "not a .npy or .npz"),
        ("run net.prototxt -i image=x.npy", "no input 'image'"),
        ("run net.prototxt -i x.npy -i data=x.npy", "'data' is given twice"),
        ("run net.mge --weights net.caffemodel", "--weights is for MXNet and Caffe"),
        ("run net.prototxt --shape 1,4,9,9", "layer 'dense'"),
        ("inspect net.prototxt --keep fc9", "no blob or layer 'fc9'"),
        ("convert net.prototxt net.tflite", "must end in"),
        ("convert net.prototxt net.mge --opset 13", "for ONNX targets"),
    ],
)
def test_errors_are_one_line(command, line, message):
    assert message in command(line, status=1).splitlines()[-1]

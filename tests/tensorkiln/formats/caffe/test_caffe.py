import os
import random
from pathlib import Path

import numpy as np
import pytest
from caffe_nets import LAYERS, OLD_LAYERS, RECORDED, SHAPE, numbers, write_net

from tensorkiln.core.errors import ShapeError, TensorkilnError
from tensorkiln.formats import caffe
from tensorkiln.formats.errors import FileFormatError, UnsupportedModelError
from tensorkiln.formats.model import load_model
from tensorkiln.runtime.session import Session

pytestmark = pytest.mark.usefixtures("on_numpy")
SAMPLE = Path(__file__).parents[5] / "shared" / "files" / "caffe"
START = "layer { type: 'Input' top: 'x' input_param { shape { dim: [1, 4] } } }\n"


def from_text(tmp_path, text):
    (tmp_path / "net.prototxt").write_text(text)
    return caffe.load_model(tmp_path / "net.prototxt")


@pytest.mark.parametrize(("age", "layers"), [("new", LAYERS), ("old", OLD_LAYERS)])
def test_layers_match_opencv(tmp_path, age, layers):
    names, recorded = [layer[0] for layer in layers], np.load(RECORDED)
    results = Session(caffe.load_model(write_net(tmp_path, age == "old"), outputs=names)).run(
        [numbers(SHAPE)]
    )
    for name, got in zip(names, results, strict=True):
        np.testing.assert_allclose(got, recorded[f"{age}.{name}"], 1e-4, 1e-5, err_msg=name, strict=True)


@pytest.mark.skipif(not SAMPLE.is_dir(), reason="needs ../shared/files")
def test_the_shared_sample():
    recorded = dict(np.load(SAMPLE / "net.npz"))
    x = recorded.pop("x")
    model = caffe.load_model(SAMPLE / "net.prototxt", outputs=[key.removeprefix("y.") for key in recorded])
    for got, wanted in zip(Session(model).run([x]), recorded.values(), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, strict=True)
    assert (
        load_model(SAMPLE / "net.prototxt").outputs
        == load_model(SAMPLE / "net.caffemodel").outputs
        == ("prob",)
    )


def test_a_training_net_is_taken_in_its_test_phase(tmp_path):
    model = from_text(
        tmp_path,
        """layer { type: "Data" top: "data" top: "label" include { phase: TEST } }
        layer { type: "Mystery" bottom: "data" top: "data" include { phase: TRAIN } }
        layer { type: "Slice" bottom: "data" top: "a" top: "b" slice_param { slice_point: 1 } }
        layer { type: "Reduction" bottom: "a" top: "total" reduction_param { operation: ASUM coeff: 2 } }
        layer { type: "Accuracy" bottom: "b" bottom: "label" top: "accuracy" }
        layer { type: "SoftmaxWithLoss" bottom: "b" bottom: "label" top: "loss" }""",
    )
    assert (model.input_names, model.outputs) == (("data",), ("total", "loss"))
    total, chances = Session(model).run([np.float32([[-3, 0, np.log(3)]])])
    np.testing.assert_allclose([total, *chances[0]], [6, 0.25, 0.75], 1e-6)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n# caf\xe9 {{\n{text}".encode("latin-1"),
        lambda text: text.replace("\n", " # note\r").replace("true", "True").replace("AVE", "ave").encode(),
        lambda text: text.replace(" {", ": <").replace("}", ">;").encode(),
    ],
)
def test_text_as_people_save_it(tmp_path, saved):
    path = write_net(tmp_path)
    wanted = Session(load_model(path)).run([numbers(SHAPE)])
    path.write_bytes(saved(path.read_text()))
    np.testing.assert_equal(Session(load_model(path)).run([numbers(SHAPE)]), wanted)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("layer { type: 'ReLU'", FileFormatError, "line 2: expected a name or '}'"),
        ("layer { type: 'ReLU' bottom: 'z' top: 'y' }", FileFormatError, "reads 'z'"),
        ("layer { type: 'ELU' bottom: 'x' top: 'y' elu_param { alpha: big } }", FileFormatError, "'big'"),
        ("layer { type: 'PReLU' bottom: 'x' top: 'y' }", FileFormatError, "there is no net.caffemodel"),
        ("a { " * 99, FileFormatError, "nested"),
        (
            "layer { type: 'Python' bottom: 'x' top: 'y' }"
            "layer { type: 'ReLU' bottom: 'y' top: 'y' relu_param { top: 6 } }",
            UnsupportedModelError,
            "Python, ReLU with top",
        ),
    ],
)
def test_refusals(tmp_path, text, error, message):
    with pytest.raises(error, match=message):
        from_text(tmp_path, START + text)


def test_a_wrong_shape_names_the_layer(tmp_path):
    with pytest.raises(ShapeError, match="layer 'dense'"):
        Session(load_model(write_net(tmp_path, old=True))).run([numbers((1, 4, 9, 9))])


@pytest.mark.parametrize("suffix", [".prototxt", ".caffemodel"])
def test_damaged_files_raise_our_errors(tmp_path, suffix):
    path, generator, refused = write_net(tmp_path), random.Random(0), 0
    data = path.with_suffix(suffix).read_bytes()
    for _ in range(int(os.environ.get("FUZZ_ROUNDS", 100))):
        damaged, at = bytearray(data), generator.randrange(len(data))
        damaged[at : at + generator.choice([0, 1, 1, 1, 9])] = generator.choice(
            [generator.randbytes(1), b"0", b"-"]
        )
        path.with_suffix(suffix).write_bytes(damaged)
        try:
            Session(caffe.load_model(path)).run([numbers(SHAPE)])
        except TensorkilnError:
            refused += 1
    assert refused > 20

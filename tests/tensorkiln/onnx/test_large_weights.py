import numpy as np
import pytest

from tensorkiln.formats.errors import FileFormatError

onnx = pytest.importorskip("onnx")


def test_weights_that_bypass_protobuf_are_the_same_and_are_checked(tmp_path):
    import tensorkiln.onnx

    rng, path = np.random.default_rng(0), tmp_path / "model.onnx"
    weights = {"b": rng.random(1100, np.float32), "w": rng.random((1001, 1100), np.float32)}
    ends = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy"]
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    gemm = onnx.helper.make_node("Gemm", ["x", "w", "b"], ["y"])
    model = onnx.helper.make_model(onnx.helper.make_graph([gemm], "g", ends[:1], ends[1:], tensors))
    onnx.save(model, path)
    x = rng.random((3, 1001), np.float32)
    np.testing.assert_allclose(tensorkiln.onnx.load(path).run([x])[0], x @ weights["w"] + weights["b"], 1e-5)

    model.graph.initializer[1].dims[0] += 1
    for content in model.SerializeToString(), path.read_bytes()[:-5000]:
        path.write_bytes(content)
        with pytest.raises(FileFormatError, match="damaged"):
            tensorkiln.onnx.load(path)

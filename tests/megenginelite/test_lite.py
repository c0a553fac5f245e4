"""Lite's networks and tensors, on generated kernels."""

import ctypes
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dumped.test_dump import dumped

import megenginelite as lite
from megenginelite import LiteConfig, LiteLayout, LiteNetwork, LiteTensor

X = np.arange(6, dtype="float32").reshape(2, 3)
CONTENT = dumped(lambda x: [x * 2, x + 1], X.shape, arg_names=["x"], output_names=["twice", "next"])


def loaded(content=CONTENT, **options):
    network = LiteNetwork(**options)
    network.load(io.BytesIO(content))
    return network


def twice(network, x):
    network.get_io_tensor("x").set_data_by_copy(x)
    network.forward()
    network.wait()
    return network.get_io_tensor("twice").to_numpy()


def test_layouts_are_known_before_a_run_and_follow_the_input():
    network = loaded()
    output = network.get_io_tensor(network.get_output_name(0))
    assert (output.layout.shapes, output.layout.dtype) == ([2, 3], np.float32)
    np.testing.assert_array_equal(twice(network, X[:1]), 2 * X[:1], strict=True)
    assert output.layout.shapes == [1, 3]
    assert [entry.name for entry in lite.get_model_io_info(io.BytesIO(CONTENT)).outputs] == ["twice", "next"]


def test_shared_memory_is_read_and_written_by_each_run():
    network, source, target = loaded(), X.copy(), np.zeros_like(X)
    network.get_io_tensor("x").set_data_by_share(source)
    network.get_io_tensor("next").set_data_by_share(target)
    for _ in range(2):
        source += 10
        network.forward()
        np.testing.assert_array_equal(target, source + 1)


def test_networks_that_share_weights_run_in_several_threads():
    first = loaded()

    def work(seed):
        network = LiteNetwork()
        network.share_weights_with(first)
        return all(np.array_equal(twice(network, X + seed + n), 2 * (X + seed + n)) for n in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_callbacks_and_a_chosen_output(tmp_path):
    network, seen = loaded(io=lite.LiteNetworkIO(outputs=[lite.LiteIO("twice")])), []
    network.set_start_callback(lambda tensors: seen.extend(entry.name for entry in tensors))
    network.set_finish_callback(lambda tensors: seen.extend(entry.name for entry in tensors))
    network.async_with_callback(lambda: seen.append("done"))
    network.enable_profile_performance(str(tmp_path / "profile.json"))
    network.io_bin_dump(str(tmp_path))
    np.testing.assert_array_equal(twice(network, X), 2 * X)
    assert seen == ["x", "twice", "done"]
    assert len(json.loads((tmp_path / "profile.json").read_text())["traceEvents"]) == 1
    np.testing.assert_array_equal(np.load(tmp_path / "0_Elemwise_0.npy"), 2 * X)


def test_decryption_and_discrete_inputs():
    @lite.decryption_func
    def flip(data, key, output):
        if output:
            output[:] = data ^ key[0]
        return data.size

    lite.LiteGlobal.register_decryption_and_key("flip", flip, [7])
    config = LiteConfig()
    config.bare_model_cryption_name, config.discrete_input_name = "flip", "x"
    network = loaded(bytes(byte ^ 7 for byte in CONTENT), config=config)
    for row in range(2):
        network.get_discrete_tensor("x", row).set_data_by_share(X[row : row + 1])
    network.forward()
    np.testing.assert_array_equal(network.get_io_tensor("twice").to_numpy(), 2 * X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LiteNetwork().forward(), "call load first"),
        (lambda: LiteNetwork(LiteConfig(lite.LiteDeviceType.LITE_CUDA)), "no LITE_CUDA device"),
        (lambda: loaded().get_io_tensor("y"), r"outputs \['twice', 'next'\]"),
        (lambda: loaded().get_input_name(1), "no input number 1"),
        (lambda: twice(loaded(), X.astype("int32")), "'x' must have dtype float32"),
        (lambda: twice(loaded(), X.astype("float64")), "no dtype float64"),
        (lambda: twice(loaded(), [1.0]), "do not fill"),
        (lambda: twice(loaded(), b"abc"), "takes 24 bytes"),
        (lambda: LiteTensor().set_data_by_share(X.T), "contiguous"),
        (lambda: LiteTensor(shapes=[2]).slice([0], [3]), "does not fit"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_tensors_share_slice_and_join():
    tensor = LiteTensor(LiteLayout([2, 3], "float32"))
    tensor.set_data_by_copy(X.ctypes.data_as(ctypes.c_void_p), X.nbytes)
    column = tensor.slice([0, 1], [2, 2])
    assert not column.is_continue
    column.fill_zero()
    tensor.reshape([3, -1])
    assert lite.LiteTensorConcat([tensor, tensor], 1).to_numpy().tolist() == [[0] * 4, [2, 3] * 2, [0, 5] * 2]
    assert ctypes.cast(tensor.get_ctypes_memory(), ctypes.POINTER(ctypes.c_float))[5] == 5


def test_a_collector_hands_out_each_row_once():
    batch = lite.TensorBatchCollector([2, 3], lite.LiteDataType.LITE_FLOAT, lite.LiteDeviceType.LITE_CPU)
    assert [batch.collect(row) for row in X] == [0, 1]
    with pytest.warns(UserWarning, match="call free"):
        assert batch.collect(X[0]) == -1
    batch.free([0])
    batch.collect_id(X[1], 0)
    np.testing.assert_array_equal(batch.to_numpy(), X[[1, 1]])

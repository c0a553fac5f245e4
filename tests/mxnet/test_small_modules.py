import importlib.util
import re

import numpy as np
import pytest

import mxnet as mx


def test_a_logger_is_set_up_once(tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger(str(tmp_path), tmp_path / "log", level=mx.log.INFO)
    logger.info("step %d", 2)
    logger.debug("hidden")
    logger.handlers[0].close()
    assert re.fullmatch(r"I\d{4} [\d:]{8} \d+ .*\] step 2\n", (tmp_path / "log").read_text())


def test_features():
    features = mx.runtime.Features()
    assert features.is_enabled("cuda") == (mx.context.num_gpus() > 0)
    assert features["OPENCV"].enabled == (importlib.util.find_spec("cv2") is not None)
    with pytest.raises(RuntimeError, match="unknown"):
        features.is_enabled("magic")


def test_every_device_gets_a_share_if_there_is_enough():
    split = mx.executor_manager._split_input_slice
    assert [part.stop for part in split(6, [1] * 4)] == [2, 3, 4, 6]
    with pytest.raises(ValueError, match="too small"):
        split(2, [1] * 3)


def test_numpy_computes_what_mx_np_lacks():
    values = np.float32([[3, 1], [2, 5]])
    x, total = mx.np.array(values), np.ones((2, 2), np.float32)
    total += x
    np.testing.assert_array_equal(total, values + 1, strict=True)
    np.testing.assert_array_equal(np.maximum.accumulate(x), [[3, 1], [3, 5]])
    assert np.broadcast_arrays(x, np.array(None))[1].dtype == object
    assert np.median(x) == 2.5
    assert np.sum(x, where=values > 2) == 8
    assert mx.np.msort(x).tolist() == [[2, 1], [3, 5]]
    assert mx.np.in1d(x, x[0]).tolist() == [True, True, False, False]
    with pytest.raises(TypeError, match="cannot write"):
        np.fill_diagonal(x, 0)


def test_metrics_reach_an_event_file(tmp_path):
    pytest.importorskip("tensorboardX")
    metric = mx.metric.MAE()
    metric.update(mx.nd.zeros(2), mx.nd.ones(2) * 1.375)
    callback = mx.contrib.tensorboard.LogMetricsCallback(str(tmp_path), "train")
    callback(mx.model.BatchEndParam(0, 0, metric, None))
    callback.summary_writer.close()
    written = next(tmp_path.iterdir()).read_bytes()
    assert b"train-mae" in written
    assert np.float32(1.375).tobytes() in written

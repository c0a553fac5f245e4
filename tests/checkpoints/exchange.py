"""Write a checkpoint of many kinds of object, or check one: exchange.py write|check FILE [PROTOCOL]

It runs under Tensorkiln and under the original, which wrote `original.pkl`.
"""

import sys

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.optimizer as optim

IMAGE, ROWS, SEQUENCE = (2, 2, 4, 4), (3, 2), (3, 2, 2)
LAYERS = {
    "Sequential(Conv2d(2, 2, 3, groups=2), BatchNorm2d(2), ReLU(), MaxPool2d(2), Dropout(0.5))": [IMAGE],
    "Sequential(ConvBnRelu2d(2, 2, 1), ConvTranspose2d(2, 4, 2), PixelShuffle(2), AvgPool2d(2))": [IMAGE],
    "Sequential(GroupNorm(1, 2), InstanceNorm(2), LayerNorm(4), GeneralNorm((4,), (3,)), PReLU())": [IMAGE],
    "Sequential(Pad(((0, 0), (0, 0), (1, 0), (0, 1))), LocalResponseNorm(3), AdaptiveAvgPool2d(2))": [IMAGE],
    "Sequential(ConvTransposeBn2d(2, 1, 2), LocalConv2d(1, 1, 5, 5, 4), AdaptiveMaxPool2d(1))": [IMAGE],
    "Sequential(SlidingWindow(2), SlidingWindowTranspose((4, 4), 2), QuantStub(), DequantStub())": [IMAGE],
    "Sequential(Linear(2, 3), BatchNorm1d(3), GELU(), SiLU(), LeakyReLU(0.3), Sigmoid(), Softmax(0))": [ROWS],
    "Sequential(LinearBnRelu1d(2, 2), Identity(), Elemwise('exp'), RNNCell(2, 2), LSTMCell(2, 1))": [ROWS],
    "Sequential(Conv3d(1, 2, 1), ConvTranspose3d(2, 1, 2))": [(1, 1, 2, 2, 2)],
    "Sequential(Conv1d(2, 2, 1), BatchMatMulActivation(3, 2, 2), RNN(2, 2, nonlinearity='relu'))": [SEQUENCE],
    "LSTM(2, 1, bidirectional=True, batch_first=True)": [SEQUENCE],
    "MultiHeadAttention(2, 1)": [SEQUENCE] * 3,
}
OPTIMIZERS = {"SGD": {"momentum": 0.9}, "Adam": {}, "AdamW": {}, "Adagrad": {}, "Adadelta": {}}


def data(shape):
    return mge.tensor(np.random.RandomState(0).normal(size=shape).astype("float32"))


def output(layer, shapes):
    layer.eval()
    result = layer(*map(data, shapes))
    return (result[0] if isinstance(result, tuple) else result).numpy()


def training(name):
    model = M.Linear(2, 2)
    optimizer = getattr(optim, name)(model.parameters(), lr=0.1, **OPTIMIZERS[name])
    return model, optimizer, optim.MultiStepLR(optimizer, [1, 2])


def step(model, optimizer, schedule):
    with mge.autodiff.GradManager().attach(model.parameters()) as manager:
        manager.backward(F.square(model(data(ROWS))).sum())
    optimizer.step().clear_grad()
    schedule.step()
    return model.weight.numpy().copy(), optimizer.param_groups[0]["lr"]


def tensors():
    kinds = "float32", "float16", "int32", "int16", "int8", "uint8", "bool"
    typed = [mge.tensor(np.arange(6).reshape(2, 3).astype(kind)) for kind in kinds]
    return [*typed, typed[0].T, mge.tensor(1.5), mge.tensor(np.ones((0, 2))), mge.Parameter([2.0])]


def write(path, protocol=4):
    saved = {"tensors": tensors(), "function": F.relu, "best": np.float32(0.5)}
    for text, shapes in LAYERS.items():
        layer = eval(text, vars(M).copy())
        saved[text] = layer, layer.state_dict(), output(layer, shapes)
    for name in OPTIMIZERS:
        parts = training(name)
        step(*parts)
        saved[name] = [part.state_dict() for part in parts], step(*parts)
    mge.save(saved, path, pickle_protocol=int(protocol))


def check(path):
    saved = mge.load(path)
    assert (saved["function"], saved["best"]) == (F.relu, 0.5)
    for found, wanted in zip(saved["tensors"], tensors(), strict=True):
        assert (type(found), found.dtype, found.shape) == (type(wanted), wanted.dtype, wanted.shape)
        np.testing.assert_array_equal(found.numpy(), wanted.numpy())
    for text, shapes in LAYERS.items():
        whole, state, wanted = saved[text]
        fresh = eval(text, vars(M).copy())
        fresh.load_state_dict(state)
        for layer in whole, fresh:
            # Two implementations round differently.
            np.testing.assert_allclose(output(layer, shapes), wanted, atol=5e-5, err_msg=text)
    for name in OPTIMIZERS:
        parts, (states, wanted) = training(name), saved[name]
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
        for found, expected in zip(step(*parts), wanted, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=name)


if __name__ == "__main__":
    mge.config.async_level = 0
    {"write": write, "check": check}[sys.argv[1]](*sys.argv[2:])

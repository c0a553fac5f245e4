"""Quantized dtypes and functions, observers, simulators, and models on their way from floats to integers."""

import copy
from functools import partial

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.quantization as Q
from megengine.core.tensor import dtype as D
from megengine.module import quantized
from megengine.quantization import utils  # noqa: F401  (Expressions use it.)
from megengine.quantization.quantize import quantize, quantize_qat
from megengine.utils import bn_fusion
from parity.declare import case, check, fill_weights, raises
from parity.inputs import array, normal, uniform


def floats(*shape, seed=0, spread=1):
    return mge.Tensor(np.random.RandomState(seed).normal(0, spread, shape).astype("float32"))


def stored(dtype, *shape, seed=0, low=-128, high=128):
    return mge.Tensor(np.array(np.random.RandomState(seed).randint(low, high, shape), dtype))


def described(x):
    """The integers of a tensor, with what they stand for."""
    details = dict((x.numpy().dtype.metadata or {}).get("mgb_dtype", {}))
    return {"stored": x.numpy(), **{k: np.float32(v) if k == "scale" else v for k, v in details.items()}}


def declare(name, function, *args):
    case(lambda: function(*args), name=name)


# Conversions. Every input is next to a tie, where the order of the arithmetic shows.
def convert(make):
    x = mge.Tensor(((np.arange(-300, 300) + 0.5) * np.float32(0.0371)).astype("float32"))
    q = x.astype(eval(make))
    return described(q), q.astype("float32")


for make in "qint8(0.0371)", "quint8(0.0371, 120)", "qint32(0.0371)", "qint4(0.0371)", "quint4(0.0371, 3)":
    declare(f"astype {make}", convert, f"D.{make}")
for a, b in (0.03, 0.06), (0.07, 0.02), (0.013, 0.026):
    for kind in D.qint8, D.qint32:
        declare(
            f"requantize {kind.__name__} {a} to {b}",
            lambda kind, a, b: described(stored(kind(a), 400).astype(D.qint8(b))),
            *(kind, a, b),
        )


@case
def arrays_convert():
    x = np.arange(-40, 40, dtype="float32") / 2
    found = {}
    for name, args in {
        "qint8": (),
        "qint4": (),
        "qint32": (),
        "qint1": (),
        "quint8": (3,),
        "quint4": (3,),
    }.items():
        q = getattr(D, f"convert_to_{name}")(x, getattr(D, name)(1.0, *args))
        found[name] = q, getattr(D, f"convert_from_{name}")(q), D.is_quantize(q.dtype), D.get_dtype_bit(name)
    return found


raises("D.quint8", 0.1, 300)
raises("D.quint8", 0.1, 3.5)
raises("lambda: D.get_scale(np.dtype('int8'))")
raises("lambda: D.get_zero_point(D.qint8(1.0))")
raises("Q.FakeQuantize", "qint7")
raises("lambda: Q.QConfig(Q.MinMaxObserver(), None, None, None)")
raises("lambda: stored(D.qint8(1.0), 3) + stored(D.qint8(2.0), 3)")
raises("lambda: quantized.QuantStub(D.qint8(1.0))(floats(3))")

for text in (
    *("x.reshape(6, -1).T", "x[1, :, ::2]", "F.concat([x, x], 1)", "F.split(x, 2)[1]", "F.flatten(x, 1)"),
    *("F.relu(x)", "-x", "x + x[::-1]", "x + 1", "x.max(1)", "x.mean(1)", "mge.Tensor(x.numpy())"),
    *("F.max_pool2d(x, 3, 2, 1)", "F.avg_pool2d(x, 2)", "F.avg_pool2d(x, 3, 2, 1)", "copy.deepcopy(x)"),
    *("F.avg_pool2d(x, 3, 1, 1, 'average')", "F.adaptive_avg_pool2d(x, 1)", "F.adaptive_max_pool2d(x, 2)"),
    *("F.nn.interpolate(x, scale_factor=2, mode='nearest')", "F.nn.pad(x, ((0, 0), (1, 2)))"),
    *("F.matmul(x[0, 0], x[0, 1])", "F.linear(x[0, 0], x[0, 1])", "x.astype('int32')"),
):
    declare(
        f"quantized {text}",
        lambda text: described(
            eval(text, {**globals(), "copy": copy, "x": stored(D.qint8(0.3), 2, 3, 6, 6, low=-60, high=60)})
        ),
        text,
    )


def elementwise(method, arity):
    layer = quantized.Elemwise(method, D.qint8(0.06))
    layer.eval()
    return described(layer(*[stored(D.qint8(s), 500, seed=i) for i, s in enumerate((0.03, 0.05)[:arity])]))


for method in "add", "sub", "mul", "max", "fuse_add_relu", "fuse_add_h_swish", "fuse_add_sigmoid":
    declare(f"quantized.Elemwise {method}", elementwise, method, 2)
for method in "relu", "abs", "negate", "sigmoid", "tanh", "h_swish":
    declare(f"quantized.Elemwise {method}", elementwise, method, 1)


def convolve(function, weight, options):
    # With these scales, one result in six is a tie.
    x, w = (
        stored(D.qint8(0.1), 2, 8, 9, 9, low=-9, high=9),
        stored(D.qint8(0.3), *weight, seed=1, low=-5, high=5),
    )
    scale = np.float32(0.1) * np.float32(0.3)
    bias = None if "transpose" in function else stored(D.qint32(scale), 1, 8, 1, 1, seed=2)
    return described(getattr(F.quantized, function)(x, w, bias, **{"dtype": D.qint8(0.18), **options}))


for function, weight, options in [
    ("conv_bias_activation", (8, 8, 1, 1), {}),
    ("conv_bias_activation", (8, 8, 3, 3), {"padding": 1, "nonlinear_mode": "relu"}),
    ("conv_bias_activation", (8, 8, 3, 2), {"stride": (2, 1), "dilation": 2, "padding": (2, 0)}),
    ("conv_bias_activation", (8, 8, 3, 3), {"dtype": None}),
    ("conv_bias_activation", (2, 4, 4, 3, 3), {"groups": 2}),
    ("conv_bias_activation", (8, 1, 1, 3, 3), {"groups": 8, "padding": 1}),
    ("conv_bias_activation", (8, 1, 1, 3, 3), {"groups": 8, "nonlinear_mode": "relu"}),
    ("conv_bias_activation", (8, 1, 1, 5, 5), {"groups": 8, "stride": 2, "padding": 2}),
    ("conv_bias_activation", (8, 1, 1, 4, 4), {"groups": 8}),
    ("conv_bias_activation", (8, 8, 3, 3), {"nonlinear_mode": "h_swish", "dtype": D.qint8(0.0713)}),
    ("batch_conv_bias_activation", (2, 8, 8, 3, 3), {"padding": 1, "dtype": D.qint8(0.0713)}),
    ("conv_transpose2d", (8, 4, 3, 3), {"stride": 2, "padding": 1}),
    ("conv_transpose2d", (8, 4, 2, 3), {"stride": 3, "dtype": None}),
]:
    declare(f"F.quantized.{function} {weight} {sorted(options.items())}", convolve, function, weight, options)


@case
def saturating_sums_are_exact():
    x, w = stored(D.qint8(1.0), 1, 64, 4, 4, high=-126), stored(D.qint8(1.0), 4, 64, 3, 3, high=-126)
    return described(F.quantized.conv_bias_activation(x, w, stored(D.qint32(1.0), 1, 4, 1, 1), padding=1))


@case
def asymmetric_convolution():
    x = stored(D.quint8(0.031, 100), 1, 4, 6, 6, low=0, high=256)
    w = stored(D.quint8(0.011, 131), 5, 4, 3, 3, low=0, high=256)
    bias = stored(D.qint32(np.float32(0.031) * np.float32(0.011)), 1, 5, 1, 1)
    return described(F.quantized.conv_bias_activation(x, w, bias, D.quint8(0.17, 120), padding=1))


# Simulators.
EDGES = array(np.float32([-9, -8.6, -8.5, -8.4, -8, -2.5, -1.3, 0.5, 1.5, 6.9, 7, 7.2, 7.5, 7.6]))
ONE = array(np.float32([1]))
check("lambda x: Q.fake_quant_tensor(x, Q.create_qparams(dtype_meta='qint4', scale=mge.Tensor(1.0)))", EDGES)
check(
    "lambda x: Q.fake_quant_tensor(x, "
    "Q.create_qparams(Q.QuantMode.ASYMMERTIC, 'quint4', mge.Tensor(0.3), mge.Tensor(5.0)))",
    normal(50),
)
check("lambda x, s: utils.tqt_forward(-8, 7, x * 2, s)", EDGES, ONE)
check("lambda x, s: utils.lsq_forward(-8, 7, x, s, mge.Tensor(1.0), mge.Tensor(0.5))", EDGES, ONE)
check("lambda x, s: utils.lsq_forward(-8, 7, x, s)", normal(60), uniform(1, low=0.1, high=0.2))
check("lambda x: utils.Round()(x)", EDGES)


def observe(make):
    observer, found = eval(make), []
    for seed, spread in enumerate((1, 0.5, 3)):
        observer(floats(4000, seed=seed, spread=spread) ** (1 + 2 * (seed == 2)) + 0.3)
        qparams = observer.get_qparams()
        found.append((qparams.scale, qparams.zero_point, qparams.dtype_meta.name))
    observer.eval()
    observer(floats(9, spread=500))
    # Values on the edge of a bin fall to either side.
    return found, {key: value for key, value in observer.state_dict().items() if key != "histogram"}


for make in (
    *("MinMaxObserver()", "MinMaxObserver(Q.QuantMode.ASYMMERTIC, dtype='quint8')"),
    *("ExponentialMovingAverageObserver(0.8, dtype='qint8_narrow')", "SyncMinMaxObserver(eps=9.0)"),
    *("SyncExponentialMovingAverageObserver()", "HistogramObserver(256, 16, dtype='qint4')"),
    *("HistogramObserver(512, mode=Q.QuantMode.ASYMMERTIC, dtype='quint8')",),
):
    case(partial(observe, f"Q.{make}"), name=f"Q.{make}", may_raise="Sync" in make)


# Models.
class Residual(M.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = M.QuantStub(), M.DequantStub()
        self.branches = [M.ConvBnRelu2d(3, 4, 3, padding=1, bias=False), M.Conv2d(3, 4, 1)]
        self.depthwise = M.ConvBn2d(4, 4, 3, padding=1, groups=4)
        self.add, self.join = M.Elemwise("fuse_add_relu"), M.Concat()
        self.head = M.Linear(8, 5)

    def forward(self, x):
        left, right = (branch(self.quant(x)) for branch in self.branches)
        x = self.join([self.add(self.depthwise(left), right), left], 1)
        return self.dequant(self.head(F.flatten(F.avg_pool2d(F.max_pool2d(x, 2), 3), 1)))


def build(text):
    layer = eval(text)
    return fill_weights(
        layer if text == "Residual()" else M.Sequential(M.QuantStub(), layer, M.DequantStub())
    )


def train(net, shape, steps=3):
    optimizer = mge.optimizer.SGD(net.parameters(), lr=0.05)
    manager = mge.autodiff.GradManager().attach(net.parameters())
    for step in range(steps):
        with manager:
            y = net(floats(*shape, seed=step))
            manager.backward((y * floats(*y.shape, seed=9)).mean())
        optimizer.step().clear_grad()
    return y


def whole_way(text, shape, qconfig="ema_fakequant_qconfig", converts=True):
    net = quantize_qat(build(text), qconfig=getattr(Q, qconfig))
    # The value that sets a scale lies on a tie, where its gradient depends on the last bit.
    net(floats(*shape, seed=8, spread=3))
    found = {"trained": train(net, shape), "state": dict(net.state_dict()), "repr": repr(net)}
    net.eval()
    x = floats(*shape, seed=7)
    if converts:
        converted = quantize(net, inplace=False)
        converted.eval()
        found |= {"integers": converted(x), "integer state": dict(converted.state_dict())}
    return {**found, "simulated": net(x)}


IMAGES, ROWS = (3, 4, 5, 5), (6, 4)
for text, shape, *more in [
    ("M.Conv2d(4, 3, 3, bias=False)", IMAGES),
    ("M.ConvRelu2d(4, 6, 3, 2, 1, groups=2, padding_mode='reflect')", IMAGES),
    ("M.ConvBn2d(4, 3, 1)", IMAGES),
    ("M.ConvBnRelu2d(4, 6, 3, groups=2, bias=False)", IMAGES),
    ("M.ConvTranspose2d(4, 3, 3, 2, bias=False)", IMAGES),
    # The original cannot run the next three as integers.
    ("M.ConvTransposeRelu2d(4, 3, 2)", IMAGES, "ema_fakequant_qconfig", False),
    ("M.ConvTransposeBn2d(4, 3, 2)", IMAGES, "ema_fakequant_qconfig", False),
    ("M.ConvTransposeBnRelu2d(4, 4, 2, 2, groups=2)", IMAGES, "ema_fakequant_qconfig", False),
    ("M.Linear(4, 3)", ROWS),
    ("M.LinearRelu(4, 3)", ROWS),
    ("M.LinearBn1d(4, 3)", ROWS),
    ("M.LinearBnRelu1d(4, 3)", ROWS),
    ("M.BatchMatMulActivation(2, 4, 3, bias=False)", (2, 4, 5), "ema_fakequant_qconfig", False),
    ("Residual()", (2, 3, 6, 6)),
    ("M.LinearRelu(4, 3)", ROWS, "min_max_fakequant_qconfig"),
    ("M.Linear(4, 3)", ROWS, "calibration_qconfig"),
    ("M.Linear(4, 3)", ROWS, "ema_lowbit_fakequant_qconfig", False),
]:
    declare(f"quantize {text} {' '.join(map(str, more))}".strip(), whole_way, text, shape, *more)


def calibrated():
    net = quantize_qat(build("M.LinearRelu(4, 6)"), qconfig=Q.min_max_fakequant_qconfig)
    net(floats(*ROWS))
    return net


def learn_scales(qconfig):
    net = Q.reset_qconfig(calibrated(), qconfig())
    return train(net, ROWS), dict(net.state_dict()), net[1].get_activation_qparams().scale


declare("Q.tqt_qconfig with Q.TQT", learn_scales, lambda: Q.tqt_qconfig)


@case
def learned_steps():
    simulator = Q.LSQ("qint4")
    simulator.set_qparams(Q.create_qparams(dtype_meta="qint4", scale=mge.Tensor(0.2)))
    return train(simulator, ROWS), dict(simulator.state_dict()), simulator.get_qparams().scale


@case
def easy_quant():
    net = Q.reset_qconfig(calibrated(), Q.easyquant_qconfig)
    Q.apply_easy_quant(net, floats(16, 4, seed=3), 0.8, 1.2, 10)
    return net[0].act_observer.scale, net[1].weight_observer.scale, net[1].act_observer.scale


@case
def switches():
    net, x, found = calibrated(), floats(*ROWS, seed=1, spread=3), []
    for switch in Q.disable_observer, Q.disable_fake_quant, Q.enable_fake_quant, Q.enable_observer:
        switch(net)
        found.append(net(x))
    Q.propagate_qconfig(net, Q.ema_lowbit_fakequant_qconfig)
    return found, net(x)


@case
def exempt_layers_stay_float():
    net = M.Sequential(M.Linear(2, 2), M.Sequential(M.Linear(2, 2)), M.Sequential(M.Linear(2, 2)))
    net[1].disable_quantize()
    return repr(quantize_qat(net, inplace=False)), repr(net)


@case
def exact_batch_statistics():
    layer = quantize_qat(build("M.ConvBn2d(4, 3, 3)"))[1]
    return layer.calc_conv_bn_qat(floats(*IMAGES), approx=False), dict(layer.state_dict())


def fuse(text, shape, training):
    layer, bn, relu = parts = eval(text)
    for part in filter(None, parts):
        fill_weights(part).train(training)
    function = bn_fusion.fuse_linear_bn_relu_module if len(shape) == 2 else bn_fusion.fuse_conv_bn_relu_module
    fused = function(layer, bn, relu)
    return type(fused).__name__, fused(floats(*shape))


for text, shape in [
    ("M.Conv2d(4, 6, 3, groups=2), M.BatchNorm2d(6), M.ReLU()", IMAGES),
    ("M.ConvTranspose2d(4, 3, 2, 2, bias=False), M.BatchNorm2d(3), None", IMAGES),
    ("M.Linear(4, 3), M.BatchNorm1d(3), M.ReLU()", ROWS),
]:
    for training in False, True:
        declare(f"bn_fusion {text} training={training}", fuse, text, shape, training)

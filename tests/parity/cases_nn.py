"""The functions that layers are made of, and the losses."""

import numpy as np

import megengine as mge
import megengine.functional as F
from parity.declare import case, check, raises
from parity.inputs import array, integers, normal, uniform

HALF = "float16"
ROUNDED = (4e-3, "a float32 result of float16 arithmetic")

# Activations
for name in "relu", "relu6", "sigmoid", "hsigmoid", "hswish", "silu", "gelu", "softplus", "logsigmoid":
    for x in normal(3, 17, scale=4), normal(), normal(2, 5, dtype=HALF), array([-6.0, -3, 0, 3, 6, 60, -60]):
        check(f"F.nn.{name}", x)
    check(f"F.{name}", normal(0, 3), grad=False)
check("F.relu", integers(9, low=-5))
check("F.relu6", integers(9, low=-5))
for x in normal(2, 3, 4), array([-1.0, 0, 1]), normal(7, dtype=HALF):
    check("F.leaky_relu", x)
    check("F.leaky_relu", x, 2.5)
    check("F.leaky_relu", x, negative_slope=0)
check("F.prelu", normal(2, 3, 4, 5), normal(1, 3, 1, 1))
check("F.prelu", array([-1.0, 0, 1]), normal(1))
for shape in (5,), (3, 5), (2, 3, 4), (2, 3, 4, 5):
    check("F.softmax", normal(*shape, scale=3))
    for axis in 0, -1:
        check("F.softmax", normal(*shape, scale=30), axis)
        check("F.logsoftmax", normal(*shape, scale=30), axis)
        check("F.logsumexp", normal(*shape, scale=30), axis)
check("F.softmax", normal(2, 3, 4), [0, 2])
check("F.softmax", normal(3, 9, dtype=HALF), 1)
check("F.logsoftmax", normal(2, 3, 4), (0, 2))
check("F.logsumexp", normal(2, 3, 4), (0, 2))
check("F.logsumexp", normal(2, 3, 4), 1, keepdims=True)
check("F.logsumexp", array([[-np.inf, -np.inf], [0, -np.inf]]), 1, grad=False)
raises("F.softmax", normal(2, 3), 2)
check("F.dropout", normal(3, 4), 0.5, training=False, grad=False)
check("F.dropout", normal(3, 4), 0.0, grad=False)
raises("F.dropout", normal(3), 1.0)
raises("F.dropout", normal(3), -0.1)


@case(tol=(0.02, "the share dropped is random"))
def dropout_statistics():
    out = F.dropout(F.ones((300, 300)), 0.2).numpy()
    return np.unique(out), np.float32((out == 0).mean())


# Products
for shape in (5,), (3, 5), (2, 3, 5), (2, 1, 3, 5):
    check("F.linear", normal(*shape), normal(4, 5))
    check("F.linear", normal(*shape), normal(4, 5), normal(4))
check("F.linear", normal(0, 5), normal(4, 5), normal(4), grad=False)
check("F.linear", normal(3, 5), normal(4, 5), normal(3, 1))
check("F.linear", normal(2, 3, 5), normal(2, 4, 5), normal(4))
check("F.linear", normal(3, 5, dtype=HALF), normal(4, 5))
check("F.linear", normal(3, 5, dtype=HALF), normal(4, 5, dtype=HALF), normal(4), grad=False, tol=ROUNDED)
check("F.linear", normal(3, 5, dtype=HALF), normal(4, 5, dtype=HALF), compute_mode="float32")
check("F.linear", integers(3, 5), normal(4, 5))
raises("F.linear", normal(3, 5), normal(5, 4))

for rank, spatial, taps in (1, (11,), (3,)), (2, (9, 8), (3, 2)), (3, (5, 6, 7), (2, 3, 1)):
    conv, bias = f"F.conv{rank}d", normal(1, 6, *[1] * rank)
    for options in {}, {"stride": 2}, {"padding": 2}, {"dilation": 2, "padding": 1, "stride": 3}:
        check(conv, normal(2, 4, *spatial), normal(6, 4, *taps), bias, **options)
        if rank > 1:
            check(conv, normal(2, 4, *spatial), normal(2, 3, 2, *taps), groups=2, **options)
            geometry = {"stride": (1,) * rank, **options}
            transposed = f"F.conv_transpose{rank}d"
            geometry["padding"] = min(geometry.get("padding", 0), 1)
            check(transposed, normal(2, 4, *spatial), normal(4, 6, *taps), bias, **geometry)
    raises(conv, normal(2, 3, *spatial), normal(6, 4, *taps))
    raises(conv, normal(4, *spatial), normal(6, 4, *taps))
check("F.conv2d", normal(1, 3, 9, 8), normal(5, 3, 3, 3), None, (2, 1), [0, 2], (1, 2))
check("F.conv2d", normal(1, 5, 6, 6), normal(5, 1, 1, 3, 3), normal(1, 5, 1, 1), padding=1, groups=5)
check("F.conv2d", normal(1, 3, 4, 4), normal(3, 2, 1, 1, 1), groups=3, conv_mode="CROSS_CORRELATION")
check("F.conv2d", normal(1, 2, 3, 3), normal(4, 2, 1, 1), normal(1, 1, 3, 3))
check("F.conv2d", normal(1, 2, 4, 4, dtype=HALF), normal(3, 2, 2, 2, dtype=HALF), grad=False)
check("F.conv2d", normal(1, 2, 4, 4, dtype=HALF), normal(3, 2, 2, 2))
check("F.conv2d", integers(1, 2, 4, 4, dtype="uint8"), normal(3, 2, 2, 2))
raises("F.conv2d", normal(1, 2, 2, 2), normal(3, 2, 3, 3))
raises("F.conv2d", normal(1, 4, 2, 2), normal(2, 1, 2, 1, 1))
raises("F.conv1d", normal(1, 4, 3), normal(2, 4, 1), normal(2))
check("F.conv_transpose2d", normal(2, 4, 3, 5), normal(2, 2, 3, 3, 2), normal(1, 6, 1, 1), 2, groups=2)
check("F.conv_transpose2d", normal(2, 4, 3, 5), normal(4, 3, 3, 3), None, (2, 3), (1, 1), (1, 2), (1, 1))
check("F.conv_transpose3d", normal(1, 4, 2, 3, 2), normal(2, 2, 3, 2, 2, 2), stride=2, groups=2)
check(
    "F.conv_transpose3d", normal(1, 2, 2, 3, 2), normal(2, 3, 3, 3, 3), None, *[(2, 2, 2)] + [(1, 1, 1)] * 3
)
raises("F.conv_transpose2d", normal(1, 2, 3, 3), normal(3, 2, 2, 2))
raises("F.conv_transpose2d", normal(1, 2, 3, 3), normal(2, 2, 2, 2), None, (2, 2), (0, 0), (2, 2), (1, 1))

# Windows
for window in (2,), (3, 2, 1), ((3, 2), (1, 2), (2, 1)), ((7, 8),), (1, 3):
    check("F.max_pool2d", normal(2, 3, 7, 8), *window)
    check("F.avg_pool2d", normal(2, 3, 7, 8), *window)
    check("F.avg_pool2d", normal(2, 3, 7, 8), *window, mode="AVERAGE")
check("F.max_pool2d", integers(1, 2, 4, 4, high=2, dtype="float32"), 2)
check("F.max_pool2d", integers(1, 2, 5, 5, low=-9, high=0, dtype="int8"), 3, 2, 1)
check("F.avg_pool2d", normal(1, 2, 4, 4), 2, mode="max")
check("F.avg_pool2d", normal(1, 2, 5, 4, dtype=HALF), 3, 1, 1)
raises("F.avg_pool2d", normal(1, 2, 4, 4), 2, mode="median")
raises("F.max_pool2d", normal(2, 4, 4), 2)
raises("F.max_pool2d", normal(1, 1, 3, 3), 4)
for size in 1, 3, (2, 5), (7, 8), array([4, 1]):
    check("F.adaptive_avg_pool2d", normal(2, 3, 7, 8), size)
    check("F.adaptive_max_pool2d", normal(2, 3, 7, 8), size)
check("F.sliding_window", normal(2, 2, 5, 6), 2)
check("F.sliding_window", normal(2, 2, 5, 6), (2, 3), 1, 2, (1, 2))
check("F.sliding_window", integers(1, 2, 4, 4), 3, padding=(1, 0))
check("F.sliding_window_transpose", normal(2, 2, 4, 5, 2, 2), (5, 6), 2)
check("F.sliding_window_transpose", normal(2, 2, 3, 2, 2, 3), (5, 6), (2, 3), 1, 2, (1, 2))
raises("F.sliding_window_transpose", normal(1, 1, 2, 2, 2, 2), 5, 2)


# Norms
def batch_norm_and_statistics(function, x, mean, variance, *args, **kwargs):
    return function(x, mean, variance, *args, **kwargs), mean.detach(), variance.detach()


per_channel = normal(1, 3, 1, 1)
running = normal(1, 3, 1, 1, grad=False), uniform(1, 3, 1, 1, low=0.5, grad=False)
for name in "F.batch_norm", "F.sync_batch_norm":
    call = f"lambda *args, **kwargs: batch_norm_and_statistics({name}, *args, **kwargs)"
    for training in True, False:
        check(call, normal(4, 3, 5, 2), *running, per_channel, per_channel, training=training)
        check(call, normal(2, 3, 1, 7, scale=9), *running, training=training, momentum=0.3, eps=0.1)
check("F.batch_norm", normal(4, 3, 2, 2), training=True)
check("F.batch_norm", normal(4, 3, 2, 2), weight=per_channel, training=True)
check("F.batch_norm", normal(4, 3, 2, 2), *running, training=True, inplace=False, grad=False)
check("F.batch_norm", normal(4, 3, 2, 2), *running, inplace=False)
check("F.batch_norm", normal(0, 3, 2, 2), *running, training=True, grad=False)
check("F.sync_batch_norm", normal(4, 3, 2, 2), *running, eps=0.8, eps_mode="max")
check("F.sync_batch_norm", normal(4, 3, 2, 2), *running, training=True, eps=1.0, eps_mode="max", grad=False)
raises("F.batch_norm", normal(4, 3, 2, 2))
raises("F.batch_norm", normal(4, 2, 2, 2), *running)
check("F.layer_norm", normal(2, 3, 17), (17,), True, normal(17), normal(17))
check("F.layer_norm", normal(2, 3, 4, 5), [4, 5], True, normal(4, 5), normal(4, 5), 0.1)
check("F.layer_norm", normal(6, 5), 5, False)
check(
    "F.layer_norm",
    normal(3, 9, dtype=HALF),
    9,
    True,
    normal(9, dtype=HALF),
    normal(9, dtype=HALF),
    grad=False,
)
raises("F.layer_norm", normal(2, 3), (3,), True)
raises("F.layer_norm", normal(2, 3), (3,), True, normal(2), normal(2))
check("F.general_norm", normal(4, 3, 5), 1, True, normal(3), normal(3))
check("F.general_norm", normal(4, 3, 5), -1, False)
check("F.general_norm", normal(4, 3, 5), (0, 1), True, normal(4, 3), normal(4, 3), 0.1)
check("F.general_norm", normal(4, 3, 5), [0, 2], True, normal(4, 5), normal(4, 5))
raises("F.general_norm", normal(4, 3, 5), (2, 0), False)
for groups in 1, 2, 6:
    check("F.group_norm", normal(2, 6, 3, 5), groups, True, normal(6), normal(6))
    check("F.group_norm", normal(2, 6, 3, 5), groups, False, eps=0.1)
check("F.instance_norm", normal(2, 3, 4, 5), True, normal(3), normal(3))
check("F.instance_norm", normal(2, 3, 4, 5), False)
check("F.local_response_norm", normal(2, 7, 3, 2, scale=20))
check("F.local_response_norm", normal(2, 4, 3, 2), 3, 1.0, 0.5, 0.6)
raises("F.local_response_norm", normal(1, 4, 1, 1), 2)

# Look-ups and rearrangements
check("F.embedding", integers(2, 7, low=-5, high=5), normal(5, 3))
check("F.embedding", array(1), normal(5, 3))
raises("F.embedding", normal(2), normal(5, 3))
raises("F.embedding", array([1]), normal(5, 3), padding_idx=0)
raises("F.embedding", array([1]), normal(5, 3), max_norm=1.0)
check("F.one_hot", integers(2, 3, high=4), 4)
check("F.one_hot", integers(5, high=2), 7)
raises("F.one_hot", normal(2), 3)
check("F.indexing_one_hot", normal(4, 3), integers(4, high=3))
check("F.indexing_one_hot", normal(4, 3, 2), integers(3, 2, high=4), 0, keepdims=True)
check("F.indexing_one_hot", normal(4, 3, 2), integers(4, 3, high=2, dtype="float32", grad=False), 2)
for mode in "constant", "reflect", "replicate", "EDGE":
    check("F.nn.pad", normal(2, 3, 4, 5), ((0, 0), (0, 0), (3, 1), (0, 4)), mode)
    check("F.nn.pad", normal(4, 3), [[1, 2]], mode, constant_value=2.5)
    check("F.nn.pad", integers(3), ((2, 2),), mode, 2.7)
check("F.nn.pad", normal(2), ((5, 0),), "replicate")
raises("F.nn.pad", normal(3), ((4, 4),), "reflect")
raises("F.nn.pad", normal(3), ((-1, 1),))
raises("F.nn.pad", normal(3), ((1, 1),), "wrap")
check("F.pixel_shuffle", normal(2, 8, 3, 2), 2)
check("F.pixel_shuffle", integers(9, 2, 1), 3)
check("F.pixel_shuffle", normal(2, 1, 4, 2, 3), 2)
raises("F.pixel_shuffle", normal(3, 2, 2), 2)

# Losses
for reduction in "mean", "sum", "none":
    how = {"reduction": reduction}
    for name in "l1_loss", "square_loss":
        check(f"F.loss.{name}", normal(3, 4), normal(3, 4), **how)
        check(f"F.nn.{name}", normal(3, 4), integers(4), **how)
        check(f"F.nn.{name}", *[normal(3, dtype=HALF)] * 2, tol=ROUNDED, grad=name == "l1_loss", **how)
        check(f"F.nn.{name}", integers(4), integers(4), **how)
    for smooth in 0, 0.2:
        options = {"label_smooth": smooth, **how}
        check("F.loss.cross_entropy", normal(5, 7, scale=5), integers(5, high=7), **options)
        check("F.nn.cross_entropy", normal(2, 3, 4, 5), integers(2, 4, 5, high=3), **options)
        check("F.nn.cross_entropy", normal(2, 3, 4), integers(2, 3, high=4), 2, **options)
        check("F.nn.cross_entropy", uniform(5, 3, low=0.1), integers(5, high=3), with_logits=False, **options)
    check("F.nn.cross_entropy", normal(5, 3, dtype=HALF), integers(5, high=3), tol=ROUNDED, **how)
    check("F.loss.binary_cross_entropy", normal(3, 4, scale=20), uniform(3, 4), **how)
    check("F.nn.binary_cross_entropy", normal(3, 4), integers(3, 4, high=2), **how)
    check("F.nn.binary_cross_entropy", uniform(9, low=0.1, high=0.9), uniform(9), with_logits=False, **how)
    for norm in "L1", "l2":
        check("F.loss.hinge_loss", normal(4, 5), normal(4, 5), norm=norm, **how)
check("F.nn.hinge_loss", normal(2, 3, 4), normal(2, 3, 4), reduction="none")
check("F.nn.cross_entropy", normal(3, 4), integers(3, high=4, dtype="float32", grad=False))
check("F.nn.cross_entropy", normal(3, 4), np.array([0, 3, 1]), axis=-1)
raises("F.nn.cross_entropy", normal(3, 4), integers(3, 1, high=4))
raises("F.nn.cross_entropy", normal(3, 4), integers(3, high=4), reduction="MEAN")
raises("F.nn.hinge_loss", normal(3, 4), normal(3, 4), norm="L3")


@case
def batch_norm_leaves_its_statistics_unless_in_place():
    mean, variance = mge.Tensor(np.zeros((1, 2, 1, 1), "float32")), F.ones((1, 2, 1, 1))
    F.batch_norm(normal(3, 2, 2, 2).tensor(), mean, variance, training=True, inplace=False)
    return mean, variance

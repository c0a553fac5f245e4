"""Quantized operators. Weights stay within 63, so that the original's 16-bit sums cannot saturate."""

import mxnet as mx
from parity.declare_mx import check
from parity.inputs import array, integers, normal, uniform

LEVEL = 1 / 30, "the original rounds twice, or truncates, which moves a result by one step"


def ends(low, high):
    return array([float(low)]), array([float(high)])


def signed(*shape, high=128):
    return integers(*shape, low=1 - high, high=high, dtype="int8")


def unsigned(*shape):
    return integers(*shape, high=256, dtype="uint8")


def op(name, *inputs, **attributes):
    check(f"nd.contrib.{name}", *inputs, grad=False, **attributes)


for kind, make, span in ("int8", signed, ends(-1.5, 2)), ("uint8", unsigned, ends(0.25, 2)):
    op("quantize", uniform(40, low=-2, high=3), *span, out_type=kind)
    op("quantize_v2", uniform(40, low=-2, high=3), out_type=kind)
    op("quantize_v2", uniform(40, low=-2, high=3), out_type=kind, min_calib_range=0.1, max_calib_range=0.9)
    op("dequantize", make(9), *span)
    op(
        "requantize",
        integers(40, high=2**30),
        *ends(-3, 3),
        out_type=kind,
        min_calib_range=0.0,
        max_calib_range=1.0,
    )
    op("quantized_flatten", make(2, 3, 4), *span)
    op("quantized_pooling", make(2, 3, 6, 6), *span, kernel=(3, 3), stride=(2, 2), pad=(1, 1))
    op("quantized_pooling", make(2, 3, 6, 6), *span, kernel=(2, 2), pool_type="avg")
    op("quantized_pooling", make(2, 3, 5, 5), *span, kernel=(1, 1), pool_type="avg", global_pool=True)
    op("quantized_concat", make(2, 3, 2, 2), unsigned(2, 1, 2, 2), *span, *ends(0, 3), num_args=2)
    op(
        "quantized_elemwise_add",
        make(2, 3, 2, 2),
        make(2, 3, 2, 2),
        *span,
        *ends(0, 3),
        tol=(1e-6, "float32 sums"),
    )
    op(
        "quantized_elemwise_add",
        make(2, 3, 2, 2),
        make(2, 3, 2, 2),
        *span,
        *ends(0, 3),
        min_calib_range=-4,
        max_calib_range=4,
        tol=LEVEL,
    )
    statistics = normal(3), normal(3), normal(3), uniform(3, low=0.5, high=2)
    op(
        "quantized_batch_norm",
        make(2, 3, 2, 2),
        *statistics,
        *span,
        fix_gamma=False,
        min_calib_range=-4,
        max_calib_range=4,
        tol=LEVEL,
    )
    dense = make(2, 12), signed(5, 12, high=64)
    op("quantized_fully_connected", *dense, *span, *ends(-1, 1), num_hidden=5, no_bias=True)
    op(
        "quantized_fully_connected",
        *dense,
        signed(5),
        *span,
        *ends(-1, 1),
        *ends(-2, 2),
        num_hidden=5,
        tol=(2e-4, "the bias may round to the next integer"),
    )

filtered = unsigned(2, 4, 5, 5), signed(8, 4, 3, 3, high=64)
# Its range for the sums is twice too wide there, and it adds a bias without scaling it.
check(
    "lambda *x, **k: nd.contrib.quantized_conv(*x, **k)[0]",
    *filtered,
    *ends(0, 2),
    *ends(-1, 1),
    kernel=(3, 3),
    pad=(1, 1),
    num_filter=8,
    no_bias=True,
    grad=False,
)
op("quantize_v2", normal(9), out_type="auto")
op("quantize_v2", signed(9))
op("quantized_act", signed(2, 3, 4, 4), *ends(-1, 2), act_type="relu")
op("quantize_asym", normal(2, 3, 4))
op("requantize", integers(40, low=-(2**30), high=2**30), *ends(-3, 3))
op("quantized_embedding", array([[0.0, 2.0]]), signed(3, 4), *ends(-1, 1), input_dim=3, output_dim=4)


def multiplied(*arrays, **options):
    """The original infers its shapes only in a symbol."""
    given = {f"x{at}": x for at, x in enumerate(arrays)}
    symbol = mx.sym.contrib.quantized_elemwise_mul(*map(mx.sym.var, given), **options)
    return symbol.bind(mx.cpu(), given, grad_req="null").forward()


for options in {}, {"enable_float_output": True}, {"min_calib_range": -2, "max_calib_range": 2}:
    check(
        "multiplied", signed(2, 9), signed(2, 9), *ends(-1, 1), *ends(-2, 2), grad=False, tol=LEVEL, **options
    )

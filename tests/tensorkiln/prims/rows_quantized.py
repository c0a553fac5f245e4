"""Quantization, and simulated quantization."""

import numpy as np

from tensorkiln.core.dtypes import float32, int8, int32, uint8
from tensorkiln.core.encoding import Encoding
from tensorkiln.ops import fake_quant
from tensorkiln.ops.quantized import QuantizedAveragePool, QuantizedMap, QuantizedProduct
from tensorkiln.prims.conv import Conv, ConvTranspose
from tensorkiln.prims.elementwise import sub
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.quantized import ROUNDINGS, Dequantize, IntegerConv, Quantize, Requantize
from tensorkiln.prims.window import Window

from .table import Arg, Row, given

# Scales that are powers of two make every formula exact.
HALVES, SHIFTED = Encoding.of(int8, 0.5), Encoding.of(uint8, 4.0, 100)
CHANNELS = Encoding.of(int8, np.array([0.25, 1, 2]), np.array([0, -3, 9]), axis=1)
POINTWISE, PAIRS = (Window((size,), (size,), (1,), ((0, 0),)) for size in (1, 2))
WIDE = Arg((2, 3, 11), -200, 200)


def away(x):
    return np.trunc(x + np.copysign(0.5, x))


def shifted(real):
    return np.clip(away(real / 4) + 100, 0, 255)


def rounding(ties, dtype):
    info, nearest = np.iinfo(dtype), away if ties == "away" else np.rint
    bounds = given(np.array(-150, float32)), given(np.array(90, float32)), given(np.array(7, int32))
    return Row(
        ROUNDINGS[ties, dtype],
        WIDE,
        *bounds,
        dtypes=[float32],
        formula=lambda x, low, high, zero: np.clip(nearest(x.clip(low, high)) + zero, info.min, info.max),
    )


def of_bytes(prim, *args, formula):
    return Row(prim, *args, dtypes=[int8], formula=lambda *xs: formula(*[x.astype(float) for x in xs]))


SCALES, ZEROS = np.array([[0.25], [1], [2]]), np.array([[0], [-3], [9]])
ROWS = [
    *[rounding(*key) for key in ROUNDINGS],
    Row(Quantize(SHIFTED), WIDE, dtypes=[float32], formula=shifted),
    Row(
        Quantize(CHANNELS, "even"),
        WIDE,
        dtypes=[float32],
        formula=lambda x: np.clip(np.rint(x / SCALES) + ZEROS, -128, 127),
    ),
    of_bytes(Dequantize(CHANNELS), (2, 3, 5), formula=lambda q: (q - ZEROS) * SCALES),
    of_bytes(Requantize(HALVES, SHIFTED), (3, 9), formula=lambda q: shifted(q / 2)),
    of_bytes(IntegerConv(POINTWISE, 1, -5), (2, 3, 4), (5, 3, 1), formula=lambda x, w: w[..., 0] @ (x + 5)),
    of_bytes(
        QuantizedProduct(Conv(POINTWISE, 1), HALVES, HALVES, SHIFTED, "relu"),
        *((2, 3, 4), (5, 3, 1), Arg((5, 1), -99, 99, int32)),
        formula=lambda x, w, bias: shifted(np.maximum(w[..., 0] @ x + bias, 0) / 4),
    ),
    of_bytes(
        QuantizedProduct(ConvTranspose(PAIRS, 1, (8,)), HALVES, SHIFTED),
        *((2, 3, 4), Arg((3, 5, 2), 0, 256, uint8)),
        formula=lambda y, w: np.einsum("nip,iot->nopt", y, w - 100).reshape(2, 5, 8),
    ),
    of_bytes(
        QuantizedProduct(MatMul(True, False), HALVES, HALVES),
        (2, 3, 4),
        (2, 3, 5),
        formula=lambda a, b: a.mT @ b,
    ),
    of_bytes(
        QuantizedMap("SUB", sub, (HALVES, HALVES), SHIFTED),
        (3, 9),
        (9,),
        formula=lambda x, y: shifted((x - y) / 2),
    ),
    of_bytes(
        QuantizedAveragePool(PAIRS, True, HALVES),
        (2, 3, 8),
        formula=lambda q: away((q[..., ::2] + q[..., 1::2]) / 2),
    ),
    Row(fake_quant.scale_gradient, (3, 4), (), formula=lambda x, factor: x, differentiable=False),
]

"""MegEngine's casting rules, by primitive."""

from typing import Any

from tensorkiln.core.primitive import Primitive
from tensorkiln.ops.losses import LogSumExp
from tensorkiln.prims.bilinear import WithBias
from tensorkiln.prims.conv import Conv, ConvTranspose
from tensorkiln.prims.matmul import MatMul
from tensorkiln.prims.norm import Normalize, Standardize
from tensorkiln.prims.pointwise import Elementwise, Fused
from tensorkiln.prims.softmax import LogSoftmax
from tensorkiln.transforms.autocast import Precision

# Their results overflow or lose too much in a half.
_HIGH_FORMULAS = {
    *("div", "pow", "sqrt", "exp", "expm1", "log", "log1p", "logaddexp", "softplus", "log_sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh"),
    "hard_sigmoid",
}


def precision_of(prim: Primitive[Any]) -> Precision:
    match prim:
        case Elementwise() | Fused():
            return Precision.HIGH if prim.label in _HIGH_FORMULAS else Precision.GIVEN
        case WithBias():
            return precision_of(prim.product)
        case MatMul():
            return Precision.LOW
        case Conv() | ConvTranspose():
            return Precision.LOW if len(prim.window.size) < 3 else Precision.GIVEN
        case Standardize():
            return Precision.LOW_INPUT
        case Normalize():  # Only batch norm takes statistics over the batch.
            return Precision.LOW_INPUT if prim.axes[:1] == (0,) and 1 not in prim.axes else Precision.HIGH
        case LogSoftmax() | LogSumExp():
            return Precision.HIGH
    return Precision.GIVEN

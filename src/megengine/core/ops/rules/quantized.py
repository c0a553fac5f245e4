"""Quantized convolutions, and simulated quantization."""

from typing import Any

from tensorkiln.ops.fake_quant import fake_quant

from ....functional import quantized
from ....quantization.utils import lsq_forward, tqt_forward
from ....tensor import Tensor, wrap
from ..._imperative_rt import ops
from ...tensor.promotion import promote
from .layers import _geometry
from .table import RULES, require, rule

RULES[ops.FakeQuant] = lambda op, x, scale, zero=0: wrap(
    fake_quant(op.qmin, op.qmax)(*promote(x, scale, zero, floating=True))
)
RULES[ops.TQT] = lambda op, *args: tqt_forward(op.qmin, op.qmax, *args)
RULES[ops.LSQ] = lambda op, *args: lsq_forward(op.qmin, op.qmax, *args)


@rule(ops.ConvBias, ops.BatchConvBias)
def _conv_bias(op: Any, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    require(op, format=("NCHW",))
    per_image = isinstance(op, ops.BatchConvBias)
    convolve = quantized.batch_conv_bias_activation if per_image else quantized.conv_bias_activation
    options = {"nonlinear_mode": op.nonlineMode, "conv_mode": op.mode, **_geometry(op)}
    return convolve(
        x, weight, bias, op.dtype, groups=weight.shape[-5] if op.sparse == "GROUP" else 1, **options
    )

"""Which operators run in which precision. The lists are the same for float16 and bfloat16."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import ArgumentError
from tensorkiln.mxnet_ops.table import OPERATORS

# An operator, one of its attributes, and the values of it that call for float32.
Condition: TypeAlias = tuple[str, str, list[str]]

_LOW = "Convolution Deconvolution FullyConnected RNN"
_LOSSES = "SoftmaxOutput LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput"
_FLOAT32 = f"""
    arccos arcsin arctanh cosh sinh tan erfinv gamma gammaln exp expm1 log log10 log1p log2
    broadcast_power _power _power_scalar _rpower_scalar square reciprocal _rdiv_scalar rsqrt rcbrt
    broadcast_hypot _hypot _hypot_scalar sum nansum _square_sum prod nanprod mean norm moments khatri_rao
    argsort topk softmax softmin log_softmax SoftmaxActivation InstanceNorm LayerNorm GroupNorm LRN
    L2Normalization _contrib_SyncBatchNorm {_LOSSES} SVMOutput softmax_cross_entropy smooth_l1 MakeLoss
    make_loss CTCLoss Custom IdentityAttachKLSparseReg _contrib_MultiBoxPrior _contrib_MultiBoxTarget
    _contrib_MultiBoxDetection _contrib_DeformableConvolution _contrib_DeformablePSROIPooling _contrib_fft
    _contrib_count_sketch _contrib_hawkesll
"""
_BINARY = """
    add sub mul div mod maximum minimum equal not_equal greater greater_equal lesser lesser_equal
    logical_and logical_or logical_xor
"""
_WIDEST = """
    Concat stack add_n where dot batch_dot Correlation _contrib_Proposal _contrib_MultiProposal
    _contrib_PSROIPooling _contrib_ROIAlign _contrib_box_iou _contrib_interleaved_matmul_selfatt_valatt
    _contrib_interleaved_matmul_encdec_qk _contrib_interleaved_matmul_encdec_valatt
"""


def low_dtype(target_dtype: Any) -> DType:
    dtype = dtypes.bfloat16 if isinstance(target_dtype, str) and target_dtype == "bfloat16" else None
    dtype = np.dtype(target_dtype) if dtype is None else dtype
    if dtype not in dtypes.HALVES:
        raise ArgumentError(f"amp: target_dtype must be float16 or bfloat16, not {dtype}")
    return dtype


def _with_aliases(target_dtype: Any, names: Iterable[str]) -> list[str]:
    low_dtype(target_dtype)
    operators = {OPERATORS[name] for name in names if name in OPERATORS}
    return [name for name, op in OPERATORS.items() if op in operators]


def list_lp16_ops(target_dtype: Any) -> list[str]:
    """The operators whose inputs are cast to `target_dtype`."""
    low_dtype(target_dtype)
    return _LOW.split()


def list_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators whose inputs are cast to float32."""
    algebra = [name for name in OPERATORS if name.startswith("_linalg_")]
    return _with_aliases(target_dtype, [*_FLOAT32.split(), *algebra])


def list_widest_type_cast(target_dtype: Any) -> list[str]:
    """The operators whose inputs are cast to the widest dtype among them."""
    binary = [prefix + name for name in _BINARY.split() for prefix in ("_", "broadcast_", "elemwise_")]
    densities = [name for name in OPERATORS if name.startswith("_random_pdf_")]
    return _with_aliases(target_dtype, [*binary, *_WIDEST.split(), *densities])


def list_conditional_fp32_ops(target_dtype: Any) -> list[Condition]:
    """The operators that run in float32 for some values of an attribute."""
    low_dtype(target_dtype)
    return [("Activation", "act_type", ["softrelu"]), ("LeakyReLU", "act_type", ["elu", "selu"])]


def list_lp16_fp32_ops(target_dtype: Any) -> list[str]:
    """The operators that run in whatever dtype they are given."""
    cast = {*_with_aliases(target_dtype, _LOW.split()), *list_fp32_ops(target_dtype)}
    cast.update(list_widest_type_cast(target_dtype), ("Activation", "LeakyReLU"))
    return [name for name in OPERATORS if name not in cast]


def list_loss_output_functions(target_dtype: Any) -> list[str]:
    """The operators that start a backward pass themselves."""
    low_dtype(target_dtype)
    return _LOSSES.split()


def list_lp16_use_fp32_params(target_dtype: Any) -> None:
    """No operator of `list_lp16_ops` has inputs that stay float32."""
    low_dtype(target_dtype)

"""Operators as functions of arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: N816, RUF022, RUF100
# fmt: off
from .dispatch import ArrayFunction
from .ndarray import NDArray

__all__ = [
    "BatchNormWithReLU", "SparseEmbedding", "SyncBatchNorm", "arange_like", "backward_gradientmultiplier",
    "boolean_mask", "count_sketch", "div_sqrt_dim", "gradientmultiplier", "index_array", "index_copy",
    "quadratic", "round_ste", "sign_ste",
]

BatchNormWithReLU = ArrayFunction("_contrib_BatchNormWithReLU", NDArray)
SparseEmbedding = ArrayFunction("_contrib_SparseEmbedding", NDArray)
SyncBatchNorm = ArrayFunction("_contrib_SyncBatchNorm", NDArray)
arange_like = ArrayFunction("_contrib_arange_like", NDArray)
backward_gradientmultiplier = ArrayFunction("_contrib_backward_gradientmultiplier", NDArray)
boolean_mask = ArrayFunction("_contrib_boolean_mask", NDArray)
count_sketch = ArrayFunction("_contrib_count_sketch", NDArray)
div_sqrt_dim = ArrayFunction("_contrib_div_sqrt_dim", NDArray)
gradientmultiplier = ArrayFunction("_contrib_gradientmultiplier", NDArray)
index_array = ArrayFunction("_contrib_index_array", NDArray)
index_copy = ArrayFunction("_contrib_index_copy", NDArray)
quadratic = ArrayFunction("_contrib_quadratic", NDArray)
round_ste = ArrayFunction("_contrib_round_ste", NDArray)
sign_ste = ArrayFunction("_contrib_sign_ste", NDArray)

"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .dispatch import ArrayFunction
from .ndarray import NDArray

__all__ = [
    "ElementWiseSum", "Embedding", "FullyConnected", "LinearRegressionOutput", "LogisticRegressionOutput",
    "MAERegressionOutput", "abs", "adagrad_update", "adam_update", "add_n", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctanh", "broadcast_add", "broadcast_div", "broadcast_minus", "broadcast_mul",
    "broadcast_plus", "broadcast_sub", "cast_storage", "cbrt", "ceil", "clip", "concat", "cos", "cosh",
    "degrees", "dot", "elemwise_add", "elemwise_div", "elemwise_mul", "elemwise_sub", "exp", "expm1", "fix",
    "floor", "ftrl_update", "gamma", "gammaln", "log", "log10", "log1p", "log2", "make_loss", "mean",
    "negative", "norm", "radians", "relu", "retain", "rint", "round", "rsqrt", "sgd_mom_update", "sgd_update",
    "sigmoid", "sign", "sin", "sinh", "slice", "sqrt", "square", "stop_gradient", "sum", "tan", "tanh",
    "trunc", "where", "zeros_like",
]

ElementWiseSum = ArrayFunction("_sparse_ElementWiseSum", NDArray)
Embedding = ArrayFunction("_sparse_Embedding", NDArray)
FullyConnected = ArrayFunction("_sparse_FullyConnected", NDArray)
LinearRegressionOutput = ArrayFunction("_sparse_LinearRegressionOutput", NDArray)
LogisticRegressionOutput = ArrayFunction("_sparse_LogisticRegressionOutput", NDArray)
MAERegressionOutput = ArrayFunction("_sparse_MAERegressionOutput", NDArray)
abs = ArrayFunction("_sparse_abs", NDArray)
adagrad_update = ArrayFunction("_sparse_adagrad_update", NDArray)
adam_update = ArrayFunction("_sparse_adam_update", NDArray)
add_n = ArrayFunction("_sparse_add_n", NDArray)
arccos = ArrayFunction("_sparse_arccos", NDArray)
arccosh = ArrayFunction("_sparse_arccosh", NDArray)
arcsin = ArrayFunction("_sparse_arcsin", NDArray)
arcsinh = ArrayFunction("_sparse_arcsinh", NDArray)
arctan = ArrayFunction("_sparse_arctan", NDArray)
arctanh = ArrayFunction("_sparse_arctanh", NDArray)
broadcast_add = ArrayFunction("_sparse_broadcast_add", NDArray)
broadcast_div = ArrayFunction("_sparse_broadcast_div", NDArray)
broadcast_minus = ArrayFunction("_sparse_broadcast_minus", NDArray)
broadcast_mul = ArrayFunction("_sparse_broadcast_mul", NDArray)
broadcast_plus = ArrayFunction("_sparse_broadcast_plus", NDArray)
broadcast_sub = ArrayFunction("_sparse_broadcast_sub", NDArray)
cast_storage = ArrayFunction("_sparse_cast_storage", NDArray)
cbrt = ArrayFunction("_sparse_cbrt", NDArray)
ceil = ArrayFunction("_sparse_ceil", NDArray)
clip = ArrayFunction("_sparse_clip", NDArray)
concat = ArrayFunction("_sparse_concat", NDArray)
cos = ArrayFunction("_sparse_cos", NDArray)
cosh = ArrayFunction("_sparse_cosh", NDArray)
degrees = ArrayFunction("_sparse_degrees", NDArray)
dot = ArrayFunction("_sparse_dot", NDArray)
elemwise_add = ArrayFunction("_sparse_elemwise_add", NDArray)
elemwise_div = ArrayFunction("_sparse_elemwise_div", NDArray)
elemwise_mul = ArrayFunction("_sparse_elemwise_mul", NDArray)
elemwise_sub = ArrayFunction("_sparse_elemwise_sub", NDArray)
exp = ArrayFunction("_sparse_exp", NDArray)
expm1 = ArrayFunction("_sparse_expm1", NDArray)
fix = ArrayFunction("_sparse_fix", NDArray)
floor = ArrayFunction("_sparse_floor", NDArray)
ftrl_update = ArrayFunction("_sparse_ftrl_update", NDArray)
gamma = ArrayFunction("_sparse_gamma", NDArray)
gammaln = ArrayFunction("_sparse_gammaln", NDArray)
log = ArrayFunction("_sparse_log", NDArray)
log10 = ArrayFunction("_sparse_log10", NDArray)
log1p = ArrayFunction("_sparse_log1p", NDArray)
log2 = ArrayFunction("_sparse_log2", NDArray)
make_loss = ArrayFunction("_sparse_make_loss", NDArray)
mean = ArrayFunction("_sparse_mean", NDArray)
negative = ArrayFunction("_sparse_negative", NDArray)
norm = ArrayFunction("_sparse_norm", NDArray)
radians = ArrayFunction("_sparse_radians", NDArray)
relu = ArrayFunction("_sparse_relu", NDArray)
retain = ArrayFunction("_sparse_retain", NDArray)
rint = ArrayFunction("_sparse_rint", NDArray)
round = ArrayFunction("_sparse_round", NDArray)
rsqrt = ArrayFunction("_sparse_rsqrt", NDArray)
sgd_mom_update = ArrayFunction("_sparse_sgd_mom_update", NDArray)
sgd_update = ArrayFunction("_sparse_sgd_update", NDArray)
sigmoid = ArrayFunction("_sparse_sigmoid", NDArray)
sign = ArrayFunction("_sparse_sign", NDArray)
sin = ArrayFunction("_sparse_sin", NDArray)
sinh = ArrayFunction("_sparse_sinh", NDArray)
slice = ArrayFunction("_sparse_slice", NDArray)
sqrt = ArrayFunction("_sparse_sqrt", NDArray)
square = ArrayFunction("_sparse_square", NDArray)
stop_gradient = ArrayFunction("_sparse_stop_gradient", NDArray)
sum = ArrayFunction("_sparse_sum", NDArray)
tan = ArrayFunction("_sparse_tan", NDArray)
tanh = ArrayFunction("_sparse_tanh", NDArray)
trunc = ArrayFunction("_sparse_trunc", NDArray)
where = ArrayFunction("_sparse_where", NDArray)
zeros_like = ArrayFunction("_sparse_zeros_like", NDArray)

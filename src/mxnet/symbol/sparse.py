"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .symbol import Symbol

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

ElementWiseSum = SymbolFunction("_sparse_ElementWiseSum", Symbol)
Embedding = SymbolFunction("_sparse_Embedding", Symbol)
FullyConnected = SymbolFunction("_sparse_FullyConnected", Symbol)
LinearRegressionOutput = SymbolFunction("_sparse_LinearRegressionOutput", Symbol)
LogisticRegressionOutput = SymbolFunction("_sparse_LogisticRegressionOutput", Symbol)
MAERegressionOutput = SymbolFunction("_sparse_MAERegressionOutput", Symbol)
abs = SymbolFunction("_sparse_abs", Symbol)
adagrad_update = SymbolFunction("_sparse_adagrad_update", Symbol)
adam_update = SymbolFunction("_sparse_adam_update", Symbol)
add_n = SymbolFunction("_sparse_add_n", Symbol)
arccos = SymbolFunction("_sparse_arccos", Symbol)
arccosh = SymbolFunction("_sparse_arccosh", Symbol)
arcsin = SymbolFunction("_sparse_arcsin", Symbol)
arcsinh = SymbolFunction("_sparse_arcsinh", Symbol)
arctan = SymbolFunction("_sparse_arctan", Symbol)
arctanh = SymbolFunction("_sparse_arctanh", Symbol)
broadcast_add = SymbolFunction("_sparse_broadcast_add", Symbol)
broadcast_div = SymbolFunction("_sparse_broadcast_div", Symbol)
broadcast_minus = SymbolFunction("_sparse_broadcast_minus", Symbol)
broadcast_mul = SymbolFunction("_sparse_broadcast_mul", Symbol)
broadcast_plus = SymbolFunction("_sparse_broadcast_plus", Symbol)
broadcast_sub = SymbolFunction("_sparse_broadcast_sub", Symbol)
cast_storage = SymbolFunction("_sparse_cast_storage", Symbol)
cbrt = SymbolFunction("_sparse_cbrt", Symbol)
ceil = SymbolFunction("_sparse_ceil", Symbol)
clip = SymbolFunction("_sparse_clip", Symbol)
concat = SymbolFunction("_sparse_concat", Symbol)
cos = SymbolFunction("_sparse_cos", Symbol)
cosh = SymbolFunction("_sparse_cosh", Symbol)
degrees = SymbolFunction("_sparse_degrees", Symbol)
dot = SymbolFunction("_sparse_dot", Symbol)
elemwise_add = SymbolFunction("_sparse_elemwise_add", Symbol)
elemwise_div = SymbolFunction("_sparse_elemwise_div", Symbol)
elemwise_mul = SymbolFunction("_sparse_elemwise_mul", Symbol)
elemwise_sub = SymbolFunction("_sparse_elemwise_sub", Symbol)
exp = SymbolFunction("_sparse_exp", Symbol)
expm1 = SymbolFunction("_sparse_expm1", Symbol)
fix = SymbolFunction("_sparse_fix", Symbol)
floor = SymbolFunction("_sparse_floor", Symbol)
ftrl_update = SymbolFunction("_sparse_ftrl_update", Symbol)
gamma = SymbolFunction("_sparse_gamma", Symbol)
gammaln = SymbolFunction("_sparse_gammaln", Symbol)
log = SymbolFunction("_sparse_log", Symbol)
log10 = SymbolFunction("_sparse_log10", Symbol)
log1p = SymbolFunction("_sparse_log1p", Symbol)
log2 = SymbolFunction("_sparse_log2", Symbol)
make_loss = SymbolFunction("_sparse_make_loss", Symbol)
mean = SymbolFunction("_sparse_mean", Symbol)
negative = SymbolFunction("_sparse_negative", Symbol)
norm = SymbolFunction("_sparse_norm", Symbol)
radians = SymbolFunction("_sparse_radians", Symbol)
relu = SymbolFunction("_sparse_relu", Symbol)
retain = SymbolFunction("_sparse_retain", Symbol)
rint = SymbolFunction("_sparse_rint", Symbol)
round = SymbolFunction("_sparse_round", Symbol)
rsqrt = SymbolFunction("_sparse_rsqrt", Symbol)
sgd_mom_update = SymbolFunction("_sparse_sgd_mom_update", Symbol)
sgd_update = SymbolFunction("_sparse_sgd_update", Symbol)
sigmoid = SymbolFunction("_sparse_sigmoid", Symbol)
sign = SymbolFunction("_sparse_sign", Symbol)
sin = SymbolFunction("_sparse_sin", Symbol)
sinh = SymbolFunction("_sparse_sinh", Symbol)
slice = SymbolFunction("_sparse_slice", Symbol)
sqrt = SymbolFunction("_sparse_sqrt", Symbol)
square = SymbolFunction("_sparse_square", Symbol)
stop_gradient = SymbolFunction("_sparse_stop_gradient", Symbol)
sum = SymbolFunction("_sparse_sum", Symbol)
tan = SymbolFunction("_sparse_tan", Symbol)
tanh = SymbolFunction("_sparse_tanh", Symbol)
trunc = SymbolFunction("_sparse_trunc", Symbol)
where = SymbolFunction("_sparse_where", Symbol)
zeros_like = SymbolFunction("_sparse_zeros_like", Symbol)

"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .symbol import Symbol

__all__ = [
    "_Div", "_DivScalar", "_Equal", "_EqualScalar", "_Greater", "_GreaterEqualScalar", "_GreaterScalar",
    "_Greater_Equal", "_Hypot", "_HypotScalar", "_Lesser", "_LesserEqualScalar", "_LesserScalar",
    "_Lesser_Equal", "_LogicalAndScalar", "_LogicalOrScalar", "_LogicalXorScalar", "_Logical_And",
    "_Logical_Or", "_Logical_Xor", "_Maximum", "_MaximumScalar", "_Minimum", "_MinimumScalar", "_Minus",
    "_MinusScalar", "_Mod", "_ModScalar", "_Mul", "_MulScalar", "_NotEqualScalar", "_Not_Equal", "_Plus",
    "_PlusScalar", "_Power", "_PowerScalar", "_RDivScalar", "_RMinusScalar", "_RModScalar", "_RPowerScalar",
    "_adamw_update", "_add", "_arange", "_copy", "_copyto", "_crop_assign", "_crop_assign_scalar", "_div",
    "_div_scalar", "_equal", "_equal_scalar", "_eye", "_full", "_grad_add", "_greater", "_greater_equal",
    "_greater_equal_scalar", "_greater_scalar", "_histogram", "_hypot", "_hypot_scalar",
    "_identity_with_attr_like_rhs", "_lesser", "_lesser_equal", "_lesser_equal_scalar", "_lesser_scalar",
    "_linspace", "_logical_and", "_logical_and_scalar", "_logical_or", "_logical_or_scalar", "_logical_xor",
    "_logical_xor_scalar", "_maximum", "_maximum_scalar", "_minimum", "_minimum_scalar", "_minus",
    "_minus_scalar", "_mod", "_mod_scalar", "_mp_adamw_update", "_mul", "_mul_scalar", "_multi_adamw_update",
    "_multi_lamb_update", "_multi_mp_adamw_update", "_multi_mp_lamb_update", "_not_equal",
    "_not_equal_scalar", "_ones", "_plus", "_plus_scalar", "_power", "_power_scalar", "_random_exponential",
    "_random_exponential_like", "_random_gamma", "_random_gamma_like",
    "_random_generalized_negative_binomial", "_random_generalized_negative_binomial_like",
    "_random_negative_binomial", "_random_negative_binomial_like", "_random_normal", "_random_normal_like",
    "_random_pdf_dirichlet", "_random_pdf_exponential", "_random_pdf_gamma",
    "_random_pdf_generalized_negative_binomial", "_random_pdf_negative_binomial", "_random_pdf_normal",
    "_random_pdf_poisson", "_random_pdf_uniform", "_random_poisson", "_random_poisson_like",
    "_random_randint", "_random_uniform", "_random_uniform_like", "_ravel_multi_index", "_rdiv_scalar",
    "_rminus_scalar", "_rmod_scalar", "_rnn_param_concat", "_rpower_scalar", "_sample_exponential",
    "_sample_gamma", "_sample_generalized_negative_binomial", "_sample_multinomial",
    "_sample_negative_binomial", "_sample_normal", "_sample_poisson", "_sample_uniform",
    "_sample_unique_zipfian", "_scatter_set_nd", "_sg_mkldnn_conv", "_sg_mkldnn_fully_connected",
    "_sg_mkldnn_selfatt_qk", "_sg_mkldnn_selfatt_valatt", "_shuffle", "_slice_assign", "_slice_assign_scalar",
    "_split_v2", "_square_sum", "_sub", "_unravel_index", "_zeros", "_zeros_without_dtype",
]

_Div = SymbolFunction("_Div", Symbol)
_DivScalar = SymbolFunction("_DivScalar", Symbol)
_Equal = SymbolFunction("_Equal", Symbol)
_EqualScalar = SymbolFunction("_EqualScalar", Symbol)
_Greater = SymbolFunction("_Greater", Symbol)
_GreaterEqualScalar = SymbolFunction("_GreaterEqualScalar", Symbol)
_GreaterScalar = SymbolFunction("_GreaterScalar", Symbol)
_Greater_Equal = SymbolFunction("_Greater_Equal", Symbol)
_Hypot = SymbolFunction("_Hypot", Symbol)
_HypotScalar = SymbolFunction("_HypotScalar", Symbol)
_Lesser = SymbolFunction("_Lesser", Symbol)
_LesserEqualScalar = SymbolFunction("_LesserEqualScalar", Symbol)
_LesserScalar = SymbolFunction("_LesserScalar", Symbol)
_Lesser_Equal = SymbolFunction("_Lesser_Equal", Symbol)
_LogicalAndScalar = SymbolFunction("_LogicalAndScalar", Symbol)
_LogicalOrScalar = SymbolFunction("_LogicalOrScalar", Symbol)
_LogicalXorScalar = SymbolFunction("_LogicalXorScalar", Symbol)
_Logical_And = SymbolFunction("_Logical_And", Symbol)
_Logical_Or = SymbolFunction("_Logical_Or", Symbol)
_Logical_Xor = SymbolFunction("_Logical_Xor", Symbol)
_Maximum = SymbolFunction("_Maximum", Symbol)
_MaximumScalar = SymbolFunction("_MaximumScalar", Symbol)
_Minimum = SymbolFunction("_Minimum", Symbol)
_MinimumScalar = SymbolFunction("_MinimumScalar", Symbol)
_Minus = SymbolFunction("_Minus", Symbol)
_MinusScalar = SymbolFunction("_MinusScalar", Symbol)
_Mod = SymbolFunction("_Mod", Symbol)
_ModScalar = SymbolFunction("_ModScalar", Symbol)
_Mul = SymbolFunction("_Mul", Symbol)
_MulScalar = SymbolFunction("_MulScalar", Symbol)
_NotEqualScalar = SymbolFunction("_NotEqualScalar", Symbol)
_Not_Equal = SymbolFunction("_Not_Equal", Symbol)
_Plus = SymbolFunction("_Plus", Symbol)
_PlusScalar = SymbolFunction("_PlusScalar", Symbol)
_Power = SymbolFunction("_Power", Symbol)
_PowerScalar = SymbolFunction("_PowerScalar", Symbol)
_RDivScalar = SymbolFunction("_RDivScalar", Symbol)
_RMinusScalar = SymbolFunction("_RMinusScalar", Symbol)
_RModScalar = SymbolFunction("_RModScalar", Symbol)
_RPowerScalar = SymbolFunction("_RPowerScalar", Symbol)
_adamw_update = SymbolFunction("_adamw_update", Symbol)
_add = SymbolFunction("_add", Symbol)
_arange = SymbolFunction("_arange", Symbol)
_copy = SymbolFunction("_copy", Symbol)
_copyto = SymbolFunction("_copyto", Symbol)
_crop_assign = SymbolFunction("_crop_assign", Symbol)
_crop_assign_scalar = SymbolFunction("_crop_assign_scalar", Symbol)
_div = SymbolFunction("_div", Symbol)
_div_scalar = SymbolFunction("_div_scalar", Symbol)
_equal = SymbolFunction("_equal", Symbol)
_equal_scalar = SymbolFunction("_equal_scalar", Symbol)
_eye = SymbolFunction("_eye", Symbol)
_full = SymbolFunction("_full", Symbol)
_grad_add = SymbolFunction("_grad_add", Symbol)
_greater = SymbolFunction("_greater", Symbol)
_greater_equal = SymbolFunction("_greater_equal", Symbol)
_greater_equal_scalar = SymbolFunction("_greater_equal_scalar", Symbol)
_greater_scalar = SymbolFunction("_greater_scalar", Symbol)
_histogram = SymbolFunction("_histogram", Symbol)
_hypot = SymbolFunction("_hypot", Symbol)
_hypot_scalar = SymbolFunction("_hypot_scalar", Symbol)
_identity_with_attr_like_rhs = SymbolFunction("_identity_with_attr_like_rhs", Symbol)
_lesser = SymbolFunction("_lesser", Symbol)
_lesser_equal = SymbolFunction("_lesser_equal", Symbol)
_lesser_equal_scalar = SymbolFunction("_lesser_equal_scalar", Symbol)
_lesser_scalar = SymbolFunction("_lesser_scalar", Symbol)
_linspace = SymbolFunction("_linspace", Symbol)
_logical_and = SymbolFunction("_logical_and", Symbol)
_logical_and_scalar = SymbolFunction("_logical_and_scalar", Symbol)
_logical_or = SymbolFunction("_logical_or", Symbol)
_logical_or_scalar = SymbolFunction("_logical_or_scalar", Symbol)
_logical_xor = SymbolFunction("_logical_xor", Symbol)
_logical_xor_scalar = SymbolFunction("_logical_xor_scalar", Symbol)
_maximum = SymbolFunction("_maximum", Symbol)
_maximum_scalar = SymbolFunction("_maximum_scalar", Symbol)
_minimum = SymbolFunction("_minimum", Symbol)
_minimum_scalar = SymbolFunction("_minimum_scalar", Symbol)
_minus = SymbolFunction("_minus", Symbol)
_minus_scalar = SymbolFunction("_minus_scalar", Symbol)
_mod = SymbolFunction("_mod", Symbol)
_mod_scalar = SymbolFunction("_mod_scalar", Symbol)
_mp_adamw_update = SymbolFunction("_mp_adamw_update", Symbol)
_mul = SymbolFunction("_mul", Symbol)
_mul_scalar = SymbolFunction("_mul_scalar", Symbol)
_multi_adamw_update = SymbolFunction("_multi_adamw_update", Symbol)
_multi_lamb_update = SymbolFunction("_multi_lamb_update", Symbol)
_multi_mp_adamw_update = SymbolFunction("_multi_mp_adamw_update", Symbol)
_multi_mp_lamb_update = SymbolFunction("_multi_mp_lamb_update", Symbol)
_not_equal = SymbolFunction("_not_equal", Symbol)
_not_equal_scalar = SymbolFunction("_not_equal_scalar", Symbol)
_ones = SymbolFunction("_ones", Symbol)
_plus = SymbolFunction("_plus", Symbol)
_plus_scalar = SymbolFunction("_plus_scalar", Symbol)
_power = SymbolFunction("_power", Symbol)
_power_scalar = SymbolFunction("_power_scalar", Symbol)
_random_exponential = SymbolFunction("_random_exponential", Symbol)
_random_exponential_like = SymbolFunction("_random_exponential_like", Symbol)
_random_gamma = SymbolFunction("_random_gamma", Symbol)
_random_gamma_like = SymbolFunction("_random_gamma_like", Symbol)
_random_generalized_negative_binomial = SymbolFunction("_random_generalized_negative_binomial", Symbol)
_random_generalized_negative_binomial_like = SymbolFunction("_random_generalized_negative_binomial_like", Symbol)
_random_negative_binomial = SymbolFunction("_random_negative_binomial", Symbol)
_random_negative_binomial_like = SymbolFunction("_random_negative_binomial_like", Symbol)
_random_normal = SymbolFunction("_random_normal", Symbol)
_random_normal_like = SymbolFunction("_random_normal_like", Symbol)
_random_pdf_dirichlet = SymbolFunction("_random_pdf_dirichlet", Symbol)
_random_pdf_exponential = SymbolFunction("_random_pdf_exponential", Symbol)
_random_pdf_gamma = SymbolFunction("_random_pdf_gamma", Symbol)
_random_pdf_generalized_negative_binomial = SymbolFunction("_random_pdf_generalized_negative_binomial", Symbol)
_random_pdf_negative_binomial = SymbolFunction("_random_pdf_negative_binomial", Symbol)
_random_pdf_normal = SymbolFunction("_random_pdf_normal", Symbol)
_random_pdf_poisson = SymbolFunction("_random_pdf_poisson", Symbol)
_random_pdf_uniform = SymbolFunction("_random_pdf_uniform", Symbol)
_random_poisson = SymbolFunction("_random_poisson", Symbol)
_random_poisson_like = SymbolFunction("_random_poisson_like", Symbol)
_random_randint = SymbolFunction("_random_randint", Symbol)
_random_uniform = SymbolFunction("_random_uniform", Symbol)
_random_uniform_like = SymbolFunction("_random_uniform_like", Symbol)
_ravel_multi_index = SymbolFunction("_ravel_multi_index", Symbol)
_rdiv_scalar = SymbolFunction("_rdiv_scalar", Symbol)
_rminus_scalar = SymbolFunction("_rminus_scalar", Symbol)
_rmod_scalar = SymbolFunction("_rmod_scalar", Symbol)
_rnn_param_concat = SymbolFunction("_rnn_param_concat", Symbol)
_rpower_scalar = SymbolFunction("_rpower_scalar", Symbol)
_sample_exponential = SymbolFunction("_sample_exponential", Symbol)
_sample_gamma = SymbolFunction("_sample_gamma", Symbol)
_sample_generalized_negative_binomial = SymbolFunction("_sample_generalized_negative_binomial", Symbol)
_sample_multinomial = SymbolFunction("_sample_multinomial", Symbol)
_sample_negative_binomial = SymbolFunction("_sample_negative_binomial", Symbol)
_sample_normal = SymbolFunction("_sample_normal", Symbol)
_sample_poisson = SymbolFunction("_sample_poisson", Symbol)
_sample_uniform = SymbolFunction("_sample_uniform", Symbol)
_sample_unique_zipfian = SymbolFunction("_sample_unique_zipfian", Symbol)
_scatter_set_nd = SymbolFunction("_scatter_set_nd", Symbol)
_sg_mkldnn_conv = SymbolFunction("_sg_mkldnn_conv", Symbol)
_sg_mkldnn_fully_connected = SymbolFunction("_sg_mkldnn_fully_connected", Symbol)
_sg_mkldnn_selfatt_qk = SymbolFunction("_sg_mkldnn_selfatt_qk", Symbol)
_sg_mkldnn_selfatt_valatt = SymbolFunction("_sg_mkldnn_selfatt_valatt", Symbol)
_shuffle = SymbolFunction("_shuffle", Symbol)
_slice_assign = SymbolFunction("_slice_assign", Symbol)
_slice_assign_scalar = SymbolFunction("_slice_assign_scalar", Symbol)
_split_v2 = SymbolFunction("_split_v2", Symbol)
_square_sum = SymbolFunction("_square_sum", Symbol)
_sub = SymbolFunction("_sub", Symbol)
_unravel_index = SymbolFunction("_unravel_index", Symbol)
_zeros = SymbolFunction("_zeros", Symbol)
_zeros_without_dtype = SymbolFunction("_zeros_without_dtype", Symbol)

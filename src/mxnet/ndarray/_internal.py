"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .dispatch import ArrayFunction
from .ndarray import NDArray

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

_Div = ArrayFunction("_Div", NDArray)
_DivScalar = ArrayFunction("_DivScalar", NDArray)
_Equal = ArrayFunction("_Equal", NDArray)
_EqualScalar = ArrayFunction("_EqualScalar", NDArray)
_Greater = ArrayFunction("_Greater", NDArray)
_GreaterEqualScalar = ArrayFunction("_GreaterEqualScalar", NDArray)
_GreaterScalar = ArrayFunction("_GreaterScalar", NDArray)
_Greater_Equal = ArrayFunction("_Greater_Equal", NDArray)
_Hypot = ArrayFunction("_Hypot", NDArray)
_HypotScalar = ArrayFunction("_HypotScalar", NDArray)
_Lesser = ArrayFunction("_Lesser", NDArray)
_LesserEqualScalar = ArrayFunction("_LesserEqualScalar", NDArray)
_LesserScalar = ArrayFunction("_LesserScalar", NDArray)
_Lesser_Equal = ArrayFunction("_Lesser_Equal", NDArray)
_LogicalAndScalar = ArrayFunction("_LogicalAndScalar", NDArray)
_LogicalOrScalar = ArrayFunction("_LogicalOrScalar", NDArray)
_LogicalXorScalar = ArrayFunction("_LogicalXorScalar", NDArray)
_Logical_And = ArrayFunction("_Logical_And", NDArray)
_Logical_Or = ArrayFunction("_Logical_Or", NDArray)
_Logical_Xor = ArrayFunction("_Logical_Xor", NDArray)
_Maximum = ArrayFunction("_Maximum", NDArray)
_MaximumScalar = ArrayFunction("_MaximumScalar", NDArray)
_Minimum = ArrayFunction("_Minimum", NDArray)
_MinimumScalar = ArrayFunction("_MinimumScalar", NDArray)
_Minus = ArrayFunction("_Minus", NDArray)
_MinusScalar = ArrayFunction("_MinusScalar", NDArray)
_Mod = ArrayFunction("_Mod", NDArray)
_ModScalar = ArrayFunction("_ModScalar", NDArray)
_Mul = ArrayFunction("_Mul", NDArray)
_MulScalar = ArrayFunction("_MulScalar", NDArray)
_NotEqualScalar = ArrayFunction("_NotEqualScalar", NDArray)
_Not_Equal = ArrayFunction("_Not_Equal", NDArray)
_Plus = ArrayFunction("_Plus", NDArray)
_PlusScalar = ArrayFunction("_PlusScalar", NDArray)
_Power = ArrayFunction("_Power", NDArray)
_PowerScalar = ArrayFunction("_PowerScalar", NDArray)
_RDivScalar = ArrayFunction("_RDivScalar", NDArray)
_RMinusScalar = ArrayFunction("_RMinusScalar", NDArray)
_RModScalar = ArrayFunction("_RModScalar", NDArray)
_RPowerScalar = ArrayFunction("_RPowerScalar", NDArray)
_adamw_update = ArrayFunction("_adamw_update", NDArray)
_add = ArrayFunction("_add", NDArray)
_arange = ArrayFunction("_arange", NDArray)
_copy = ArrayFunction("_copy", NDArray)
_copyto = ArrayFunction("_copyto", NDArray)
_crop_assign = ArrayFunction("_crop_assign", NDArray)
_crop_assign_scalar = ArrayFunction("_crop_assign_scalar", NDArray)
_div = ArrayFunction("_div", NDArray)
_div_scalar = ArrayFunction("_div_scalar", NDArray)
_equal = ArrayFunction("_equal", NDArray)
_equal_scalar = ArrayFunction("_equal_scalar", NDArray)
_eye = ArrayFunction("_eye", NDArray)
_full = ArrayFunction("_full", NDArray)
_grad_add = ArrayFunction("_grad_add", NDArray)
_greater = ArrayFunction("_greater", NDArray)
_greater_equal = ArrayFunction("_greater_equal", NDArray)
_greater_equal_scalar = ArrayFunction("_greater_equal_scalar", NDArray)
_greater_scalar = ArrayFunction("_greater_scalar", NDArray)
_histogram = ArrayFunction("_histogram", NDArray)
_hypot = ArrayFunction("_hypot", NDArray)
_hypot_scalar = ArrayFunction("_hypot_scalar", NDArray)
_identity_with_attr_like_rhs = ArrayFunction("_identity_with_attr_like_rhs", NDArray)
_lesser = ArrayFunction("_lesser", NDArray)
_lesser_equal = ArrayFunction("_lesser_equal", NDArray)
_lesser_equal_scalar = ArrayFunction("_lesser_equal_scalar", NDArray)
_lesser_scalar = ArrayFunction("_lesser_scalar", NDArray)
_linspace = ArrayFunction("_linspace", NDArray)
_logical_and = ArrayFunction("_logical_and", NDArray)
_logical_and_scalar = ArrayFunction("_logical_and_scalar", NDArray)
_logical_or = ArrayFunction("_logical_or", NDArray)
_logical_or_scalar = ArrayFunction("_logical_or_scalar", NDArray)
_logical_xor = ArrayFunction("_logical_xor", NDArray)
_logical_xor_scalar = ArrayFunction("_logical_xor_scalar", NDArray)
_maximum = ArrayFunction("_maximum", NDArray)
_maximum_scalar = ArrayFunction("_maximum_scalar", NDArray)
_minimum = ArrayFunction("_minimum", NDArray)
_minimum_scalar = ArrayFunction("_minimum_scalar", NDArray)
_minus = ArrayFunction("_minus", NDArray)
_minus_scalar = ArrayFunction("_minus_scalar", NDArray)
_mod = ArrayFunction("_mod", NDArray)
_mod_scalar = ArrayFunction("_mod_scalar", NDArray)
_mp_adamw_update = ArrayFunction("_mp_adamw_update", NDArray)
_mul = ArrayFunction("_mul", NDArray)
_mul_scalar = ArrayFunction("_mul_scalar", NDArray)
_multi_adamw_update = ArrayFunction("_multi_adamw_update", NDArray)
_multi_lamb_update = ArrayFunction("_multi_lamb_update", NDArray)
_multi_mp_adamw_update = ArrayFunction("_multi_mp_adamw_update", NDArray)
_multi_mp_lamb_update = ArrayFunction("_multi_mp_lamb_update", NDArray)
_not_equal = ArrayFunction("_not_equal", NDArray)
_not_equal_scalar = ArrayFunction("_not_equal_scalar", NDArray)
_ones = ArrayFunction("_ones", NDArray)
_plus = ArrayFunction("_plus", NDArray)
_plus_scalar = ArrayFunction("_plus_scalar", NDArray)
_power = ArrayFunction("_power", NDArray)
_power_scalar = ArrayFunction("_power_scalar", NDArray)
_random_exponential = ArrayFunction("_random_exponential", NDArray)
_random_exponential_like = ArrayFunction("_random_exponential_like", NDArray)
_random_gamma = ArrayFunction("_random_gamma", NDArray)
_random_gamma_like = ArrayFunction("_random_gamma_like", NDArray)
_random_generalized_negative_binomial = ArrayFunction("_random_generalized_negative_binomial", NDArray)
_random_generalized_negative_binomial_like = ArrayFunction("_random_generalized_negative_binomial_like", NDArray)
_random_negative_binomial = ArrayFunction("_random_negative_binomial", NDArray)
_random_negative_binomial_like = ArrayFunction("_random_negative_binomial_like", NDArray)
_random_normal = ArrayFunction("_random_normal", NDArray)
_random_normal_like = ArrayFunction("_random_normal_like", NDArray)
_random_pdf_dirichlet = ArrayFunction("_random_pdf_dirichlet", NDArray)
_random_pdf_exponential = ArrayFunction("_random_pdf_exponential", NDArray)
_random_pdf_gamma = ArrayFunction("_random_pdf_gamma", NDArray)
_random_pdf_generalized_negative_binomial = ArrayFunction("_random_pdf_generalized_negative_binomial", NDArray)
_random_pdf_negative_binomial = ArrayFunction("_random_pdf_negative_binomial", NDArray)
_random_pdf_normal = ArrayFunction("_random_pdf_normal", NDArray)
_random_pdf_poisson = ArrayFunction("_random_pdf_poisson", NDArray)
_random_pdf_uniform = ArrayFunction("_random_pdf_uniform", NDArray)
_random_poisson = ArrayFunction("_random_poisson", NDArray)
_random_poisson_like = ArrayFunction("_random_poisson_like", NDArray)
_random_randint = ArrayFunction("_random_randint", NDArray)
_random_uniform = ArrayFunction("_random_uniform", NDArray)
_random_uniform_like = ArrayFunction("_random_uniform_like", NDArray)
_ravel_multi_index = ArrayFunction("_ravel_multi_index", NDArray)
_rdiv_scalar = ArrayFunction("_rdiv_scalar", NDArray)
_rminus_scalar = ArrayFunction("_rminus_scalar", NDArray)
_rmod_scalar = ArrayFunction("_rmod_scalar", NDArray)
_rnn_param_concat = ArrayFunction("_rnn_param_concat", NDArray)
_rpower_scalar = ArrayFunction("_rpower_scalar", NDArray)
_sample_exponential = ArrayFunction("_sample_exponential", NDArray)
_sample_gamma = ArrayFunction("_sample_gamma", NDArray)
_sample_generalized_negative_binomial = ArrayFunction("_sample_generalized_negative_binomial", NDArray)
_sample_multinomial = ArrayFunction("_sample_multinomial", NDArray)
_sample_negative_binomial = ArrayFunction("_sample_negative_binomial", NDArray)
_sample_normal = ArrayFunction("_sample_normal", NDArray)
_sample_poisson = ArrayFunction("_sample_poisson", NDArray)
_sample_uniform = ArrayFunction("_sample_uniform", NDArray)
_sample_unique_zipfian = ArrayFunction("_sample_unique_zipfian", NDArray)
_scatter_set_nd = ArrayFunction("_scatter_set_nd", NDArray)
_sg_mkldnn_conv = ArrayFunction("_sg_mkldnn_conv", NDArray)
_sg_mkldnn_fully_connected = ArrayFunction("_sg_mkldnn_fully_connected", NDArray)
_sg_mkldnn_selfatt_qk = ArrayFunction("_sg_mkldnn_selfatt_qk", NDArray)
_sg_mkldnn_selfatt_valatt = ArrayFunction("_sg_mkldnn_selfatt_valatt", NDArray)
_shuffle = ArrayFunction("_shuffle", NDArray)
_slice_assign = ArrayFunction("_slice_assign", NDArray)
_slice_assign_scalar = ArrayFunction("_slice_assign_scalar", NDArray)
_split_v2 = ArrayFunction("_split_v2", NDArray)
_square_sum = ArrayFunction("_square_sum", NDArray)
_sub = ArrayFunction("_sub", NDArray)
_unravel_index = ArrayFunction("_unravel_index", NDArray)
_zeros = ArrayFunction("_zeros", NDArray)
_zeros_without_dtype = ArrayFunction("_zeros_without_dtype", NDArray)

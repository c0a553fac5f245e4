"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .symbol import Symbol

__all__ = [
    "AdaptiveAvgPooling2D", "BatchNormWithReLU", "BilinearResize2D", "CTCLoss", "DeformableConvolution",
    "DeformablePSROIPooling", "ModulatedDeformableConvolution", "MultiBoxDetection", "MultiBoxPrior",
    "MultiBoxTarget", "MultiProposal", "PSROIPooling", "Proposal", "ROIAlign", "RROIAlign", "SparseEmbedding",
    "SyncBatchNorm", "allclose", "arange_like", "backward_gradientmultiplier", "backward_hawkesll",
    "backward_index_copy", "backward_quadratic", "bipartite_matching", "boolean_mask", "box_decode",
    "box_encode", "box_iou", "box_nms", "box_non_maximum_suppression", "count_sketch", "ctc_loss",
    "dequantize", "div_sqrt_dim", "edge_id", "fft", "getnnz", "gradientmultiplier", "group_adagrad_update",
    "hawkesll", "ifft", "index_array", "index_copy", "interleaved_matmul_encdec_qk",
    "interleaved_matmul_encdec_valatt", "interleaved_matmul_selfatt_qk", "interleaved_matmul_selfatt_valatt",
    "quadratic", "quantize", "quantize_asym", "quantize_v2", "quantized_act", "quantized_batch_norm",
    "quantized_concat", "quantized_conv", "quantized_elemwise_add", "quantized_elemwise_mul",
    "quantized_embedding", "quantized_flatten", "quantized_fully_connected", "quantized_pooling",
    "quantized_rnn", "requantize", "round_ste", "sign_ste",
]

AdaptiveAvgPooling2D = SymbolFunction("_contrib_AdaptiveAvgPooling2D", Symbol)
BatchNormWithReLU = SymbolFunction("_contrib_BatchNormWithReLU", Symbol)
BilinearResize2D = SymbolFunction("_contrib_BilinearResize2D", Symbol)
CTCLoss = SymbolFunction("_contrib_CTCLoss", Symbol)
DeformableConvolution = SymbolFunction("_contrib_DeformableConvolution", Symbol)
DeformablePSROIPooling = SymbolFunction("_contrib_DeformablePSROIPooling", Symbol)
ModulatedDeformableConvolution = SymbolFunction("_contrib_ModulatedDeformableConvolution", Symbol)
MultiBoxDetection = SymbolFunction("_contrib_MultiBoxDetection", Symbol)
MultiBoxPrior = SymbolFunction("_contrib_MultiBoxPrior", Symbol)
MultiBoxTarget = SymbolFunction("_contrib_MultiBoxTarget", Symbol)
MultiProposal = SymbolFunction("_contrib_MultiProposal", Symbol)
PSROIPooling = SymbolFunction("_contrib_PSROIPooling", Symbol)
Proposal = SymbolFunction("_contrib_Proposal", Symbol)
ROIAlign = SymbolFunction("_contrib_ROIAlign", Symbol)
RROIAlign = SymbolFunction("_contrib_RROIAlign", Symbol)
SparseEmbedding = SymbolFunction("_contrib_SparseEmbedding", Symbol)
SyncBatchNorm = SymbolFunction("_contrib_SyncBatchNorm", Symbol)
allclose = SymbolFunction("_contrib_allclose", Symbol)
arange_like = SymbolFunction("_contrib_arange_like", Symbol)
backward_gradientmultiplier = SymbolFunction("_contrib_backward_gradientmultiplier", Symbol)
backward_hawkesll = SymbolFunction("_contrib_backward_hawkesll", Symbol)
backward_index_copy = SymbolFunction("_contrib_backward_index_copy", Symbol)
backward_quadratic = SymbolFunction("_contrib_backward_quadratic", Symbol)
bipartite_matching = SymbolFunction("_contrib_bipartite_matching", Symbol)
boolean_mask = SymbolFunction("_contrib_boolean_mask", Symbol)
box_decode = SymbolFunction("_contrib_box_decode", Symbol)
box_encode = SymbolFunction("_contrib_box_encode", Symbol)
box_iou = SymbolFunction("_contrib_box_iou", Symbol)
box_nms = SymbolFunction("_contrib_box_nms", Symbol)
box_non_maximum_suppression = SymbolFunction("_contrib_box_non_maximum_suppression", Symbol)
count_sketch = SymbolFunction("_contrib_count_sketch", Symbol)
ctc_loss = SymbolFunction("_contrib_ctc_loss", Symbol)
dequantize = SymbolFunction("_contrib_dequantize", Symbol)
div_sqrt_dim = SymbolFunction("_contrib_div_sqrt_dim", Symbol)
edge_id = SymbolFunction("_contrib_edge_id", Symbol)
fft = SymbolFunction("_contrib_fft", Symbol)
getnnz = SymbolFunction("_contrib_getnnz", Symbol)
gradientmultiplier = SymbolFunction("_contrib_gradientmultiplier", Symbol)
group_adagrad_update = SymbolFunction("_contrib_group_adagrad_update", Symbol)
hawkesll = SymbolFunction("_contrib_hawkesll", Symbol)
ifft = SymbolFunction("_contrib_ifft", Symbol)
index_array = SymbolFunction("_contrib_index_array", Symbol)
index_copy = SymbolFunction("_contrib_index_copy", Symbol)
interleaved_matmul_encdec_qk = SymbolFunction("_contrib_interleaved_matmul_encdec_qk", Symbol)
interleaved_matmul_encdec_valatt = SymbolFunction("_contrib_interleaved_matmul_encdec_valatt", Symbol)
interleaved_matmul_selfatt_qk = SymbolFunction("_contrib_interleaved_matmul_selfatt_qk", Symbol)
interleaved_matmul_selfatt_valatt = SymbolFunction("_contrib_interleaved_matmul_selfatt_valatt", Symbol)
quadratic = SymbolFunction("_contrib_quadratic", Symbol)
quantize = SymbolFunction("_contrib_quantize", Symbol)
quantize_asym = SymbolFunction("_contrib_quantize_asym", Symbol)
quantize_v2 = SymbolFunction("_contrib_quantize_v2", Symbol)
quantized_act = SymbolFunction("_contrib_quantized_act", Symbol)
quantized_batch_norm = SymbolFunction("_contrib_quantized_batch_norm", Symbol)
quantized_concat = SymbolFunction("_contrib_quantized_concat", Symbol)
quantized_conv = SymbolFunction("_contrib_quantized_conv", Symbol)
quantized_elemwise_add = SymbolFunction("_contrib_quantized_elemwise_add", Symbol)
quantized_elemwise_mul = SymbolFunction("_contrib_quantized_elemwise_mul", Symbol)
quantized_embedding = SymbolFunction("_contrib_quantized_embedding", Symbol)
quantized_flatten = SymbolFunction("_contrib_quantized_flatten", Symbol)
quantized_fully_connected = SymbolFunction("_contrib_quantized_fully_connected", Symbol)
quantized_pooling = SymbolFunction("_contrib_quantized_pooling", Symbol)
quantized_rnn = SymbolFunction("_contrib_quantized_rnn", Symbol)
requantize = SymbolFunction("_contrib_requantize", Symbol)
round_ste = SymbolFunction("_contrib_round_ste", Symbol)
sign_ste = SymbolFunction("_contrib_sign_ste", Symbol)

"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .dispatch import ArrayFunction
from .ndarray import NDArray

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

AdaptiveAvgPooling2D = ArrayFunction("_contrib_AdaptiveAvgPooling2D", NDArray)
BatchNormWithReLU = ArrayFunction("_contrib_BatchNormWithReLU", NDArray)
BilinearResize2D = ArrayFunction("_contrib_BilinearResize2D", NDArray)
CTCLoss = ArrayFunction("_contrib_CTCLoss", NDArray)
DeformableConvolution = ArrayFunction("_contrib_DeformableConvolution", NDArray)
DeformablePSROIPooling = ArrayFunction("_contrib_DeformablePSROIPooling", NDArray)
ModulatedDeformableConvolution = ArrayFunction("_contrib_ModulatedDeformableConvolution", NDArray)
MultiBoxDetection = ArrayFunction("_contrib_MultiBoxDetection", NDArray)
MultiBoxPrior = ArrayFunction("_contrib_MultiBoxPrior", NDArray)
MultiBoxTarget = ArrayFunction("_contrib_MultiBoxTarget", NDArray)
MultiProposal = ArrayFunction("_contrib_MultiProposal", NDArray)
PSROIPooling = ArrayFunction("_contrib_PSROIPooling", NDArray)
Proposal = ArrayFunction("_contrib_Proposal", NDArray)
ROIAlign = ArrayFunction("_contrib_ROIAlign", NDArray)
RROIAlign = ArrayFunction("_contrib_RROIAlign", NDArray)
SparseEmbedding = ArrayFunction("_contrib_SparseEmbedding", NDArray)
SyncBatchNorm = ArrayFunction("_contrib_SyncBatchNorm", NDArray)
allclose = ArrayFunction("_contrib_allclose", NDArray)
arange_like = ArrayFunction("_contrib_arange_like", NDArray)
backward_gradientmultiplier = ArrayFunction("_contrib_backward_gradientmultiplier", NDArray)
backward_hawkesll = ArrayFunction("_contrib_backward_hawkesll", NDArray)
backward_index_copy = ArrayFunction("_contrib_backward_index_copy", NDArray)
backward_quadratic = ArrayFunction("_contrib_backward_quadratic", NDArray)
bipartite_matching = ArrayFunction("_contrib_bipartite_matching", NDArray)
boolean_mask = ArrayFunction("_contrib_boolean_mask", NDArray)
box_decode = ArrayFunction("_contrib_box_decode", NDArray)
box_encode = ArrayFunction("_contrib_box_encode", NDArray)
box_iou = ArrayFunction("_contrib_box_iou", NDArray)
box_nms = ArrayFunction("_contrib_box_nms", NDArray)
box_non_maximum_suppression = ArrayFunction("_contrib_box_non_maximum_suppression", NDArray)
count_sketch = ArrayFunction("_contrib_count_sketch", NDArray)
ctc_loss = ArrayFunction("_contrib_ctc_loss", NDArray)
dequantize = ArrayFunction("_contrib_dequantize", NDArray)
div_sqrt_dim = ArrayFunction("_contrib_div_sqrt_dim", NDArray)
edge_id = ArrayFunction("_contrib_edge_id", NDArray)
fft = ArrayFunction("_contrib_fft", NDArray)
getnnz = ArrayFunction("_contrib_getnnz", NDArray)
gradientmultiplier = ArrayFunction("_contrib_gradientmultiplier", NDArray)
group_adagrad_update = ArrayFunction("_contrib_group_adagrad_update", NDArray)
hawkesll = ArrayFunction("_contrib_hawkesll", NDArray)
ifft = ArrayFunction("_contrib_ifft", NDArray)
index_array = ArrayFunction("_contrib_index_array", NDArray)
index_copy = ArrayFunction("_contrib_index_copy", NDArray)
interleaved_matmul_encdec_qk = ArrayFunction("_contrib_interleaved_matmul_encdec_qk", NDArray)
interleaved_matmul_encdec_valatt = ArrayFunction("_contrib_interleaved_matmul_encdec_valatt", NDArray)
interleaved_matmul_selfatt_qk = ArrayFunction("_contrib_interleaved_matmul_selfatt_qk", NDArray)
interleaved_matmul_selfatt_valatt = ArrayFunction("_contrib_interleaved_matmul_selfatt_valatt", NDArray)
quadratic = ArrayFunction("_contrib_quadratic", NDArray)
quantize = ArrayFunction("_contrib_quantize", NDArray)
quantize_asym = ArrayFunction("_contrib_quantize_asym", NDArray)
quantize_v2 = ArrayFunction("_contrib_quantize_v2", NDArray)
quantized_act = ArrayFunction("_contrib_quantized_act", NDArray)
quantized_batch_norm = ArrayFunction("_contrib_quantized_batch_norm", NDArray)
quantized_concat = ArrayFunction("_contrib_quantized_concat", NDArray)
quantized_conv = ArrayFunction("_contrib_quantized_conv", NDArray)
quantized_elemwise_add = ArrayFunction("_contrib_quantized_elemwise_add", NDArray)
quantized_elemwise_mul = ArrayFunction("_contrib_quantized_elemwise_mul", NDArray)
quantized_embedding = ArrayFunction("_contrib_quantized_embedding", NDArray)
quantized_flatten = ArrayFunction("_contrib_quantized_flatten", NDArray)
quantized_fully_connected = ArrayFunction("_contrib_quantized_fully_connected", NDArray)
quantized_pooling = ArrayFunction("_contrib_quantized_pooling", NDArray)
quantized_rnn = ArrayFunction("_contrib_quantized_rnn", NDArray)
requantize = ArrayFunction("_contrib_requantize", NDArray)
round_ste = ArrayFunction("_contrib_round_ste", NDArray)
sign_ste = ArrayFunction("_contrib_sign_ste", NDArray)

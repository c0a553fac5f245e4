"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from ..ndarray.dispatch import ArrayFunction
from ..numpy import ndarray

__all__ = [
    "activation", "arange_like", "batch_dot", "batch_flatten", "batch_norm", "bipartite_matching",
    "box_decode", "box_encode", "box_iou", "box_nms", "broadcast_like", "cast", "constraint_check",
    "convolution", "ctc_loss", "deconvolution", "dropout", "embedding", "erf", "erfinv", "fully_connected",
    "gamma", "gammaln", "gather_nd", "group_norm", "instance_norm", "layer_norm", "leaky_relu", "log_softmax",
    "multibox_detection", "multibox_prior", "multibox_target", "nonzero", "one_hot", "pick", "pooling",
    "relu", "reshape", "reshape_like", "rnn", "roi_pooling", "sequence_mask", "shape_array", "sigmoid",
    "slice", "smooth_l1", "softmax", "stop_gradient", "topk",
]

activation = ArrayFunction("_npx_activation", ndarray)
arange_like = ArrayFunction("_npx_arange_like", ndarray)
batch_dot = ArrayFunction("_npx_batch_dot", ndarray)
batch_flatten = ArrayFunction("_npx_batch_flatten", ndarray)
batch_norm = ArrayFunction("_npx_batch_norm", ndarray)
bipartite_matching = ArrayFunction("_npx_bipartite_matching", ndarray)
box_decode = ArrayFunction("_npx_box_decode", ndarray)
box_encode = ArrayFunction("_npx_box_encode", ndarray)
box_iou = ArrayFunction("_npx_box_iou", ndarray)
box_nms = ArrayFunction("_npx_box_nms", ndarray)
broadcast_like = ArrayFunction("_npx_broadcast_like", ndarray)
cast = ArrayFunction("_npx_cast", ndarray)
constraint_check = ArrayFunction("_npx_constraint_check", ndarray)
convolution = ArrayFunction("_npx_convolution", ndarray)
ctc_loss = ArrayFunction("_npx_ctc_loss", ndarray)
deconvolution = ArrayFunction("_npx_deconvolution", ndarray)
dropout = ArrayFunction("_npx_dropout", ndarray)
embedding = ArrayFunction("_npx_embedding", ndarray)
erf = ArrayFunction("_npx_erf", ndarray)
erfinv = ArrayFunction("_npx_erfinv", ndarray)
fully_connected = ArrayFunction("_npx_fully_connected", ndarray)
gamma = ArrayFunction("_npx_gamma", ndarray)
gammaln = ArrayFunction("_npx_gammaln", ndarray)
gather_nd = ArrayFunction("_npx_gather_nd", ndarray)
group_norm = ArrayFunction("_npx_group_norm", ndarray)
instance_norm = ArrayFunction("_npx_instance_norm", ndarray)
layer_norm = ArrayFunction("_npx_layer_norm", ndarray)
leaky_relu = ArrayFunction("_npx_leaky_relu", ndarray)
log_softmax = ArrayFunction("_npx_log_softmax", ndarray)
multibox_detection = ArrayFunction("_npx_multibox_detection", ndarray)
multibox_prior = ArrayFunction("_npx_multibox_prior", ndarray)
multibox_target = ArrayFunction("_npx_multibox_target", ndarray)
nonzero = ArrayFunction("_npx_nonzero", ndarray)
one_hot = ArrayFunction("_npx_one_hot", ndarray)
pick = ArrayFunction("_npx_pick", ndarray)
pooling = ArrayFunction("_npx_pooling", ndarray)
relu = ArrayFunction("_npx_relu", ndarray)
reshape = ArrayFunction("_npx_reshape", ndarray)
reshape_like = ArrayFunction("_npx_reshape_like", ndarray)
rnn = ArrayFunction("_npx_rnn", ndarray)
roi_pooling = ArrayFunction("_npx_roi_pooling", ndarray)
sequence_mask = ArrayFunction("_npx_sequence_mask", ndarray)
shape_array = ArrayFunction("_npx_shape_array", ndarray)
sigmoid = ArrayFunction("_npx_sigmoid", ndarray)
slice = ArrayFunction("_npx_slice", ndarray)
smooth_l1 = ArrayFunction("_npx_smooth_l1", ndarray)
softmax = ArrayFunction("_npx_softmax", ndarray)
stop_gradient = ArrayFunction("_npx_stop_gradient", ndarray)
topk = ArrayFunction("_npx_topk", ndarray)

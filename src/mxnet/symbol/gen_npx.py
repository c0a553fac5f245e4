"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .numpy import _Symbol

__all__ = [
    "activation", "arange_like", "batch_dot", "batch_flatten", "batch_norm", "bipartite_matching",
    "box_decode", "box_encode", "box_iou", "box_nms", "broadcast_like", "cast", "constraint_check",
    "convolution", "ctc_loss", "deconvolution", "dropout", "embedding", "erf", "erfinv", "fully_connected",
    "gamma", "gammaln", "gather_nd", "group_norm", "instance_norm", "layer_norm", "leaky_relu", "log_softmax",
    "multibox_detection", "multibox_prior", "multibox_target", "nonzero", "one_hot", "pick", "pooling",
    "relu", "reshape", "reshape_like", "rnn", "roi_pooling", "sequence_mask", "shape_array", "sigmoid",
    "slice", "smooth_l1", "softmax", "stop_gradient", "topk",
]

activation = SymbolFunction("_npx_activation", _Symbol)
arange_like = SymbolFunction("_npx_arange_like", _Symbol)
batch_dot = SymbolFunction("_npx_batch_dot", _Symbol)
batch_flatten = SymbolFunction("_npx_batch_flatten", _Symbol)
batch_norm = SymbolFunction("_npx_batch_norm", _Symbol)
bipartite_matching = SymbolFunction("_npx_bipartite_matching", _Symbol)
box_decode = SymbolFunction("_npx_box_decode", _Symbol)
box_encode = SymbolFunction("_npx_box_encode", _Symbol)
box_iou = SymbolFunction("_npx_box_iou", _Symbol)
box_nms = SymbolFunction("_npx_box_nms", _Symbol)
broadcast_like = SymbolFunction("_npx_broadcast_like", _Symbol)
cast = SymbolFunction("_npx_cast", _Symbol)
constraint_check = SymbolFunction("_npx_constraint_check", _Symbol)
convolution = SymbolFunction("_npx_convolution", _Symbol)
ctc_loss = SymbolFunction("_npx_ctc_loss", _Symbol)
deconvolution = SymbolFunction("_npx_deconvolution", _Symbol)
dropout = SymbolFunction("_npx_dropout", _Symbol)
embedding = SymbolFunction("_npx_embedding", _Symbol)
erf = SymbolFunction("_npx_erf", _Symbol)
erfinv = SymbolFunction("_npx_erfinv", _Symbol)
fully_connected = SymbolFunction("_npx_fully_connected", _Symbol)
gamma = SymbolFunction("_npx_gamma", _Symbol)
gammaln = SymbolFunction("_npx_gammaln", _Symbol)
gather_nd = SymbolFunction("_npx_gather_nd", _Symbol)
group_norm = SymbolFunction("_npx_group_norm", _Symbol)
instance_norm = SymbolFunction("_npx_instance_norm", _Symbol)
layer_norm = SymbolFunction("_npx_layer_norm", _Symbol)
leaky_relu = SymbolFunction("_npx_leaky_relu", _Symbol)
log_softmax = SymbolFunction("_npx_log_softmax", _Symbol)
multibox_detection = SymbolFunction("_npx_multibox_detection", _Symbol)
multibox_prior = SymbolFunction("_npx_multibox_prior", _Symbol)
multibox_target = SymbolFunction("_npx_multibox_target", _Symbol)
nonzero = SymbolFunction("_npx_nonzero", _Symbol)
one_hot = SymbolFunction("_npx_one_hot", _Symbol)
pick = SymbolFunction("_npx_pick", _Symbol)
pooling = SymbolFunction("_npx_pooling", _Symbol)
relu = SymbolFunction("_npx_relu", _Symbol)
reshape = SymbolFunction("_npx_reshape", _Symbol)
reshape_like = SymbolFunction("_npx_reshape_like", _Symbol)
rnn = SymbolFunction("_npx_rnn", _Symbol)
roi_pooling = SymbolFunction("_npx_roi_pooling", _Symbol)
sequence_mask = SymbolFunction("_npx_sequence_mask", _Symbol)
shape_array = SymbolFunction("_npx_shape_array", _Symbol)
sigmoid = SymbolFunction("_npx_sigmoid", _Symbol)
slice = SymbolFunction("_npx_slice", _Symbol)
smooth_l1 = SymbolFunction("_npx_smooth_l1", _Symbol)
softmax = SymbolFunction("_npx_softmax", _Symbol)
stop_gradient = SymbolFunction("_npx_stop_gradient", _Symbol)
topk = SymbolFunction("_npx_topk", _Symbol)

"""The functions that layers are made of."""

from ..loss import binary_cross_entropy, cross_entropy, ctc_loss, hinge_loss, l1_loss, square_loss
from ..math import normalize
from ..quantized import conv_bias_activation
from ..vision import (
    correlation,
    cvt_color,
    deformable_psroi_pooling,
    interpolate,
    nms,
    remap,
    roi_align,
    roi_pooling,
    warp_affine,
    warp_perspective,
)
from .activation import (
    dropout,
    gelu,
    hsigmoid,
    hswish,
    leaky_relu,
    logsigmoid,
    logsoftmax,
    logsumexp,
    prelu,
    relu,
    relu6,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from .attention import multi_head_attention
from .convolution import conv1d, conv2d, conv3d, conv_transpose2d, conv_transpose3d, linear
from .lookup import embedding, indexing_one_hot, one_hot
from .normalization import (
    batch_norm,
    general_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    sync_batch_norm,
)
from .pooling import (
    adaptive_avg_pool2d,
    adaptive_max_pool2d,
    avg_pool2d,
    max_pool2d,
    sliding_window,
    sliding_window_transpose,
)
from .rearrange import pad, pixel_shuffle
from .varying_conv import deformable_conv2d, local_conv2d, region_restricted_conv

__all__ = [
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_bias_activation",
    "conv_transpose2d",
    "conv_transpose3d",
    "correlation",
    "cross_entropy",
    "ctc_loss",
    "cvt_color",
    "deformable_conv2d",
    "deformable_psroi_pooling",
    "dropout",
    "embedding",
    "gelu",
    "general_norm",
    "group_norm",
    "hinge_loss",
    "hsigmoid",
    "hswish",
    "indexing_one_hot",
    "instance_norm",
    "interpolate",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_conv2d",
    "local_response_norm",
    "logsigmoid",
    "logsoftmax",
    "logsumexp",
    "max_pool2d",
    "multi_head_attention",
    "nms",
    "normalize",
    "one_hot",
    "pad",
    "pixel_shuffle",
    "prelu",
    "region_restricted_conv",
    "relu",
    "relu6",
    "remap",
    "roi_align",
    "roi_pooling",
    "sigmoid",
    "silu",
    "sliding_window",
    "sliding_window_transpose",
    "softmax",
    "softplus",
    "square_loss",
    "sync_batch_norm",
    "warp_affine",
    "warp_perspective",
]

# Pickles and traced modules name a function by its module, which for MegEngine is this one.
for _function in map(globals().__getitem__, __all__):
    if _function.__module__.startswith(f"{__name__}.") or _function is deformable_psroi_pooling:
        _function.__module__ = __name__

"""The built-in operators of layers and of training. Import them from `ops`."""

# ruff: noqa: N815

from collections.abc import Sequence
from typing import Any

from ...functional.debug_param import Strategy
from . import choices
from .opdef import NO_LIMIT, OpDef

# Convolution and pooling


class _GroupLocalParameters(OpDef):
    Mode = choices.FilterMode
    Sparse = choices.Grouping
    Format = choices.Layout
    ComputeMode = choices.Accumulation
    mode: Any = Mode.CROSS_CORRELATION
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    sparse: Any = Sparse.DENSE
    format: Any = Format.NCHW
    compute_mode: Any = ComputeMode.DEFAULT


class GroupLocal(_GroupLocalParameters):
    pass


class RegionRestrictedConvolution(_GroupLocalParameters):
    pass


class _ConvolutionParameters(OpDef):
    Mode = choices.FilterMode
    Sparse = choices.Grouping
    Format = choices.Layout
    ComputeMode = choices.Accumulation
    Strategy = Strategy
    mode: Any = Mode.CROSS_CORRELATION
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    sparse: Any = Sparse.DENSE
    format: Any = Format.NCHW
    compute_mode: Any = ComputeMode.DEFAULT
    strategy: Any = ("HEURISTIC",)
    workspace_limit: int = NO_LIMIT


class Convolution(_ConvolutionParameters):
    pass


class DeformableConv(_ConvolutionParameters):
    pass


class Convolution3D(OpDef):
    Mode = choices.FilterMode
    Sparse = choices.Grouping
    DataType = choices.VolumeDataType
    Format = choices.VolumeLayout
    Strategy = Strategy
    mode: Any = Mode.CROSS_CORRELATION
    pad_d: int = 0
    pad_h: int = 0
    pad_w: int = 0
    stride_d: int = 1
    stride_h: int = 1
    stride_w: int = 1
    dilate_d: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    sparse: Any = Sparse.DENSE
    data_type: Any = DataType.FLOAT
    format: Any = Format.NCDHW
    strategy: Any = ("HEURISTIC",)
    workspace_limit: int = NO_LIMIT


class ConvBias(OpDef):
    NonlineMode = choices.ConvActivation
    Mode = choices.FilterMode
    Sparse = choices.Grouping
    Format = choices.Layout
    ComputeMode = choices.Accumulation
    Strategy = Strategy
    nonlineMode: Any = NonlineMode.IDENTITY
    mode: Any = Mode.CROSS_CORRELATION
    sparse: Any = Sparse.DENSE
    format: Any = Format.NCHW
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    compute_mode: Any = ComputeMode.DEFAULT
    strategy: Any = ("HEURISTIC",)
    workspace_limit: int = NO_LIMIT
    dtype: Any = None


class BatchConvBias(OpDef):
    NonlineMode = choices.ConvActivation
    Mode = choices.FilterMode
    Sparse = choices.Grouping
    Format = choices.Layout
    ComputeMode = choices.Accumulation
    Strategy = Strategy
    nonlineMode: Any = NonlineMode.IDENTITY
    mode: Any = Mode.CROSS_CORRELATION
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    sparse: Any = Sparse.DENSE
    format: Any = Format.NCHW
    compute_mode: Any = ComputeMode.DEFAULT
    strategy: Any = ("HEURISTIC",)
    workspace_limit: int = NO_LIMIT
    dtype: Any = None


class Pooling(OpDef):
    Mode = choices.PoolingMode
    Format = choices.Layout
    Strategy = Strategy
    mode: Any = Mode.MAX
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 2
    stride_w: int = 2
    window_h: int = 2
    window_w: int = 2
    format: Any = Format.NCHW
    strategy: Any = ("HEURISTIC",)
    workspace_limit: int = NO_LIMIT


class AdaptivePooling(OpDef):
    Mode = choices.PoolingMode
    Format = choices.Layout
    mode: Any = Mode.MAX
    format: Any = Format.NCHW
    shape: Sequence[Any] = ()


class Images2Neibs(OpDef):
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    window_h: int = 3
    window_w: int = 3


class SlidingWindowTranspose(OpDef):
    out_h: int = 0
    out_w: int = 0
    pad_h: int = 0
    pad_w: int = 0
    stride_h: int = 1
    stride_w: int = 1
    dilate_h: int = 1
    dilate_w: int = 1
    window_h: int = 3
    window_w: int = 3


# Norms


class BatchNorm(OpDef):
    ParamDim = choices.StatisticsShape
    FwdMode = choices.Phase
    param_dim: Any = ParamDim.DIM_11HW
    fwd_mode: Any = FwdMode.TRAINING
    epsilon: float = 1e-4
    avg_factor: float = 1.0
    scale: float = 1.0
    bias: float = 0.0


class LayerNorm(OpDef):
    affine: bool = True
    eps: float = 1e-5
    normalized_dim: int = 1
    normalized_size: int = 1


class GeneralNorm(OpDef):
    affine: bool = True
    eps: float = 1e-5
    axis_start: int = 0
    axis_end: int = 0


class _GroupNormParameters(OpDef):
    Format = choices.Layout
    affine: bool = True
    eps: float = 1e-5
    group: int = 1
    format: Any = Format.NCHW


class GroupNorm(_GroupNormParameters):
    pass


class InstanceNorm(_GroupNormParameters):
    pass


class LRN(OpDef):
    n: int = 5
    k: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75


# Vision


class Resize(OpDef):
    InterpolationMode = choices.Interpolation
    Format = choices.Layout
    imode: Any = InterpolationMode.LINEAR
    format: Any = Format.NHWC


class Resize3D(OpDef):
    InterpolationMode = choices.Interpolation
    Format = choices.VolumeLayout
    imode: Any = InterpolationMode.LINEAR
    format: Any = Format.NDHWC
    align_corners: bool = False


class Remap(OpDef):
    InterpolationMode = choices.Interpolation
    BorderMode = choices.Border
    Format = choices.Layout
    imode: Any = InterpolationMode.LINEAR
    border_type: Any = BorderMode.REPLICATE
    format: Any = Format.NHWC
    scalar: float = 0.0


class WarpAffine(OpDef):
    InterpolationMode = choices.Interpolation
    BorderMode = choices.Border
    Format = choices.Layout
    imode: Any = InterpolationMode.LINEAR
    border_mode: Any = BorderMode.REPLICATE
    border_val: float = 0.0
    format: Any = Format.NHWC


class WarpPerspective(OpDef):
    InterpolationMode = choices.Interpolation
    BorderMode = choices.Border
    Format = choices.Layout
    imode: Any = InterpolationMode.LINEAR
    bmode: Any = BorderMode.REPLICATE
    format: Any = Format.NCHW
    border_val: float = 0.0


class CvtColor(OpDef):
    Mode = choices.ColorMode
    mode: Any = Mode.RGB2GRAY


class Correlation(OpDef):
    Format = choices.Layout
    format: Any = Format.NCHW
    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    pad_size: int = 0
    is_multiply: bool = True


class ROIAlign(OpDef):
    Mode = choices.RegionMode
    Format = choices.Layout
    mode: Any = Mode.MAX
    format: Any = Format.NCHW
    spatial_scale: float = 1.0
    offset: float = 0.0
    pooled_height: int = 1
    pooled_width: int = 1
    sample_height: int = 2
    sample_width: int = 2


class ROIPooling(OpDef):
    Mode = choices.RegionMode
    mode: Any = Mode.MAX
    scale: float = 1.0


class DeformablePSROIPooling(OpDef):
    no_trans: bool = True
    spatial_scale: float = 1.0
    trans_std: float = 1.0
    pooled_h: int = 1
    pooled_w: int = 1
    part_size: int = 1
    sample_per_part: int = 1


class NMSKeep(OpDef):
    iou_thresh: float = 0.0
    max_output: int = 0


# Sequences


class RNNCell(OpDef):
    NonlineMode = choices.CellActivation
    nonlineMode: Any = NonlineMode.IDENTITY


class LSTMCell(OpDef):
    pass


class RNN(OpDef):
    NonlineMode = choices.CellActivation
    FwdMode = choices.Phase
    num_layers: int = 1
    bidirectional: bool = False
    bias: bool = True
    hidden_size: int = 128
    dropout: float = 0.0
    nonlineMode: Any = NonlineMode.IDENTITY
    fwd_mode: Any = FwdMode.TRAINING


class LSTM(OpDef):
    FwdMode = choices.Phase
    num_layers: int = 1
    bidirectional: bool = False
    bias: bool = True
    hidden_size: int = 128
    proj_size: int = 0
    dropout: float = 0.0
    fwd_mode: Any = FwdMode.TRAINING


class MultiHeadAttn(OpDef):
    AttnMaskType = choices.MaskKind
    TensorCombinationType = choices.AttentionInputs
    num_heads: int = 1
    embeding_size: int = 0
    k_size: int = 0
    v_size: int = 0
    qproj_size: int = 0
    kproj_size: int = 0
    vproj_size: int = 0
    oproj_size: int = 0
    qbias: bool = False
    kbias: bool = False
    vbias: bool = False
    obias: bool = False
    sm_scaler: float = 1.0
    input_order: int = 0
    attn_mask_type: Any = AttnMaskType.NO_MASK
    tensor_combination_type: Any = TensorCombinationType.NONE
    add_zero_attn: bool = False
    need_weights: bool = False
    reslink: bool = False
    training: bool = True
    seed: int = 0
    attn_prob: float = 0.0
    out_prob: float = 0.0
    handle: int = 0


# Training and deployment


class LAMBUpdate(OpDef):
    beta_1: float = 1.0
    beta_2: float = 1.0
    step: float = 1.0
    lr: float = 1.0
    weight_decay: float = 1.0
    eps: float = 1.0
    bias_correction: bool = True
    always_adapt: bool = False


class _FakeQuantParameters(OpDef):
    qmin: int = -(2**31)
    qmax: int = 2**31 - 1


class FakeQuant(_FakeQuantParameters):
    pass


class LSQ(_FakeQuantParameters):
    pass


class TQT(_FakeQuantParameters):
    pass


class ExternOpr(OpDef):
    output_shapes: Sequence[Any] = ()
    name: str = ""
    data: str = ""
    data_len: int = 0
    output_dtypes: Sequence[Any] = ()

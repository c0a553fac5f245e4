"""Built-in operators through `apply`, subgraphs, and other private names."""

# The cases' expressions use these imports.
# ruff: noqa: F401, SIM905

import pickle

import numpy as np

import megengine as mge
import megengine.functional as F
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin as B
from megengine.core.tensor import utils
from megengine.functional.inplace import _inplace_add_
from megengine.utils import dlpack, tuple_function
from parity.declare import case, check, raises
from parity.inputs import array, booleans, integers, normal, uniform

DEVICE = mge.Tensor(0).device


def op(text, *inputs, pick=":", **options):
    """A case for one operator. `pick` leaves out results that serve only the original's backward pass."""
    check(f"lambda *xs: apply(B.{text}, *xs)[{pick}]", *inputs, **options)


def global_seed():
    mge.random.seed(5)
    return 5


def fixed(values):
    return array(values, grad=False)


for mode in (
    "abs acos asin asinh atanh ceil cos cosh erf erfc erfinv exp expm1 fast_tanh floor gelu hsigmoid h_swish "
    "log1p logsigmoid negate relu relu6 round sigmoid sign silu sin sinh softplus square tan tanh"
).split():
    op(f"Elemwise('{mode}')", uniform(9, low=-0.95, high=0.95))
for mode in "acosh", "log", "sqrt", "erfcinv":
    op(f"Elemwise('{mode}')", uniform(9, low=1.1, high=1.9), grad=mode != "erfcinv")
for mode in (
    "add atan2 fuse_add_h_swish fuse_add_relu fuse_add_sigmoid fuse_add_tanh log_sum_exp max min mul prelu "
    "sub switch_gt0 true_div"
).split():
    op(f"Elemwise('{mode}')", normal(2, 5, scale=2), uniform(5, low=0.5, high=2))
for mode in "abs asinh atanh fast_tanh gelu hsigmoid h_swish relu6 sigmoid silu softplus tanh".split():
    op(f"Elemwise('{mode}_grad')", normal(19, scale=3), normal(19), grad=False)
op("Elemwise('acosh_grad')", uniform(9, low=1.1, high=3), normal(9), grad=False)
op("Elemwise('pow')", uniform(5, low=0.5, high=2), normal(5))
for mode in "eq lt leq floor_div mod shl shr".split():
    op(f"Elemwise('{mode}')", integers(9, high=5), integers(9, low=1, high=5))
op("Elemwise('rmulh')", integers(9, low=-(2**30), high=2**30), integers(9, high=2**30))
for mode in "and", "or", "xor":
    op(f"Elemwise('{mode}')", booleans(9), booleans(9))
op("Elemwise('not')", booleans(9))
for mode in "cond_leq_mov", "cond_lt_mov", "fuse_mul_add3", "clip", "prelu_grad":
    op(f"Elemwise('{mode}')", normal(9), normal(9), uniform(9, low=3, high=4), grad=mode != "prelu_grad")
op("Elemwise(mode=B.Elemwise.Mode.FUSE_MUL_ADD4)", *[normal(9)] * 4)
op("Elemwise('add')", normal(3, dtype="float16"), 1)
op("Elemwise('exp')", integers(3))
op("ElemwiseMultiType('lt', dtype='bool')", normal(9), normal(9))
op("ElemwiseMultiType('isnan', dtype='bool')", array([1, np.nan]))
raises("B.Elemwise", "no such mode")
raises("lambda x: apply(B.Elemwise('add'), x)", normal(3))

X = normal(3, 4)
op("TypeCvt(dtype='float16')", X)
op("Identity()", X)
op("Copy(comp_node=DEVICE)", X)
op("MaskedFill(value=9)", X, booleans(3))
op("CheckNonFinite(scale=2)", X, normal(2), grad=False)
op("CheckNonFinite()", X, array([np.inf]), grad=False)
for mode in "sum", "sum_sqr", "product", "min", "max", "mean":
    op(f"Reduce(mode='{mode}', axis=1)", X)
op("Reduce('sum', -1, keepdim=False)", X)
op("Reduce('sum')", X)
for shape in [1, 4], [4], [3, 1], [1]:
    op("Reduce(mode='sum')", X, array(shape))
op("Argmax(axis=1)", X)
op("Argmin(0)", X)
op("Argsort(order='descending')", X)
op("TopK(mode='kth_only')", X, array(2), grad=False)
op("TopK(mode='value_idx_sorted')", X, array(-2))
for exclusive in False, True:
    for reverse in False, True:
        op(f"Cumsum(1, {exclusive}, {reverse})", X)
op("Softmax(axis=1)", X)
op("Dot()", normal(4), normal(4))
op("MatrixMul(transposeB=True, dimA=2, dimB=2)", X, normal(2, 4))
op("BatchedMatrixMul(True, False, dimA=3, dimB=3)", normal(2, 4, 3), normal(2, 4, 5))
op("MatrixInverse()", array([[2.0, 1], [1, 3]]))
op("SVD(compute_uv=False)", X, grad=False)

op("Fill(2.5, 'float32', DEVICE)", array([2, 3]))
op("FillLike(value=3, comp_node=DEVICE)", X, grad=False)
op("Eye(k=1, dtype='float32', comp_node=DEVICE)", array([2, 3]))
op("Linspace(comp_node=DEVICE)", fixed(0.0), fixed(1.0), array(4))
op("Linspace(False, DEVICE)", fixed(0.0), fixed(1.0), array(4))
op("MeshGrid('xy')", normal(2), normal(3), grad=False)
op("Diag(k=1)", X)
op("GetVarShape()", X)
op("GetVarShape(axis=-1)", X)
op("Reshape()", X, array([2, 6]))
op("Reshape(axis=0)", X, array([7, 2]))
op("Broadcast()", X, array([2, 3, 4]))
op("Broadcast(shape=[2, 3, 4])", X, grad=False)
op("AddAxis(axis=[2, 0])", X, grad=False)
op("RemoveAxis(axis=[0, 1])", normal(1, 2, 1, 3), grad=False)
op("Dimshuffle([1, -1, 0])", X)
op("Concat(axis=1, comp_node=DEVICE)", X, normal(3, 2))
op("Stack(axis=1, comp_node=DEVICE)", X, X)
op("Split(axis=1)", X, array(1), array(3))
op("Split(axis=0, nsections=2)", X)
op("Padding(front_offset_dim0=1, back_offset_dim1=2, padding_val=3)", X)
op("Padding(front_offset_dim1=2, padding_mode=B.Padding.PaddingMode.REFLECT)", X)

ROWS, COLUMN = "(0, True, True, True, False)", "(1, False, False, False, True)"
op(f"Subtensor(items=[{ROWS}, {COLUMN}])", X, array(0), array(3), array(2), array(1), grad=False)
op(f"SetSubtensor(items=[{COLUMN}])", X, normal(3), array(2))
op(f"IncrSubtensor(items=[{ROWS}])", X, normal(2, 4), array(0), array(3), array(2))
op(f"IndexingMultiAxisVec(items=[{COLUMN}])", X, array([3, 3, 0]))
op(f"IndexingSetMultiAxisVec(items=[{COLUMN}])", X, normal(3, 2), array([3, 0]))
op(f"IndexingIncrMultiAxisVec(items=[{COLUMN}])", X, normal(3, 3), array([3, 3, 0]))
op("IndexingOneHot(axis=1, ndim=2)", X, array([3, 0, 1]))
op("IndexingSetOneHot(axis=1, ndim=2)", X, array([3, 0, 1]), normal(3, 1), grad=False)
op("CondTake()", X, booleans(3, 4))

IMAGES, CHANNELS, PIXELS = normal(2, 4, 6, 5), uniform(1, 4, 1, 1, low=0.5), normal(2, 6, 5, 3)
op("Convolution(pad_h=1, stride_w=2)", IMAGES, normal(3, 4, 3, 2))
op("Convolution(sparse='group', dilate_h=2)", IMAGES, normal(2, 3, 2, 2, 3))
op("Convolution(format='NHWC')", PIXELS, normal(4, 2, 3, 3), grad=False)
op("Convolution3D(pad_d=1, stride_h=2)", normal(1, 2, 3, 4, 3), normal(3, 2, 2, 2, 2))
op("GroupLocal()", normal(1, 2, 3, 3), normal(1, 2, 2, 2, 2, 2, 3), grad=False)
op("DeformableConv()", normal(1, 2, 3, 3), normal(3, 2, 2, 2), normal(1, 8, 2, 2), uniform(1, 4, 2, 2))
op(
    "RegionRestrictedConvolution()",
    *(normal(1, 2, 3, 3), normal(3, 2, 2, 2), integers(1, 3, 3, high=2), integers(1, 2, 2, high=2)),
    grad=False,
)
for mode in "max", "average", "average_count_exclude_padding":
    op(f"Pooling('{mode}', 1, 0, 2, 1, 3, 2)", IMAGES)
op("Pooling(format='NHWC')", PIXELS, grad=False)
op("AdaptivePooling(mode='average')", IMAGES, array([3, 1]))
op("Images2Neibs(pad_h=1, stride_w=2, window_h=2)", IMAGES)
op("SlidingWindowTranspose(out_h=4, out_w=5)", normal(1, 2, 2, 3, 3, 3))
op("LRN(n=3, alpha=0.1)", IMAGES)
op("BatchNorm(param_dim='dim_1c11')", IMAGES, CHANNELS, CHANNELS, pick="-1")
op("BatchNorm(param_dim='dim_1c11', avg_factor=0.1)", IMAGES, *[CHANNELS] * 4, pick=":4", grad=False)
op("BatchNorm('dim_1c11', 'inference')", IMAGES, *[CHANNELS] * 4, pick="-1", grad=False)
op("LayerNorm(normalized_dim=2, normalized_size=30)", IMAGES, normal(6, 5), normal(6, 5), grad=False)
op("GeneralNorm(affine=False, axis_start=1, axis_end=3)", IMAGES, pick="0")
op("GroupNorm(group=2)", IMAGES, normal(4), normal(4), pick=":2", grad=False)
op("InstanceNorm(affine=False, group=4)", IMAGES, pick="0")
# The original's norm of the weights drops fractions.
WHOLE = integers(5, dtype="float32")
op("LAMBUpdate(0.9, 0.99, 3, 0.1, 0.01, 1e-8)", normal(5), uniform(5), WHOLE, normal(5), grad=False)

STATE, STEPS = normal(2, 3), normal(4, 2, 5)
op("RNNCell('tanh')", normal(2, 5), normal(3, 5), normal(1, 3), STATE, normal(3, 3), normal(1, 3), grad=False)
op(
    "LSTMCell()",
    normal(2, 5),
    normal(12, 5),
    normal(1, 12),
    STATE,
    normal(12, 3),
    normal(1, 12),
    STATE,
    pick=":2",
    grad=False,
)
op("RNN(hidden_size=3, nonlineMode='tanh')", STEPS, normal(1, 2, 3), normal(3, 10), pick=":2", grad=False)
op("LSTM(2, True, hidden_size=3)", STEPS, *[normal(4, 2, 3)] * 2, normal(12, 42), pick=":3", grad=False)
op(
    "MultiHeadAttn(2, 8, 8, 8, 8, 8, 8, 8, sm_scaler=0.5, seed=global_seed())",
    *[normal(2, 3, 8)] * 3,
    normal(256, scale=0.3),
    pick="0",
    grad=False,
)

ROIS = fixed([[0, 0.5, 1, 4, 4.5], [1, 1, 0, 3, 5]])
SHIFT = [[1, 0.25, 0.5], [0, 1, -0.5]]
op("Resize(format='NCHW')", IMAGES, array([9, 4]))
op("Resize(imode='nearest')", PIXELS, array([3, 10]), grad=False)
op("Resize3D(format='NCDHW', align_corners=True)", normal(1, 2, 2, 3, 3), array([3, 4, 2]), grad=False)
op("Remap(format='NCHW', border_type='constant', scalar=2)", IMAGES, uniform(2, 3, 3, 2, low=-1, high=6))
op("WarpAffine()", PIXELS, fixed([SHIFT] * 2), array([4, 4]), grad=False)
op("WarpPerspective()", IMAGES, fixed([[*SHIFT, [0, 0.01, 1]]] * 2), array([4, 4]))
op("CvtColor(mode='RGB2GRAY')", PIXELS, grad=False)
op("Correlation(pad_size=1)", IMAGES, IMAGES, grad=False)
op("ROIAlign(mode='average', offset=0.5, pooled_height=2)", IMAGES, ROIS, pick="0")
op("ROIPooling()", IMAGES, ROIS, array([2, 2]), pick="0")
op("DeformablePSROIPooling(pooled_h=2, pooled_w=2)", IMAGES, ROIS, normal(2, 2, 2, 2), pick="0", grad=False)
op("NMSKeep(0.5, 4)", fixed([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6], [7, 7, 8, 8]]]))

check("lambda: B.Convolution('cross_correlation', 1, 2, 3, 4, 5, 6, 'group').__getstate__()['dilate_h']")
check("lambda: pickle.loads(pickle.dumps(B.Reduce('max', 1))).__getstate__()")
check("lambda: (B.Reduce(axis=1) == B.Reduce('SUM', 1), B.Reduce(axis=1) == B.Reduce(axis=2))")
check("lambda: (B.Elemwise('add').mode == 'ADD', B.Elemwise('add').mode == B.Elemwise.Mode.MUL)")
check("lambda: (str(B.Elemwise('add')), str(B.Reduce()), B.Pooling.__module__)")


def describe_moments(inputs, f, c):
    x, count = inputs
    mean = f("/", f(B.Reduce(mode="sum", axis=0), x), count)
    centred = f("-", x, mean)
    spread = f("**", f("max", f(B.Reduce(mode="sum_sqr", axis=0), centred), c(0.1)), c(-0.5))
    rows = f("[?:]", f("fma3", centred, spread, f("-", mean)), c(1, dtype="int32"))
    return (rows, mean), (True, False)


def describe_scaled_product(inputs, f, c):
    x, y = inputs
    (grad,) = yield (f("*", x, y),)
    yield f("*", grad, c(7)), None


@case
def subgraph_with_a_gradient():
    graph = utils.subgraph("Moments", np.float32, DEVICE, 2, gopt_level=2)(describe_moments)
    x = normal(4, 3).tensor()
    with mge.autodiff.GradManager().attach(x) as manager:
        rows, mean = apply(graph(), x, mge.Tensor([4.0]))
        manager.backward((rows * rows * mean).sum())
    return rows, mean, x.grad


check(
    lambda *xs: utils.subgraph_fn("S", "float32", DEVICE, 2, custom_grad=True)(describe_scaled_product)(*xs),
    *[normal(3)] * 2,
    name="subgraph_fn with a custom gradient",
)
check("lambda x: utils.convert_inputs(x, 2, None)", normal(3, dtype="float16"), grad=False)
check("lambda x: utils.astensor1d([x, 3], dtype='int32')", array(2))
check("lambda x: (utils.isscalar(x), utils.isscalar(x[0]), utils.isscalar(1))", normal(1), grad=False)
check("lambda x: utils.make_shape_tuple((x, 3))", array(2))
check(
    "lambda x, y, a, b: (_inplace_add_(x, y, alpha=a, beta=b) is x, x)", X, X, normal(), normal(), grad=False
)
check("lambda x: dlpack.from_dlpack(dlpack.to_dlpack(x))", X, grad=False)
check("lambda: (tuple_function._pair(2), tuple_function._pair([0, 1]), tuple_function._triple(1))")
raises("tuple_function._pair_nonzero", 0)
raises("tuple_function._pair", (1, 2, 3))
check("lambda x: F.utils._assert_equal(x, x + 1e-5)", X, grad=False, may_raise=True)
raises("lambda x: F.utils._assert_equal(x, x + 1).numpy()", X)
raises("F.utils._simulate_error")
check("lambda: mge._full_sync()")

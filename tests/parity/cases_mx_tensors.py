"""MXNet's operators on plain tensors."""

import numpy as np

from parity.declare_mx import check, raises
from parity.inputs import array, integers, normal, uniform


def index(*shape, low=0, high):
    return integers(*shape, low=low, high=high, dtype="float32", grad=False)


X, WIDE = normal(2, 3, 4), normal(2, 3, 4, 5)
HALVES = array([-2.5, -1.5, -0.5, 0.0, 0.5, 1.5, 2.5, 0.7])
for name in [
    "abs",
    "sign",
    "negative",
    "square",
    "relu",
    "cbrt",
    "exp",
    "expm1",
    "sin",
    "cos",
    "arctan",
    "sinh",
    "cosh",
    "tanh",
    "arcsinh",
    "degrees",
    "radians",
    "sigmoid",
    "erf",
    "softsign",
    "identity",
    "BlockGrad",
    "make_loss",
    "zeros_like",
    "ones_like",
    "flatten",
    "hard_sigmoid",
    "contrib.div_sqrt_dim",
]:
    check(f"nd.{name}", normal(2, 5))
for name in ["sqrt", "rsqrt", "rcbrt", "reciprocal", "log", "log1p", "log2", "log10", "gamma", "gammaln"]:
    check(f"nd.{name}", uniform(9, low=0.2, high=5))
for name in ["arcsin", "arccos", "arctanh", "erfinv", "tan"]:
    check(f"nd.{name}", uniform(9, low=-0.95, high=0.95))
for name in [
    "ceil",
    "floor",
    "trunc",
    "fix",
    "round",
    "rint",
    "logical_not",
    "contrib.round_ste",
    "contrib.sign_ste",
    "relu",
    "abs",
]:
    check(f"nd.{name}", HALVES)
for name in ["abs", "negative", "square", "relu", "sqrt", "exp", "round", "sign"]:
    check(f"nd.{name}", integers(6))
check("nd.arccosh", uniform(9, low=1.2, high=5))
check("nd.gamma", array([-2.5, -0.3, 1.0, 20.0]), grad=False)
check("nd.gammaln", array([-2.5, -0.3, 1.0, 2.0, 1e4]))
check("nd.erfinv", array([-1.0, 0.0, 1.0, 0.999]), grad=False)
check("nd.exp", normal(5, dtype="float16"))
check("nd.log", uniform(5, dtype="float64"))
for name in ["isnan", "isinf", "isfinite"]:
    check(f"nd.contrib.{name}", array([1.0, np.nan, np.inf, -np.inf]), grad=False)

WHOLE = integers(2, 4, low=-2, high=3, dtype="float32")
for name in ["add", "sub", "mul", "div", "mod", "power", "maximum", "minimum", "hypot"]:
    check(f"nd.broadcast_{name}", uniform(2, 1, 3, low=0.5, high=3), uniform(4, 1, low=0.5, high=3))
    check(f"nd._internal._{name}", uniform(2, 3, low=0.5, high=3), uniform(2, 3, low=0.5, high=3))
for name in [
    "equal",
    "not_equal",
    "lesser",
    "lesser_equal",
    "greater",
    "greater_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
]:
    check(f"nd.broadcast_{name}", WHOLE, integers(4, low=-2, high=3, dtype="float32"))
    check(f"nd._internal._{name}", WHOLE, WHOLE, grad=False)
    check(f"nd._internal._{name}_scalar", WHOLE, scalar=1)
    check(f"nd.{name}", 1, WHOLE, grad=False)
for name in [
    "plus",
    "minus",
    "rminus",
    "mul",
    "div",
    "rdiv",
    "mod",
    "rmod",
    "power",
    "rpower",
    "maximum",
    "minimum",
    "hypot",
]:
    check(f"nd._internal._{name}_scalar", uniform(5, low=0.5, high=3), scalar=1.7)
for name in ["add", "subtract", "multiply", "divide", "modulo", "maximum", "minimum", "power"]:
    check(f"nd.{name}", integers(6, low=1), integers(6, low=1, high=4))
    check(f"nd.{name}", integers(6, low=1), 2.5)
    check(f"nd.{name}", 7, integers(6, low=1, high=4))
    check(f"nd.{name}", 7, 2)
check("nd.broadcast_div", integers(9, low=-9), array([-4] * 9))
check("nd.broadcast_mod", array([5.0, -5, 5, -5, 3]), array([3.0, 3, -3, -3, 0]), grad=False)
check("nd.broadcast_maximum", WHOLE, WHOLE)
check("nd.broadcast_minimum", WHOLE, WHOLE)
check("nd.maximum", WHOLE, 0)
check("nd._internal._mul_scalar", integers(4), scalar=0.5, is_int=False)
check("nd.add_n", X, X, X)
check("nd.clip", WHOLE, -1, 1)
check("nd.clip", integers(9, dtype="uint8"), a_min="2", a_max=np.float32(6))
check("nd.cast", normal(5, scale=9), "int32")
check("nd.Cast", X, dtype=np.float16)
check("nd.amp_cast", normal(3, dtype="float16"), dtype="float32", grad=False)
check("nd.amp_multicast", normal(3), normal(2), num_outputs=2, grad=False)
check("nd.smooth_l1", normal(12), scalar=1.5)
check("nd.contrib.gradientmultiplier", X, scalar=-0.3)
check("nd.contrib.quadratic", X, a=1, b=2, c=3)
check("nd._internal._identity_with_attr_like_rhs", X, X)
check("lambda x: nd._internal._copyto(x, out=nd.zeros(x.shape, dtype='int32'))", X, grad=False)
raises("nd.elemwise_add", normal(2, 3), normal(1, 3))
raises("nd.broadcast_add", normal(2, 3), normal(4))
raises("nd.broadcast_add", normal(3), integers(3))
raises("nd.sum", X, axes=1)
raises("nd.sum", X, axis=3)
raises("nd.Activation", X, act_type="gelu")
raises("nd.expand_dims", X)

for name in ["sum", "mean", "prod", "max", "min", "nansum", "nanprod"]:
    check(f"nd.{name}", X)
    check(f"nd.{name}", X, axis=(0, -1), keepdims=True)
    check(f"nd.{name}", X, 0, exclude=True)
check("nd.sum", X, axis=())
check("nd.sum", X, axis=(), exclude=True)
check("nd.sum", X, keepdims=True)
check("nd.mean", normal(4), axis=0, exclude=True)
check("nd.mean", integers(3, 4), axis="1")
check("nd.sum", integers(3, 4, dtype="uint8"), axis=np.int64(1))
check("nd.max", WHOLE, axis=1)
check("nd.nansum", array([1.0, np.nan, 3.0]))
check("nd.nanprod", array([2.0, np.nan, 3.0]))
check("lambda x: nd._internal._square_sum(x.tostype('row_sparse'), axis=1)", normal(3, 4), grad=False)
check("nd.norm", X)
check("nd.norm", X, ord=1, axis=1, keepdims=True)
check("nd.norm", X, axis=(1, 2))
check("nd.moments", X, axes=(0, 2))
for name in ["argmax", "argmin"]:
    check(f"nd.{name}", WHOLE, axis=1)
    check(f"nd.{name}", integers(3, 4), axis=0, keepdims=True)
    check(f"nd.{name}", normal(5), axis=0)
check("nd.argmax_channel", normal(3, 4), grad=False)
check("nd.cumsum", X, axis=1)
check("nd.cumsum", integers(2, 3), dtype="float64")
for options in {"axis": -1}, {"axis": 0, "is_ascend": False}, {"axis": None}:
    check("nd.sort", X, **options)
    check("nd.argsort", X, **options)
for kind in ["indices", "value", "both", "mask"]:
    check("nd.topk", X, axis=1, k=2, ret_typ=kind, grad=kind == "value")
check("nd.topk", normal(2, 20), k=3, is_ascend=True, dtype="int32")
check("nd.topk", normal(2, 20), k=3, axis=None, ret_typ="value")
check("nd.histogram", uniform(40), 5, (0, 1), grad=False)
check("nd.histogram", uniform(40), array([0, 0.1, 0.6, 1.0]), grad=False)
check("nd.contrib.allclose", array([1.0, np.nan]), array([1.000001, np.nan]), grad=False)

for shape in (4, 0, -1), (-2,), (0, -3), (-4, 1, 2, -2), (0, 0, -4, -1, 2), "(6,4)", -1:
    check("nd.reshape", X, shape=shape, may_raise=True)
check("nd.reshape", normal(10, 5, 4), shape=(-1, 0), reverse=True)
check("nd.Reshape", X, target_shape=(0, 4))
raises("nd.reshape", X, (-1, -1))
check("nd.reshape_like", X, normal(6, 4))
check("nd.reshape_like", X, normal(5, 2, 2), lhs_begin=-1, rhs_begin=1)
check("nd.transpose", X)
check("nd.transpose", X, (1, 2, 0))
check("nd.swapaxes", X, 0, 2)
check("nd.moveaxis", X, 0, -1)
check("nd.expand_dims", X, -1)
check("nd.squeeze", normal(1, 3, 1))
check("nd.squeeze", normal(1, 1))
check("nd.squeeze", normal(1, 3, 1), axis=-1)
check("nd.concat", X, normal(2, 1, 4))
check("nd.Concat", X, X, dim=-1)
check("nd._internal._rnn_param_concat", normal(3), normal(2), dim=0)
check("nd.concatenate", [X, X], 1, grad=False)
check("nd.stack", X, X, axis=-1)
check("nd.split", X, 3, squeeze_axis=True)
check("nd.split", X, num_outputs=2, axis=-1)
check("nd.split", X, num_outputs=1)
raises("nd.split", X, 2)
check("nd.split_v2", X, (1, 3), axis=2)
check("nd.split_v2", X, 2, squeeze_axis=True)
check("nd.slice", X, (0, None), (1, -1))
check("nd.slice", X, begin=(None, 2, 0), end=(None, None, 9), step=(None, -1, 2))
check("nd._internal._slice_assign", X, normal(1, 2, 4), begin=(0, 1), end=(1, 3), grad=False)
check("nd._internal._slice_assign_scalar", X, 3, begin=(0, 1), end=(1, 3), grad=False)
check("nd.slice_axis", X, -1, 1, None)
check("nd.slice_axis", X, axis=1, begin=-2, end=-1)
raises("nd.slice_axis", X, 1, 0, 9)
check("nd.slice_like", X, normal(1, 2, 3))
check("nd.slice_like", WIDE, normal(1, 2, 3), axes=(0, 2))
check("nd.Crop", WIDE, h_w=(2, 2), offset=(1, 2))
check("nd.Crop", WIDE, normal(1, 1, 2, 2), center_crop=True)
check("nd.flip", X, 1)
check("nd.reverse", X, axis=(0, 2))
check("nd.repeat", X, 2)
check("nd.repeat", X, 2, -2)
check("nd.tile", normal(2, 3), (2, 1, 2))
check("nd.broadcast_to", normal(2, 1), (0, 3))
check("nd.broadcast_axis", normal(1, 2, 1), axis=(0, 2), size=(2, 3))
check("nd.broadcast_like", normal(1, 3, 1), X)
check("nd.broadcast_like", normal(1, 2), X, lhs_axes=0, rhs_axes=-1)
for mode in ["constant", "edge", "reflect"]:
    check("nd.pad", WIDE, mode, (0, 0, 0, 0, 1, 2, 3, 0), 1.5)
check("nd.depth_to_space", normal(1, 8, 2, 3), 2)
check("nd.space_to_depth", normal(1, 2, 4, 6), 2)
check("nd.diag", normal(3), k=-1)
check("nd.diag", normal(3, 4), k=1)
check("nd.diag", WIDE, k=-1, axis1=2, axis2=1)
check("nd.shape_array", X)
check("nd.size_array", X)
check("nd.contrib.index_array", normal(2, 3), axes=(-1, 0))
check("nd.contrib.arange_like", X, start=1, step=0.5, repeat=2)
check("nd.contrib.arange_like", X, axis=-1)

check("nd.zeros", (2, 3), dtype="int8")
check("nd.ones", 3)
check("nd.full", (2,), 1.5)
check("nd._internal._full", shape=(2,), value=1.5)
check("nd.eye", 3, 4, 1)
check("nd.arange", 5)
check("nd.arange", 2, 6, 1.5, 2)
check("nd.arange", 9, 2, -2, dtype="int32")
check("nd.linspace", 1, 2, 4, endpoint=False)

for mode in ["clip", "wrap"]:
    check("nd.take", X, index(2, 3, low=-5, high=6), axis=1, mode=mode)
    check("nd.pick", X, index(2, 4, low=-5, high=6), axis=1, mode=mode)
check("nd.take", X, integers(5, high=2))
check("nd.pick", X, index(2, 3, 1, high=4), keepdims=True)
check("nd.pick", normal(4), index(1, high=4))
check("nd.batch_take", normal(3, 4), integers(3, high=4), grad=False)
check("nd.fill_element_0index", normal(3, 4), normal(3), index(3, high=4), grad=False)
check("nd.Embedding", index(2, 3, high=7), normal(5, 4), 5, 4)
check("nd.one_hot", index(2, 3, low=-1, high=5), 4, on_value=3, off_value=-1, dtype="int32")
check("nd.gather_nd", X, index(2, 5, high=2))
check("nd.gather_nd", X, index(2, 5, low=-2, high=2), grad=False)
check("nd.gather_nd", X, index(3, 2, 2, high=2))
check("nd.scatter_nd", normal(2, 4), array([[0, 1], [2, 0]]), (2, 3, 4))
check(
    "lambda x, y, i: nd._internal._scatter_set_nd(x, y, i, shape=(3, 2), out=x)",
    normal(3, 2),
    normal(1, 2),
    array([[1]]),
    grad=False,
)
check("nd.contrib.index_copy", normal(4, 3), array([2, 0]), normal(2, 3))
check("nd.where", index(2, 3, 4, high=2), X, X)
check("nd.where", array([0, 1]), X, X)
check("nd.contrib.boolean_mask", normal(4, 3), array([1.0, 0, 1, 1], grad=False))
check("nd.ravel_multi_index", index(2, 5, high=3), shape=(3, 4))
check("nd.unravel_index", integers(5, high=12), shape=(3, 4))
LENGTHS = array([1.0, 4, 3], grad=False)
for name in ["SequenceMask", "SequenceLast", "SequenceReverse"]:
    check(f"nd.{name}", normal(4, 3, 2), grad=name != "SequenceLast")
    check(f"nd.{name}", normal(4, 3, 2), LENGTHS, True)
check("nd.SequenceMask", normal(3, 4), LENGTHS, use_sequence_length=True, value=-9, axis=1)
check("nd.SequenceLast", normal(3, 4, 2), sequence_length=LENGTHS, use_sequence_length=True, axis=1)

check("nd.dot", normal(3), normal(3))
check("nd.dot", normal(2, 3), normal(3))
check("nd.dot", X, normal(4, 2, 2))
check("nd.dot", X, normal(3, 5, 2), True, True)
raises("nd.dot", normal(2, 3), normal(2, 3))
check("nd.batch_dot", X, X, transpose_b=True)
check("nd.batch_dot", WIDE, WIDE, transpose_a=True)
check("nd.khatri_rao", normal(2, 3), normal(4, 3), grad=False)
check("nd.contrib.interleaved_matmul_selfatt_qk", normal(3, 2, 12), heads=2)
check("nd.contrib.interleaved_matmul_selfatt_valatt", normal(3, 2, 12), normal(4, 3, 3), heads=2)
check("nd.contrib.interleaved_matmul_encdec_qk", normal(3, 2, 4), normal(5, 2, 8), heads=2)
check("nd.contrib.interleaved_matmul_encdec_valatt", normal(5, 2, 8), normal(4, 3, 5), heads=2)

SQUARE = normal(2, 3, 3)
_ROOT = np.tril(np.random.RandomState(0).uniform(0.5, 1, (2, 3, 3))) + np.eye(3)
LOWER, UPPER, DEFINITE = array(_ROOT), array(_ROOT.swapaxes(1, 2)), array(_ROOT @ _ROOT.swapaxes(1, 2))
check("nd.linalg.gemm", X, X, SQUARE, transpose_b=True, alpha=2, beta=-1)
check("nd.linalg.gemm2", X, X, transpose_a=True, alpha=0.5)
check("nd.linalg_gemm2", normal(2, 3, 4), normal(4, 3, 2), axis=0)
check("nd.linalg.syrk", X, transpose=True, alpha=2)
for name in ["trmm", "trsm"]:
    check(f"nd.linalg.{name}", LOWER, X, alpha=2)
    check(f"nd.linalg.{name}", LOWER, normal(2, 4, 3), transpose=True, rightside=True)
    check(f"nd.linalg.{name}", UPPER, X, transpose=True, lower=False)
for name in ["potrf", "inverse", "det", "sumlogdiag", "syevd", "extractdiag"]:
    check(f"nd.linalg.{name}", DEFINITE, tol=(1e-4, "the original factorises in float32"))
check("nd.linalg.potri", LOWER)
check("lambda a: nd.linalg.slogdet(a)[1]", DEFINITE)
check("nd.linalg.slogdet", normal(3, 3), grad=False)
check("nd.linalg.gelqf", X, tol=(1e-4, "the original factorises in float32"))
check("nd.linalg.makediag", normal(2, 3), offset=1)
for options in {}, {"offset": 1}, {"lower": False}, {"offset": -1}:
    check("nd.linalg.extracttrian", normal(2, 4, 4), **options)
    check("nd.linalg.maketrian", normal(2, 6), **options)
raises("nd.linalg.potrf", array([[1.0, 2], [2, 1]]))

POSITIVE, CHANCE = uniform(2, low=0.5, high=2), uniform(2, low=0.2, high=0.8)
for name, parameters in {
    "uniform": (uniform(2, low=-1, high=0), uniform(2, low=5, high=6)),
    "normal": (normal(2), POSITIVE),
    "gamma": (POSITIVE, POSITIVE),
    "exponential": (POSITIVE,),
    "poisson": (POSITIVE,),
    "negative_binomial": (POSITIVE, CHANCE),
    "generalized_negative_binomial": (POSITIVE, CHANCE),
}.items():
    check(f"nd.random_pdf_{name}", index(2, 3, low=1, high=5), *parameters)
    check(f"nd.random_pdf_{name}", index(2, 3, low=1, high=5), *parameters, is_log=True, grad=False)
    # The streams differ, so compare shapes, dtypes and the first two moments.
    moments = "lambda x: (x.shape, x.dtype, x.mean(axis=-1), ((x * x).mean(axis=-1) + 1).log())"
    loose = 0.15, "both sides are samples"
    check(f"lambda *p: ({moments})(nd.sample_{name}(*p, shape=20000))", *parameters, grad=False, tol=loose)
    check(f"lambda: ({moments})(nd.random_{name}(shape=20000, dtype='float64'))", tol=loose)
    check(f"lambda: ({moments})(nd.random.{name}_like(nd.zeros(20000)))", tol=loose)
check(f"lambda: ({moments})(nd.random.exponential(2, 20000))", tol=loose)
check(f"lambda: ({moments})(nd.random.randint(-2, 5, 20000).astype('float32'))", tol=loose)
check(
    f"lambda p: ({moments})(nd.sample_multinomial(p, 20000, dtype='float32'))",
    array([[0.1, 0, 0.9], [0.5, 0.3, 0.2]]),
    grad=False,
    tol=loose,
)
check("nd.random.multinomial", array([[0.0, 1, 0], [0, 0, 1]]), grad=False)
check("lambda p: nd.random.multinomial(p, (2, 2), get_prob=True)[1]", array([0.0, 1, 0]))
check("lambda: [x.shape for x in (nd.random.uniform(), nd.random.randn(2, 3), nd.random.randint(0, 2))]")
check("lambda x: nd.shuffle(x).sort(axis=0)", normal(5, 2), grad=False)
check("lambda: [(x.shape, x.dtype) for x in nd._internal._sample_unique_zipfian(50, (2, 9))]")
check("lambda x: nd.contrib.rand_zipfian(x, 4, 50)[1]", index(3, high=50))
check("nd.random_pdf_dirichlet", array([[[0.2, 0.8], [0.5, 0.5]]]), uniform(1, 2, low=1, high=3))

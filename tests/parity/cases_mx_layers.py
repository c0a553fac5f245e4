"""MXNet's layers, losses and optimizer steps."""

from mxnet import nd
from parity.declare_mx import check, raises
from parity.inputs import array, integers, normal, uniform


def labels(*shape, low=0, high):
    return integers(*shape, low=low, high=high, dtype="float32", grad=False)


X, IMAGES = normal(2, 3, 4), normal(2, 4, 5, 6)
check("nd.FullyConnected", X, normal(5, 12), normal(5), num_hidden=5)
check("nd.FullyConnected", X, normal(5, 4), None, 5, True, False)
raises("nd.FullyConnected", X, normal(5, 4), normal(5), num_hidden=5)
for kind in ["relu", "sigmoid", "softrelu", "softsign", "tanh"]:
    check("nd.Activation", X, kind)
for kind in ["elu", "gelu", "leaky", "selu"]:
    check("nd.LeakyReLU", X, act_type=kind, slope=0.3, grad=kind != "selu")
check("nd.LeakyReLU", X, normal(3), act_type="prelu")
check("nd.LeakyReLU", X, gamma=normal(1), act_type="prelu")
check(
    "lambda x: nd.concat(*nd.LeakyReLU(x, act_type='rrelu', lower_bound=0.2, upper_bound=0.2)[:1], "
    "dim=0).reshape(-1)",
    normal(1, 6),
    grad=False,
)
for name in ["softmax", "log_softmax", "softmin"]:
    check(f"nd.{name}", X)
    check(f"nd.{name}", X, axis=1, temperature=2.0)
check("nd.softmax", X, integers(2, 3, low=1, high=5), use_length=True)
check("nd.softmax", normal(2, 3, dtype="float16"), dtype="float32", tol=(1e-3, "the original rounds to half"))
check("nd.SoftmaxActivation", normal(2, 3))
check("nd.SoftmaxActivation", X, mode="channel")
check("nd.Dropout", X, train=False)
check("lambda: nd.Dropout(nd.ones((4000, 3)), 0.25, 'always', axes=(1,)).mean(axis=0)", tol=(0.08, "samples"))

for name in ["Convolution", "Convolution_v1"]:
    check(f"nd.{name}", IMAGES, normal(6, 2, 3, 2), normal(6), (3, 2), (2, 1), (1, 2), (1, 0), 6, 2)
check("nd.Convolution", X, normal(2, 3, 2), kernel=2, num_filter=2, no_bias=True, layout="NCW")
check(
    "nd.Convolution",
    normal(1, 2, 3, 3, 3),
    normal(2, 2, 2, 2, 2),
    normal(2),
    kernel="(2,2,2)",
    num_filter="2",
)
raises("nd.Convolution", IMAGES, normal(6, 3, 3, 3), kernel=(3, 3), num_filter=6, no_bias=True)
check(
    "nd.Deconvolution",
    IMAGES,
    normal(4, 3, 3, 3),
    kernel=(3, 3),
    stride=(2, 2),
    pad=(1, 0),
    adj=(1, 0),
    num_filter=6,
    num_group=2,
)
check(
    "nd.Deconvolution",
    IMAGES,
    normal(4, 2, 3, 3),
    normal(2),
    (3, 3),
    (2, 2),
    pad=(1, 1),
    num_filter=2,
    no_bias=False,
)
check("nd.Deconvolution", X, normal(3, 2, 3), kernel=3, dilate=2, num_filter=2)
for kind in ["max", "avg", "sum"]:
    check("nd.Pooling", IMAGES, (2, 3), kind, stride=(2, 2), pad=(0, 1))
    check("nd.Pooling", IMAGES, (3, 3), kind, stride=(2, 2), pad=(1, 1), pooling_convention="full")
    check("nd.Pooling", IMAGES, pool_type=kind, global_pool=True)
check(
    "nd.Pooling",
    IMAGES,
    (3, 3),
    "avg",
    stride=(2, 2),
    pad=(1, 1),
    count_include_pad=False,
    pooling_convention="full",
)
check("nd.Pooling", IMAGES, (2, 2), "avg", stride=(2, 2), pooling_convention="full")
check("nd.Pooling", IMAGES, (2, 2), "lp", p_value=2)
check("nd.Pooling", IMAGES, (2, 2), layout="NHWC")

check("nd.Pooling", normal(1, 2, 3, 4, 4), kernel=(2, 2, 2), pool_type="avg")
check(
    "nd.Pooling",
    integers(1, 2, 5, 5, high=2, dtype="float32"),
    (3, 3),
    stride=(2, 2),
    pad=(1, 1),
    name="ties",
)
check("nd.Pooling", integers(1, 2, 3, 3, high=2, dtype="float32"), global_pool=True, name="global ties")
check("nd.Pooling", integers(1, 2, 6, 6, high=2, dtype="float32"), (4, 4), pad=(1, 1), name="wide ties")
check("nd.Pooling_v1", IMAGES, (2, 2), "avg")
check("nd.im2col", normal(1, 2, 4, 4), (2, 3), stride=(2, 1), pad=(0, 1))
check("nd.col2im", normal(1, 12, 8), (4, 4), (2, 3), stride=(2, 1), pad=(0, 1))

GAIN, RUNNING = (normal(4), normal(4)), (normal(4, grad=False), uniform(4, low=0.5, grad=False))
for options in (
    {},
    {"fix_gamma": False, "momentum": 0.7},
    {"use_global_stats": True, "fix_gamma": False},
    {"train": False},
):
    check("nd.BatchNorm", IMAGES, *GAIN, *RUNNING, state="fix_gamma" in options, **options)
check("nd.BatchNorm", X, *GAIN, *RUNNING, axis=-1, fix_gamma=False, state=True)
check("nd.BatchNorm", IMAGES, *GAIN, *RUNNING, output_mean_var=True, grad=False)
check("nd.contrib.BatchNormWithReLU", IMAGES, *GAIN, *RUNNING, fix_gamma=False, grad=False)
check("nd.contrib.SyncBatchNorm", IMAGES, *GAIN, *RUNNING, fix_gamma=False, key="a", state=True)
check("nd.LayerNorm", X, *GAIN)
check("nd.LayerNorm", IMAGES, *GAIN, axis=1, output_mean_var=True, grad=False)
check("nd.InstanceNorm", IMAGES, *GAIN)
check("nd.GroupNorm", IMAGES, normal(2), normal(2), num_groups=2)
check("nd.GroupNorm", IMAGES, normal(2), normal(2), num_groups=2, output_mean_var=True, grad=False)
for mode in ["channel", "instance", "spatial"]:
    check("nd.L2Normalization", X, mode=mode)
check("nd.LRN", IMAGES, alpha=0.1, nsize=3)

for normalization in ["null", "batch", "valid"]:
    ignoring = {"normalization": normalization, "use_ignore": True, "ignore_label": 1, "grad_scale": 2}
    check("nd.SoftmaxOutput", normal(6, 3), labels(6, high=3), normalization=normalization)
    check("nd.SoftmaxOutput", normal(6, 3), labels(6, high=3), **ignoring)
    check("nd.SoftmaxOutput", X, labels(2, 4, high=3), multi_output=True, normalization=normalization)
    check("nd.SoftmaxOutput", IMAGES, labels(2, 5, 6, high=4), multi_output=True, **ignoring)
    check("nd.MakeLoss", X, grad_scale=2, valid_thresh=0.1, normalization=normalization)
check("nd.SoftmaxOutput", X, labels(2, 3, high=4), preserve_shape=True, normalization="batch")
check("nd.SoftmaxOutput", X, labels(2, 3, high=4), grad=False)
check("nd.SoftmaxOutput", normal(2, 3), uniform(2, 3), normalization="batch")
check("nd.SoftmaxOutput", normal(4, 3), labels(4, high=3), smooth_alpha=0.1)

for name in ["Linear", "Logistic", "MAE"]:
    check(f"nd.{name}RegressionOutput", normal(3, 2), normal(3, 2), grad_scale=3)
check("nd.LinearRegressionOutput", normal(3, 1), normal(3))
check("nd.SVMOutput", normal(4, 3), labels(4, high=3), margin=0.5, regularization_coefficient=2)
check("nd.SVMOutput", normal(4, 3), labels(4, high=3), use_linear=True)
check("nd.softmax_cross_entropy", normal(4, 3), labels(4, high=3))
check("nd.MakeLoss", normal(4), normalization="batch")
SCORES, STEPS = normal(6, 2, 5), array([6.0, 4], grad=False)
check("nd.CTCLoss", SCORES, array([[1.0, 2, 2], [3, 0, 0]], grad=False))
check(
    "nd.contrib.ctc_loss",
    SCORES,
    array([[0.0, 2, 2], [3, -1, -1]], grad=False),
    STEPS,
    use_data_lengths=True,
    blank_label="last",
)
check(
    "nd.ctc_loss",
    SCORES,
    labels(2, 3, low=1, high=5),
    label_lengths=array([1.0, 2], grad=False),
    use_label_lengths=True,
)
check("nd.CTCLoss", normal(3, 1, 4), array([[1.0, 1, 1]]), grad=False, name="labels too long")
for mode, gates in ("rnn_relu", 1), ("rnn_tanh", 1), ("gru", 3), ("lstm", 4):
    states = [normal(4, 2, 3)] * (1 + (mode == "lstm"))
    size = 2 * gates * 3 * (4 + 3 + 2 + 6 + 3 + 2)
    options = {"state_size": 3, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    check("nd.RNN", normal(3, 2, 4), normal(size, scale=0.4), *states, mode=mode, **options)
check(
    "nd.RNN",
    normal(3, 2, 4),
    normal(102, scale=0.4),
    normal(1, 2, 2),
    normal(1, 2, 3),
    mode="lstm",
    state_size=3,
    num_layers=1,
    projection_size=2,
    grad=False,
)
check(
    "nd.contrib.hawkesll", uniform(2, 3, low=0.5), uniform(3), uniform(3, low=0.5), uniform(2, 3),
    uniform(2, 4), integers(2, 4, high=3), array([4.0, 2]), array([6.0, 5]), grad=False,
)  # fmt: skip


def step(name, states, **options):
    """The weight, the gradient and positive states, updated where they lie."""
    call = f"lambda w, *rest, **options: nd.{name}(w, *rest, out=w, **options)"
    dtype = "float16" if "mp_" in name else "float32"
    operands = (
        normal(3, 2, dtype=dtype),
        normal(3, 2, dtype="float32" if "phase2" in name else dtype),
        *states,
    )
    # The original's AdamW also overwrites the gradient.
    check(call, *operands, grad=False, state=name != "contrib.adamw_update", **options)


HALF = normal(3, 2, dtype="float16")
STATE, SCALING = uniform(3, 2, low=1, high=2), {"wd": 0.1, "rescale_grad": 0.7, "clip_gradient": 0.5}
step("sgd_update", [], lr=0.1)
step("sgd_update", [], lr=0.1, **SCALING)
step("signsgd_update", [], lr=0.1, **SCALING)
for name in ["sgd_mom_update", "nag_mom_update"]:
    step(name, [STATE], lr=0.1, momentum=0.8, **SCALING)
    step(f"mp_{name}", [STATE, STATE], lr=0.1, momentum=0.8, **SCALING)
step("mp_sgd_update", [STATE], lr=0.1, **SCALING)
step("signum_update", [normal(3, 2)], lr=0.1, momentum=0.8, wd_lh=0.2, **SCALING)
step("adam_update", [STATE] * 2, lr=0.1, **SCALING)
step("rmsprop_update", [STATE], lr=0.1, clip_weights=0.8, **SCALING)
step("rmspropalex_update", [STATE, uniform(3, 2), STATE], lr=0.1, **SCALING)
step("ftrl_update", [STATE] * 2, lr=0.1, lamda1=1.2, **SCALING)
step("ftml_update", [STATE] * 3, lr=0.1, t=3, wd=0.1, rescale_grad=0.7, clip_grad=0.5)
step("contrib.adamw_update", [STATE] * 2, lr=0.1, eta=0.5, **SCALING)
step("contrib.adamw_update", [STATE] * 2, lr=0.1, eta=0.5, rescale_grad=float("nan"))
step("contrib.mp_adamw_update", [STATE] * 3, lr=0.1, eta=0.5, **SCALING)
check("nd.sgd_mom_update", normal(3), normal(3), normal(3), 0.1, 0.9, grad=False, state=True)
check("nd.lamb_update_phase1", *[STATE] * 4, t=2, grad=False, state=True, **SCALING)
check(
    "nd.mp_lamb_update_phase1",
    HALF,
    HALF,
    *[STATE] * 3,
    t=2,
    bias_correction=False,
    grad=False,
    state=True,
    **SCALING,
)
step("lamb_update_phase2", [uniform(1), uniform(1)], lr=0.1, lower_bound=0.6)
step("mp_lamb_update_phase2", [uniform(1), uniform(1), STATE], lr=0.1, upper_bound=0.2)
for mixed in "", "mp_":
    for name, width in ("sgd", 2), ("sgd_mom", 3):
        width += bool(mixed)
        arrays = ([HALF if mixed else STATE] * 2 + [STATE] * (width - 2)) * 2
        call = f"(*x, out=[x[0], x[{width}]], num_weights=2, **options)"
        rates = {"lrs": (0.1, 0.2), "wds": (0.3, 0.0), "clip_gradient": 1.5}
        check(
            f"lambda *x, **options: nd.multi_{mixed}{name}_update{call}",
            *arrays,
            grad=False,
            state=True,
            **rates,
        )
        check(
            f"lambda *x, **options: nd.preloaded_multi_{mixed}{name}_update{call}",
            *arrays,
            uniform(2),
            uniform(2),
            grad=False,
            state=True,
        )
    groups = [[array([1.0, -2], "float16" if mixed else "float32")] * 2] * 2 + [[uniform(2)] * 2] * 2
    groups += [[array([1.0, -2])] * 2] * bool(mixed)
    rates = {"lrs": [0.1, 0.2], "wds": [0.3, 0.0], "grad": False, "state": True}
    call = "(*x, out=x[0], **options)"
    check(
        f"lambda *x, **options: nd.contrib.multi_{mixed}adamw_update{call}",
        *groups,
        rescale_grad=0.5,
        etas=[1, 2],
        **rates,
    )
    check(
        f"lambda *x, **options: nd.contrib.multi_{mixed}lamb_update{call}",
        *groups,
        step_count=[2, 5],
        **rates,
    )
check("nd.multi_sum_sq", X, normal(3), num_arrays=2, grad=False)
check("nd.multi_lars", *[uniform(3)] * 4, eta=0.1, eps=0.01, rescale_grad=0.5, grad=False)
check("nd.all_finite", array([1.0, float("inf")]), grad=False)
check("nd.multi_all_finite", X, X, num_arrays=2, grad=False)
check("lambda *x: nd.reset_arrays(*x, num_arrays=2) and None or None", X, X, grad=False, state=True)


def sparse_step(name, stypes, weight, grad, *states, **options):
    grad[1] = 0
    weight, *states = [x.tostype(stype) for x, stype in zip((weight, *states), stypes.split())]  # noqa: B905
    for _ in range(2):
        eval(name, {"nd": nd})(weight, grad.tostype("row_sparse"), *states, out=weight, lr=0.1, **options)
    return weight, states


for stype in "default", "row_sparse":
    for name, count, options in (
        ("sgd_update", 0, SCALING),
        ("sgd_mom_update", 1, {"momentum": 0.9, **SCALING}),
        ("adam_update", 2, SCALING),
    ):
        check(
            sparse_step,
            f"nd.{name}",
            f"{stype} " * (count + 1),
            *[STATE] * (count + 2),
            grad=False,
            **options,
        )
    check(
        sparse_step, "nd.sparse.adagrad_update", f"{stype} " * 2, *[STATE] * 3, grad=False, rescale_grad=0.5
    )
    check(
        sparse_step,
        "nd.contrib.group_adagrad_update",
        f"{stype} " * 2,
        STATE,
        STATE,
        uniform(3, 1),
        grad=False,
    )
check(sparse_step, "nd.ftrl_update", "row_sparse " * 3, *[STATE] * 4, grad=False, **SCALING)
check(
    sparse_step, "nd.adam_update", "row_sparse " * 3, *[STATE] * 4, grad=False, lazy_update=False, **SCALING
)

"""Functions to dump, written so that the original MegEngine can import them too.

Each case has a function, and per input a shape. A letter in a shape is a length that takes two values:
`EXAMPLE` when the function is dumped, and `OTHER` to see the file run at other sizes.
"""

import zlib

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M

EXAMPLE = {"n": 2, "h": 8, "w": 6, "t": 5}
OTHER = {"n": 3, "h": 11, "w": 13, "t": 4}
CASES = {}


def numbers(shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def weight(*shape):
    return mge.Parameter(numbers(shape, sum(shape)))


def inputs(name, lengths):
    shapes = [tuple(lengths.get(n, n) for n in shape) for shape in CASES[name][1]]
    return [numbers(shape, zlib.crc32(name.encode()) % 1000 + i) for i, shape in enumerate(shapes)]


def call(name, *tensors):
    result = CASES[name][0](*tensors)
    return list(result) if isinstance(result, (list, tuple)) else [result]  # noqa: UP038, RUF100


def case(name, function, *shapes):
    CASES[name] = function, shapes


def layer(module):
    state = {name: numbers(old.shape, len(name)) for name, old in module.state_dict().items()}
    module.load_state_dict({name: new + 1.5 * ("var" in name) for name, new in state.items()})
    module.eval()
    return module


def labels(x, count):
    return F.floor((x + 1) * (count / 2)).astype("int32")


IMAGE, ROWS, TOKENS, VOLUME = ("n", 4, "h", "w"), ("n", 6), ("n", "t", 6), ("n", 2, 4, "h", "w")

UNARY = "abs acos asin atan ceil cos cosh exp expm1 floor round sin sinh tan tanh square sign neg"
case("unary", lambda x: [getattr(F, f)(x * 0.9) for f in [*UNARY.split(), "asinh", "atanh"]], ROWS)
case("positive", lambda x: [getattr(F, f)(x + 2.5) for f in ("log", "log1p", "sqrt", "acosh")], ROWS)
ACTIVATIONS = "relu relu6 sigmoid silu gelu hswish hsigmoid softplus logsigmoid leaky_relu"
case("activations", lambda x: [getattr(F.nn, f)(x * 8) for f in ACTIVATIONS.split()], ROWS)
case("prelu", lambda x: F.nn.prelu(x, weight(1, 4, 1, 1)), IMAGE)
BINARY = "add sub mul div maximum minimum atan2 logaddexp"
case("binary", lambda x, y: [getattr(F, f)(x, y) for f in BINARY.split()], ROWS, ("n", 1))
case("powers", lambda x: [x**2, x**3, (x + 2) ** 0.5, (x + 2) ** -1.5, (x + 2) ** x, 2**x], ROWS)
case("division", lambda x, y: [(x + 1) * 7 // (y + 2), (x + 1) * 7 % (y + 2)], ROWS, ROWS)
case(
    "integers",
    lambda x: [f(labels(x, 40)) for f in (lambda k: k // 3, lambda k: k % 7, lambda k: k << 2)],
    ROWS,
)
case("negative_integers", lambda x: [(labels(x, 40) - 20) // 3, labels(x, 40) >> 1, labels(x, 9) / 2], ROWS)
case(
    "comparisons",
    lambda x, y: [f.astype("float32") for f in (x < y, x <= y, x > 0, x == y, x != y)],
    ROWS,
    ROWS,
)
case(
    "logic",
    lambda x: [f.astype("int32") for f in ((x > 0) & (x < 0.5), ~(x > 0) | (x > 0.5), (x > 0) ^ (x > 0.5))],
    ROWS,
)
case("special", lambda x: [F.isnan(F.log(x)).astype("int32"), F.isinf(1 / F.relu(x)).astype("int32")], ROWS)
case("clip", lambda x: [F.clip(x, -0.2, 0.4), F.clip(x, lower=0.1)], ROWS)
case("where", lambda x, y: [F.where(x > 0, x, y), F.where(x > 0, F.log(x), y)], ROWS, ROWS)
case(
    "casts",
    lambda x: [
        (x * 100).astype("int8"),
        (x * 99 + 99).astype("uint8"),
        x.astype("float16").astype("float32"),
    ],
    ROWS,
)
case(
    "reductions",
    lambda x: [getattr(F, f)(x, 1) for f in ("sum", "mean", "max", "min", "prod", "var", "std")],
    TOKENS,
)
case("total", lambda x: [x.sum(), x.mean(), x.max(), x.mean((1, 2), keepdims=True), x - x.mean()], TOKENS)
case("norms", lambda x: [F.norm(x, 2, 1), F.normalize(x, 2, 1), F.logsumexp(x, 1), F.cumsum(x, 1)], ROWS)
case("positions", lambda x: [F.argmax(x, 1), F.argmin(x, 2), F.argmax(x)], TOKENS)
case("sort", lambda x: [*F.sort(x), F.argsort(x, descending=True)], ROWS)
case("topk", lambda x: [*F.topk(x, 3), *F.topk(x, 2, descending=False)], ROWS)
case("kth", lambda x: F.topk(x, 3, kth_only=True)[0], ROWS)
case("softmax", lambda x: [F.softmax(x, 1), F.softmax(x, -1), F.logsoftmax(x, 2)], TOKENS)
case("linear", layer(M.Linear(6, 3)), TOKENS)
case(
    "products",
    lambda x, y: [F.matmul(x, y, transpose_b=True), F.matmul(x, y, transpose_a=True)],
    TOKENS,
    TOKENS,
)
case("vectors", lambda x: [F.matmul(x, weight(6)), F.dot(x[0], x[1]), F.matmul(x[0], weight(6, 2))], ROWS)
case(
    "broadcast_product",
    lambda x: [F.matmul(x, weight(6, 2)), F.matmul(weight(3, 4), x.transpose(0, 2, 1, 3))],
    ("n", 4, "t", 6),
)
case("inverse", lambda x: F.matinv(x + 4 * F.eye(3)), ("n", 3, 3))
case("singular_values", lambda x: F.svd(x)[1], ("n", 3, 3))
case("reshape", lambda x: [x.reshape(x.shape[0], -1), x.reshape(-1, 2, x.shape[3]), F.flatten(x, 2)], IMAGE)
case("axes", lambda x: [F.expand_dims(x, (1, 3)), F.squeeze(x[:, :1], 1), x.transpose(2, 0, 1)], TOKENS)
case("join", lambda x: [F.concat([x, x * 2], 1), F.stack([x, x + 1], 1)], TOKENS)
case("split", lambda x: [*F.split(x, 2, 2), *F.split(x, [1, 3], 1)], TOKENS)
case("repeat", lambda x: [F.repeat(x, 2, 1), F.tile(x, (2, 3)), F.roll(x, 2, 1)], ROWS)
case("broadcast", lambda x: F.concat([F.broadcast_to(weight(1, 1, 6), (x.shape[0], 1, 6)), x], 1), TOKENS)
case("filled", lambda x: [F.zeros_like(x), F.ones(x.shape) + x, F.full((x.shape[0], 2), 3.0)], ROWS)
case("ranges", lambda x: [x + F.arange(x.shape[1]).reshape(1, -1, 1), F.linspace(0, 1, 6) * x], TOKENS)
case("shape_as_number", lambda x: [x / x.shape[1], x * (x.shape[0] * x.shape[1])], TOKENS)
case("diagonal", lambda x: [F.diag(x[0], 1), F.diag(x, -1)], ROWS)
case("slices", lambda x: [x[:, 1:, ::2], x[-1], x[:, :, ::-1], x[..., 1:-1, -2], x[:, None, 0]], IMAGE)
case("half", lambda x: [x[:, :, : x.shape[2] // 2], x[:, :, ::2, 1::2]], IMAGE)
case("position_table", lambda x: x + weight(1, 7, 6)[:, : x.shape[1]], TOKENS)
case("picks", lambda x: [x[:, [2, 0]], x[[0, 1], :, [1, 3]], x[labels(x[:, 0, 0], 2)]], TOKENS)
case("gather", lambda x: [F.gather(x, 1, labels(x, 6)), F.indexing_one_hot(x, labels(x[:, 0], 6), 1)], ROWS)
case("scatter", lambda x: F.scatter(x * 1, 1, labels(x[:, :1], 6), x[:, 1:2]), ROWS)
case("embedding", lambda x: [F.embedding(labels(x, 5), weight(5, 3)), F.one_hot(labels(x, 4), 4)], ROWS)
case("cross_entropy", lambda x: F.nn.cross_entropy(x, labels(x[:, 0], 6)), ROWS)


def assigned(x):
    y = x * 1
    y[:, 1] = 5
    y[0, :, 2:4] = x[1, :, :2]
    y[:, :, [0, 5]] = x[:, :, 1:3]
    return y


def masked(x):
    y = x * 1
    y[x < 0] = 0.5
    return y


case("assignment", assigned, TOKENS)
case("masked_assignment", masked, ROWS)
case("mask", lambda x: [x[x > 0], x[x[:, 0] > -0.9] * 2, *F.cond_take(x < 0, x)], ROWS)
case("mean_of_chosen", lambda x: x[x > 0].mean(), ROWS)
case(
    "pad",
    lambda x: [
        F.nn.pad(x, ((0, 0), (0, 0), (1, 2), (3, 0)), m, 0.5) for m in ("constant", "reflect", "replicate")
    ],
    IMAGE,
)
case("pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), IMAGE)
case("conv", layer(M.Conv2d(4, 3, 3, 2, 1)), IMAGE)
case("conv_groups", layer(M.Conv2d(4, 6, (3, 1), 1, (2, 0), 2, groups=2, bias=False)), IMAGE)
case("conv_block", layer(M.Sequential(M.Conv2d(4, 4, 3, groups=4), M.BatchNorm2d(4), M.ReLU())), IMAGE)
case("conv1d", layer(M.Conv1d(4, 2, 3, 2, 1)), ("n", 4, "w"))
case("conv3d", layer(M.Conv3d(2, 3, 2, (1, 2, 1), 1)), VOLUME)
case("transposed", layer(M.ConvTranspose2d(4, 2, 3, 2, 1)), IMAGE)
case("transposed_padded", layer(M.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1)), IMAGE)
case("transposed_groups", layer(M.ConvTranspose2d(4, 2, 3, 2, 1, groups=2)), IMAGE)
case("transposed3d", layer(M.ConvTranspose3d(2, 1, 2, 2)), VOLUME)
case("local_conv", layer(M.LocalConv2d(4, 2, 4, 4, 3)), ("n", 4, 4, 4))
case(
    "deformable",
    lambda x, y: F.deformable_conv2d(x, weight(2, 4, 3, 3), y[:, :18], y[:, 18:], padding=1),
    IMAGE,
    ("n", 27, "h", "w"),
)
case(
    "restricted",
    lambda x: F.region_restricted_conv(
        x, weight(1, 2, 4, 3, 3), labels(x[:, 0], 2), labels(x[:, 1], 2), padding=1
    ),
    IMAGE,
)
case(
    "pooling",
    lambda x: [F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2, 1, 1, "average")],
    IMAGE,
)
case(
    "adaptive",
    lambda x: [F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 2)), F.adaptive_max_pool2d(x, 2)],
    IMAGE,
)
case("windows", lambda x: F.sliding_window(x, (3, 2), 1, 2), IMAGE)
case("windows_back", lambda x: F.sliding_window_transpose(x, (4, 4), 2, 0, 2), ("n", 3, 2, 2, 2, 2))
case("batch_norm", layer(M.BatchNorm2d(4)), IMAGE)
case("batch_norm1d", layer(M.BatchNorm1d(6)), ROWS)
case("layer_norm", layer(M.LayerNorm(6)), TOKENS)
case("layer_norm_plain", layer(M.LayerNorm(6, affine=False)), TOKENS)
case("group_norm", layer(M.GroupNorm(2, 4)), IMAGE)
case("instance_norm", layer(M.InstanceNorm(4)), IMAGE)
case("general_norm", lambda x: F.nn.general_norm(x, 1, True, weight(4), weight(4) * 2), IMAGE)
case("lrn", lambda x: F.local_response_norm(x, 3, 1.0, 0.5), IMAGE)
case("dropout", layer(M.Sequential(M.Dropout(0.5), M.Sigmoid())), ROWS)
case(
    "resize",
    lambda x: [F.vision.interpolate(x, (5, 9), mode=m) for m in ("bilinear", "nearest", "bicubic")],
    IMAGE,
)
case("upsample", lambda x: [F.vision.interpolate(x, scale_factor=k, mode="nearest") for k in (2, 1.5)], IMAGE)
case("resize_corners", lambda x: F.vision.interpolate(x, scale_factor=2, align_corners=True), IMAGE)
case("resize_back", lambda x: F.vision.interpolate(F.max_pool2d(x, 2), (x.shape[2], x.shape[3])) + x, IMAGE)
case("resize1d", lambda x: F.vision.interpolate(x, 9, mode="linear"), TOKENS)
case("resize3d", lambda x: F.vision.interpolate(x, (3, 5, 7), mode="trilinear"), VOLUME)
case(
    "perspective",
    lambda x, m: F.vision.warp_perspective(x, m * 0.05 + F.eye(3), (4, 5), border_mode="constant"),
    IMAGE,
    ("n", 3, 3),
)
case(
    "affine",
    lambda x, m: F.vision.warp_affine(x, m * 0.2 + F.eye(2, 3), (4, 5)),
    ("n", "h", "w", 3),
    ("n", 2, 3),
)
case("remap", lambda x, m: F.vision.remap(x, m * 4 + 3), IMAGE, ("n", 3, 3, 2))
REGIONS = np.array([[0, 0.5, 1, 4, 5], [1, 2, 2, 5, 7]], "float32")
case("roi_align", lambda x: F.vision.roi_align(x, mge.Tensor(REGIONS), (2, 3)), IMAGE)
case("roi_pooling", lambda x: F.vision.roi_pooling(x, mge.Tensor(REGIONS), (2, 2)), IMAGE)
case(
    "deformable_roi",
    lambda x: F.deformable_psroi_pooling(x, mge.Tensor(REGIONS), weight(2, 2, 2, 2), False, 2, 2, 2, 2, 1.0),
    IMAGE,
)
case("correlation", lambda x, y: F.vision.correlation(x, y, pad_size=1), IMAGE, IMAGE)
case("colour", lambda x: F.vision.cvt_color(x, "RGB2GRAY"), ("n", "h", "w", 3))
case("nms", lambda x: F.vision.nms(F.concat([x[:, :2], x[:, :2] + 2], 1), x[:, 2], 0.3, 20), ("w", 3))
case("checked", lambda x: F.utils._assert_equal(x * 2, x + x), ROWS)
RECURRENT = layer(M.LSTM(6, 3, num_layers=2))
ATTENTION = layer(M.MultiHeadAttention(6, 2)), layer(M.MultiHeadAttention(6, 3))
case("rnn", layer(M.RNN(6, 3, bidirectional=True)), ("t", "n", 6))
case("lstm", lambda x: RECURRENT(x)[0], ("t", "n", 6))
case("rnn_cell", layer(M.RNNCell(6, 3)), ROWS)
case("lstm_cell", layer(M.LSTMCell(6, 3)), ROWS)
case("attention", lambda x: ATTENTION[0](x, x, x)[0], TOKENS)
case("masked_attention", lambda x: ATTENTION[1](x, x, x, attn_mask=weight(4, 4))[0], ("n", 4, 6))


def channel_shuffle(x):
    n, c, h, w = x.shape[0], x.shape[1], x.shape[2], x.shape[3]
    x = x.reshape(n * c // 2, 2, h * w).transpose(1, 0, 2).reshape(2, -1, c // 2, h, w)
    return x[0] - x[1]


def grid(x):
    rows, columns = (F.arange(0, x.shape[axis], 1) for axis in (2, 3))
    return x + rows.reshape(-1, 1) * 2 + F.broadcast_to(columns, (x.shape[2], x.shape[3])).astype("int32")


def detections(x):
    scores, boxes = x[:, 0], F.concat([x[:, 1:3], x[:, 1:3] + 1.5], 1)
    _, chosen = F.cond_take(scores > -0.8, scores)
    best, order = F.sort(scores[chosen], descending=True)
    keep = F.vision.nms(boxes[chosen][order], best, 0.4, 10)
    return F.concat([boxes[chosen][order][keep], F.expand_dims(best[keep], 1)], 1)[:3]


case("channel_shuffle", channel_shuffle, IMAGE)
BLOCKED = [M.Conv2d(3, 16, 3, padding=1), M.ReLU(), M.Conv2d(16, 16, 3, padding=1, groups=16), M.MaxPool2d(2)]
BLOCKED += [M.Conv2d(16, 16, 1, groups=2), M.Sigmoid(), M.Conv2d(16, 8, (1, 2))]
for block in "44", "88":
    case(f"nchw{block}", layer(M.Sequential(*BLOCKED)), ("n", 3, "h", "w"))
case("grid", grid, IMAGE)
case("detections", detections, ("h", 3))
case("scaled_by_length", lambda x: x / x.shape[1] ** 0.5, TOKENS)
case("large_constant", lambda x: x[:, :1, None] + F.ones((40, 30)).astype("int32"), ROWS)

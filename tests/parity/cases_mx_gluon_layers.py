"""Layers, cells and losses."""

import mxnet as mx
from mxnet.gluon import contrib, loss, nn, rnn
from parity.declare_gluon import add, case, exercise, indices, numbers

SCOPE = {**vars(contrib.nn), **vars(contrib.cnn), **vars(contrib.rnn), **vars(nn), **vars(rnn), **vars(loss)}


def filled(container, *blocks):
    for block in blocks:
        container.add(block)
    return container


def make(text):
    return eval(text, {**SCOPE, "filled": filled})


def layer(text, shape):
    block = make(text)
    return {**exercise(block, numbers(*shape)), "repr": "" if "Deform" in text else repr(block)}


LAYERS = {
    (
        2,
        3,
        4,
    ): """Dense(3); Dense(2, 'tanh', use_bias=False, flatten=False); Activation('softrelu'); Dropout(0)
        BatchNorm(); BatchNorm(axis=2, center=False, momentum=0.5); BatchNorm(use_global_stats=True)
        Flatten(); InstanceNorm(); InstanceNorm(axis=2, scale=True); LayerNorm()
        LayerNorm(axis=1, center=False)
        HybridLambda('tanh'); Lambda('exp'); LeakyReLU(0.1); PReLU(); PReLU(in_channels=3); ELU(0.5); GELU()
        Swish(2); Conv1D(2, 2, padding=1); Conv1DTranspose(2, 3, 2, output_padding=1); MaxPool1D()
        AvgPool1D(3, 2, ceil_mode=True); GlobalMaxPool1D(); GlobalAvgPool1D(); PixelShuffle1D(3)
        filled(HybridConcurrent(1), Dense(4, flatten=False), Identity())
        filled(Concurrent(), Dense(2), Dense(1))
        filled(Sequential(), Dense(2), BatchNorm()); filled(HybridSequential(), Dense(2), Dense(3))[1:]
        RNN(3); RNN(2, 2, 'tanh', 'NTC'); LSTM(2, 2, bidirectional=True)
        GRU(3, layout='NTC', bidirectional=True)""",
    (
        2,
        4,
        5,
        4,
    ): """Conv2D(4, 3, 2, 1, groups=2, activation='relu'); Conv2D(2, (2, 1), dilation=2, use_bias=False)
        Conv2DTranspose(2, 2, 2, groups=2, in_channels=4); MaxPool2D(3, 2, 1); MaxPool2D(ceil_mode=True)
        AvgPool2D(3, 1, 1, count_include_pad=False); AvgPool2D(layout='NHWC'); GlobalMaxPool2D()
        GlobalAvgPool2D()
        ReflectionPad2D(1); GroupNorm(2); PixelShuffle2D(2); PixelShuffle2D((1, 2))
        SyncBatchNorm(num_devices=1)
        DeformableConvolution(2, 3)""",
    (1, 12, 2, 3, 2): """Conv3D(2, 2); Conv3DTranspose(1, 2); MaxPool3D(); AvgPool3D(); GlobalMaxPool3D()
        GlobalAvgPool3D(); PixelShuffle3D((2, 3, 2))""",
}
for shape, texts in LAYERS.items():
    for text in map(str.strip, texts.replace("\n", ";").split(";")):
        add(text, layer, text, shape)


# The original's gradient of SELU is wrong for negative inputs.
add("SELU", lambda: nn.SELU()(numbers(6)))


@case
def embedding():
    block = nn.Embedding(5, 3)
    return exercise(block, numbers(3), call=lambda x: block(indices(2, 4, high=5)) * x)


@case
def recurrent_layer_with_states():
    return exercise(rnn.LSTM(3, 2), numbers(4, 2, 5), [numbers(2, 2, 3), numbers(2, 2, 3, seed=1)])


def unrolled(text, shape=(2, 3, 4), **options):
    cell = make(text)
    if options.pop("lengths", False):
        options["valid_length"] = mx.nd.array([3, 2])
    found = exercise(cell, numbers(*shape), call=lambda x: cell.unroll(3, x, **options), hybridize=False)
    outputs, states = cell.unroll(3, mx.sym.var("x"), merge_outputs=True, layout=options.get("layout", "NTC"))
    shapes = mx.sym.Group([outputs, *states]).infer_shape(x=shape)[1]
    return {
        **found,
        "repr": repr(cell).replace(" ", ""),
        "shapes": shapes,
        "states": repr(cell.state_info(2)),
    }


for text in [
    "RNNCell(3)", "LSTMCell(3)", "GRUCell(3)",
    "LSTMCell(2, activation='relu', recurrent_activation='softsign')", "LSTMPCell(3, 2)",
    "ResidualCell(GRUCell(4))", "ZoneoutCell(LSTMCell(2))", "VariationalDropoutCell(RNNCell(2))",
    "BidirectionalCell(LSTMCell(2), GRUCell(3))", "filled(SequentialRNNCell(), GRUCell(2), LSTMCell(3))",
    "filled(HybridSequentialRNNCell(), RNNCell(2), DropoutCell(0), BidirectionalCell(GRUCell(1),GRUCell(2)))",
]:  # fmt: skip
    add(text, unrolled, text)
    add(f"{text} with lengths", unrolled, text, lengths=True, merge_outputs=True)
add("time first", unrolled, "GRUCell(2)", (3, 2, 4), layout="TNC", merge_outputs=True)
add("Conv1DRNNCell", unrolled, "Conv1DRNNCell((2, 5), 2, 2, 3)", (2, 3, 2, 5))
add("Conv2DLSTMCell", unrolled, "Conv2DLSTMCell((2, 3, 3), 2, 3, 3, i2h_pad=1)", (1, 3, 2, 3, 3))
add("Conv3DGRUCell", unrolled, "Conv3DGRUCell((1, 2, 2, 2), 2, 1, 1)", (1, 3, 1, 2, 2, 2))


@case
def hybridized_cell():
    return exercise(rnn.LSTMCell(3), numbers(2, 4), [numbers(2, 3), numbers(2, 3, seed=1)])


def scored(text, *labels, shape=(3, 4), low=-1):
    inputs = [None if label is None else label() for label in labels]
    return exercise(make(text), numbers(*shape, seed=3, low=low), *inputs, hybridize="SDML" not in text)


def reals():
    return numbers(3, 4, low=0)


def signs():
    return indices(3, 4, high=2) * 2 - 1


def weights():
    return numbers(3, 1, low=0)


for text in "L2Loss(2.0)", "L1Loss(batch_axis=1)", "HuberLoss(0.5)", "KLDivLoss()", "KLDivLoss(False)":
    add(text, scored, text, reals, weights)
for text in "HingeLoss(0.5)", "SquaredHingeLoss(weight=2)", "LogisticLoss()":
    add(text, scored, text, signs)
for text in "SigmoidBCELoss()", "LogisticLoss(label_format='binary')", "SoftmaxCELoss(sparse_label=False)":
    add(text, scored, text, reals)
add("pos_weight", scored, "SigmoidBCELoss()", reals, weights, lambda: numbers(1, 4, low=0, high=3))
add("from_sigmoid", scored, "SigmoidBCELoss(True)", reals, None, lambda: numbers(1, 4, low=0), low=0.1)
add("SoftmaxCELoss", scored, "SoftmaxCELoss()", lambda: indices(3, high=4), weights)
add(
    "from_logits",
    scored,
    "SoftmaxCELoss(1, from_logits=True)",
    lambda: indices(2, 4, high=3),
    shape=(2, 3, 4),
)
add("TripletLoss", scored, "TripletLoss(2)", reals, signs)
add("PoissonNLLLoss", scored, "PoissonNLLLoss()", reals)
add("Stirling", lambda: loss.PoissonNLLLoss(compute_full=True)(signs(), reals() * 4 + 0.1))
add("Poisson rates", scored, "PoissonNLLLoss(from_logits=False)", reals, low=0.1)
add("SDMLLoss", scored, "SDMLLoss()", reals)
add("Cosine", scored, "CosineEmbeddingLoss(margin=-0.5)", reals, lambda: mx.nd.array([1, -1, -1]))
add("CTCLoss", scored, "CTCLoss()", lambda: mx.nd.array([[1, 0, -1], [2, 2, 1]]), shape=(2, 6, 4))

"""Recurrent layers, attention and CTC."""

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from parity.declare import case, check, check_module, raises
from parity.inputs import array, normal, uniform

# The original's gradients are compared only where they agree with its own finite differences. They do not
# for LSTMs or a second direction, and those of a cell's biases are not summed over the batch.
for options in "", "nonlinearity='relu'", "nonlinearity='IDENTITY'":
    check_module(f"M.RNNCell(3, 4, {options})", normal(2, 3), normal(2, 4), grad=False)
    check_module(f"M.RNNCell(3, 4, bias=False, {options})", normal(2, 3), normal(2, 4))
check_module("M.RNNCell(3, 4)", normal(2, 3), grad=False)
check_module("M.LSTMCell(3, 4)", normal(2, 3), grad=False)
check_module("M.LSTMCell(3, 4, bias=False)", normal(2, 3), (normal(2, 4), normal(2, 4)), grad=False)

for layer in "RNN", "LSTM":
    for options in "", "2", "bias=False", "batch_first=True", "bidirectional=True", "2, bidirectional=True":
        sound = layer == "RNN" and "bidirectional" not in options
        check_module(f"M.{layer}(3, 4, {options})", normal(5, 2, 3), grad=sound)
    check_module(f"M.{layer}(3, 4, 2, dropout=0.5)", normal(5, 2, 3), train=False, grad=False)
    raises(f"M.{layer}", 3, 4, dropout=2)
    raises(f"M.{layer}", 3, 4, proj_size=5)
check_module("M.RNN(3, 4, 2, nonlinearity='relu')", normal(5, 2, 3), normal(2, 2, 4), grad=False)
check_module("M.LSTM(3, 4, 2)", normal(5, 2, 3), (normal(2, 2, 4), normal(2, 2, 4)), grad=False)
check_module("M.RNN(3, 4)", normal(5, 2, 3), normal(1, 2, 4))


@case
def first_weights():
    layers = M.LSTM(64, 64), M.RNNCell(64, 64), M.MultiHeadAttention(64, 2)
    largest = [np.abs(next(p for p in m.parameters() if p.ndim == 2).numpy()).max() for m in layers]
    return np.round(np.log(largest), 1), layers[2].io_weight_bias[0, -256:], repr(layers[0])


QKV = normal(2, 3, 8), normal(2, 4, 8), normal(2, 4, 8)
LATER = np.triu(np.ones((3, 4), bool), 1)
for options in [
    {},
    {"need_weights": True, "grad": False},
    {"need_weights": True, "average_attn_weights": True, "grad": False},
    {"attn_mask": normal(3, 4, grad=False)},
    {"attn_mask": normal(4, 3, 4, grad=False), "key_padding_mask": normal(2, 4, grad=False)},
    {"attn_mask": array(LATER), "is_causal": True},
    {"key_padding_mask": array(LATER[1:])},
]:
    check_module("M.MultiHeadAttention(8, 2)", *QKV, **options)
check_module("M.MultiHeadAttention(8, 4, 0.5, 0.5)", *QKV, train=False, grad=False)
check_module(
    "M.MultiHeadAttention(8, 2, bias=False, kdim=3, vdim=5)", QKV[0], normal(2, 4, 3), normal(2, 4, 5)
)
raises("M.MultiHeadAttention", 8, 3)
check("F.nn.multi_head_attention", *QKV, 8, 2, 0, 0, uniform(1, 256, low=-0.4, high=0.4))
check("F.nn.multi_head_attention", *QKV, 8, 2, 0, 0, uniform(1, 184, low=-0.4, high=0.4), 8, 8, 4, 6)
check(
    "F.nn.multi_head_attention",
    *QKV,
    8,
    2,
    0,
    0,
    uniform(1, 208, low=-0.4, high=0.4),
    4,
    4,
    8,
    8,
    True,
    True,
    False,
    True,
)
check(
    "F.nn.multi_head_attention", *QKV, 8, 2, 0, 0, uniform(1, 48, low=-0.4, high=0.4), 0, 0, 0, 3, grad=False
)


def ctc(logits, lengths, labels, label_lengths, **options):
    arguments = map(mge.Tensor, (lengths, labels, label_lengths))
    return F.nn.ctc_loss(F.softmax(logits, 2), *arguments, **options)


for reduction in "none", "mean", "sum":
    check(ctc, normal(6, 2, 4), [6, 5], [1, 2, 3, 1, 1], [3, 2], reduction=reduction)
check(ctc, normal(6, 2, 4), [4, 6], [[0, 2, 0], [1, 1, 2]], [2, 3], blank=3)
check(ctc, normal(60, 1, 9), [60], [1, 2, 3, 3, 8, 7, 1], [7])
raises(ctc, normal(6, 2, 4), [6, 5], [1, 2, 3, 1, 1], [3, 2], reduction="max")

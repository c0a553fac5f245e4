"""What the original refuses or gets wrong in recurrent layers and attention."""

import numpy as np
import pytest

import megengine as mge
import megengine.functional as F
import megengine.module as M


def normal(*shape):
    return mge.Tensor(np.random.default_rng(sum(shape)).normal(size=shape))


def assert_close(found, wanted):
    np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=2e-5)  # Some float32 roundings.


def test_an_lstm_has_the_gradients_of_its_equations():
    layer, x = M.LSTM(3, 4), normal(5, 2, 3)

    def by_hand():
        w_ih, w_hh, b_ih, b_hh = F.split(layer._flatten_weights.flatten(), [48, 112, 128])
        h = c = F.zeros((2, 4))
        outputs = []
        for row in x:
            sums = F.linear(row, w_ih.reshape(16, 3), b_ih) + F.linear(h, w_hh.reshape(16, 4), b_hh)
            i, f, g, o = F.split(sums, 4, axis=1)
            c = F.sigmoid(f) * c + F.sigmoid(i) * F.tanh(g)
            outputs.append(h := F.sigmoid(o) * F.tanh(c))
        return F.stack(outputs), (h, c)

    def gradients(run):
        x.grad = layer._flatten_weights.grad = None
        with mge.autodiff.GradManager().attach([x, layer._flatten_weights]) as manager:
            out, (_, c) = run()
            manager.backward((out * normal(5, 2, 4)).sum() + c.sum())
        return x.grad, layer._flatten_weights.grad

    for found, wanted in zip(gradients(lambda: layer(x)), gradients(by_hand), strict=True):
        assert_close(found, wanted)


def test_dropout_and_projection_are_honoured():
    layer, x = M.LSTM(3, 4, 2, dropout=0.5, proj_size=2, bidirectional=True), normal(5, 2, 3)
    out, (h, c) = layer(x)
    assert (out.shape, h.shape, c.shape) == ((5, 2, 4), (4, 2, 2), (4, 2, 4))
    assert (out != layer(x)[0]).numpy().any()
    layer.eval()
    assert_close(layer(x)[0], layer(x)[0])


def test_every_way_of_masking_attention():
    layer, q, k = M.MultiHeadAttention(8, 2), normal(2, 3, 8), normal(2, 4, 8)
    later = mge.Tensor(np.triu(np.ones((3, 4), bool), 1))
    assert_close(layer(q, k, k, is_causal=True)[0], layer(q, k, k, attn_mask=later)[0])
    lengths, windows = mge.Tensor([[3, 3], [2, 3]]), mge.Tensor([[0, 0, 0], [1, 2, 3]])
    assert_close(
        layer(q, k, k, lengths, windows, maybe_cudnn_style_mask=True)[0], layer(q, k, k, later[1:], later)[0]
    )
    with pytest.raises(ValueError, match="attn_mask must be"):
        layer(q, k, k, attn_mask=later.T)


def test_extra_keys_act_like_further_inputs():
    layer = M.MultiHeadAttention(8, 2, bias=False, add_bias_kv=True, add_zero_attn=True)
    plain = M.MultiHeadAttention(8, 2, bias=False)
    plain.io_weight_bias[...] = layer.io_weight_bias
    q, k, extra = normal(1, 3, 8), normal(1, 4, 8), normal(1, 1, 8)
    layer.bias_k[...], layer.bias_v[...] = (extra @ w for w in layer.io_weight_bias.reshape(4, 8, 8)[1:3])
    longer, hidden = F.concat([k, extra, extra * 0], 1), mge.Tensor([[True, *[False] * 5]])
    assert_close(layer(q, k, k, hidden[:, :4])[0], plain(q, longer, longer, hidden)[0])

"""Recurrent cells whose gates are convolutions."""

from collections.abc import Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ...nn.conv_layers import Sizes, filter_shape, per_axis
from ...rnn._cells import GatedCell, GRUGates, LSTMGates, PlainGate, StateInfo

__all__ = [
    "Conv1DGRUCell", "Conv1DLSTMCell", "Conv1DRNNCell", "Conv2DGRUCell", "Conv2DLSTMCell", "Conv2DRNNCell",
    "Conv3DGRUCell", "Conv3DLSTMCell", "Conv3DRNNCell",
]  # fmt: skip


class _ConvCell(GatedCell):
    """`input_shape` is that of one example at one step. The state's convolution keeps its size."""

    _rank: int

    def __init__(
        self, input_shape: Sequence[int], hidden_channels: int, i2h_kernel: Sizes, h2h_kernel: Sizes,
        i2h_pad: Sizes = 0, i2h_dilate: Sizes = 1, h2h_dilate: Sizes = 1, i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None, i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros", conv_layout: str | None = None, activation: Any = "tanh",
        prefix: str | None = None, params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        layout = self._conv_layout = conv_layout or "NC" + "DHW"[-self._rank :]
        self._activation, self._hidden_size = activation, hidden_channels
        i2h, h2h, pad, i2h_dilate, h2h_dilate = (
            per_axis(sizes, self._rank) for sizes in (i2h_kernel, h2h_kernel, i2h_pad, i2h_dilate, h2h_dilate)
        )
        if any(size % 2 == 0 for size in h2h):
            raise ArgumentError(f"h2h_kernel must be odd, not {h2h_kernel}")
        same = tuple(step * (size // 2) for step, size in zip(h2h_dilate, h2h, strict=True))
        self._windows = {
            "i2h": {"kernel": i2h, "pad": pad, "dilate": i2h_dilate},
            "h2h": {"kernel": h2h, "pad": same, "dilate": h2h_dilate},
        }
        sizes = list(input_shape)
        channels = sizes.pop(layout.index("C") - 1)
        sizes = [
            n and n + 2 * p - d * (k - 1) for n, p, d, k in zip(sizes, pad, i2h_dilate, i2h, strict=True)
        ]
        self._state_shape = filter_shape(0, hidden_channels, sizes, layout)[1:]
        rows = self._gates * hidden_channels
        shapes = filter_shape(rows, channels, i2h, layout), filter_shape(rows, hidden_channels, h2h, layout)
        self._make_weights(*shapes, i2h_weight_initializer, h2h_weight_initializer)
        self._make_biases(i2h_bias_initializer, h2h_bias_initializer)

    def _alias(self) -> str:
        return {1: "conv_rnn", 3: "conv_gru", 4: "conv_lstm"}[self._gates]

    def _details(self) -> str:
        return f", {self._activation}, {self._conv_layout}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        info = {"shape": (batch_size, *self._state_shape), "__layout__": self._conv_layout}
        return [dict(info) for _ in super().state_info(batch_size)]

    def _linear(self, F: Any, source: str, x: Any, weight: Any, bias: Any) -> Any:
        settings = {"num_filter": self._gates * self._hidden_size, "layout": self._conv_layout}
        return F.Convolution(x, weight, bias, name=self._named(source), **settings, **self._windows[source])

    def _split(self, F: Any, gates: Any, name: str) -> Any:
        axis = self._conv_layout.index("C")
        return F.SliceChannel(gates, num_outputs=self._gates, axis=axis, name=self._named(name))


class Conv1DRNNCell(_ConvCell, PlainGate):
    """An Elman cell that convolves over one axis."""

    _rank = 1


class Conv2DRNNCell(_ConvCell, PlainGate):
    """An Elman cell that convolves over two axes."""

    _rank = 2


class Conv3DRNNCell(_ConvCell, PlainGate):
    """An Elman cell that convolves over three axes."""

    _rank = 3


class Conv1DLSTMCell(_ConvCell, LSTMGates):
    """An LSTM cell that convolves over one axis."""

    _rank = 1


class Conv2DLSTMCell(_ConvCell, LSTMGates):
    """An LSTM cell that convolves over two axes."""

    _rank = 2


class Conv3DLSTMCell(_ConvCell, LSTMGates):
    """An LSTM cell that convolves over three axes."""

    _rank = 3


class Conv1DGRUCell(_ConvCell, GRUGates):
    """A gated recurrent cell that convolves over one axis."""

    _rank = 1


class Conv2DGRUCell(_ConvCell, GRUGates):
    """A gated recurrent cell that convolves over two axes."""

    _rank = 2


class Conv3DGRUCell(_ConvCell, GRUGates):
    """A gated recurrent cell that convolves over three axes."""

    _rank = 3

"""Recurrent layers that run a whole sequence as one operator."""

from collections.abc import Callable
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ... import ndarray, symbol
from ...ndarray import NDArray
from .._classic import classic
from ..block import HybridBlock
from ..parameter import Parameter, tensor_types
from . import rnn_cell

__all__ = ["GRU", "LSTM", "RNN"]

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


class _RNNLayer(HybridBlock):
    """Called with a sequence, it returns the outputs; called with states too, also the last states."""

    def __init__(
        self, hidden_size: int, num_layers: int, layout: str, dropout: float, bidirectional: bool,
        input_size: int, initializers: dict[str, Any], mode: str, dtype: Any,
        projection_size: int | None = None, use_sequence_length: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        if layout not in ("TNC", "NTC"):
            raise ArgumentError(f"the layout must be 'TNC' or 'NTC', not {layout!r}")
        self._hidden_size, self._num_layers, self._projection_size = (
            hidden_size,
            num_layers,
            projection_size or None,
        )
        self._mode, self._gates, self._dir = mode, _GATES[mode], 2 if bidirectional else 1
        self._layout, self._dropout, self._input_size, self._dtype = layout, dropout, input_size, dtype
        self._use_sequence_length, self._initializers = use_sequence_length, initializers
        self._clipping: dict[str, Any] = {}
        rows, width = self._gates * hidden_size, projection_size or hidden_size
        for stem in self._stems():
            inputs = input_size if stem[1:] == "0" else width * self._dir
            shapes = {
                "i2h_weight": (rows, inputs),
                "h2h_weight": (rows, width),
                "i2h_bias": (rows,),
                "h2h_bias": (rows,),
            }
            if projection_size:
                shapes["h2r_weight"] = (projection_size, hidden_size)
            for part, shape in shapes.items():
                name = f"{stem}_{part}"
                param = self.params.get(
                    name, shape=shape, init=initializers[part], allow_deferred_init=True, dtype=dtype
                )
                setattr(self, name, param)

    def _stems(self) -> list[str]:
        return [f"{side}{layer}" for layer in range(self._num_layers) for side in "lr"[: self._dir]]

    def __repr__(self) -> str:
        parts = [f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers > 1)
        parts += [f"dropout={self._dropout}"] * bool(self._dropout) + ["bidirectional"] * (self._dir - 1)
        return f"{type(self).__name__}({', '.join(parts)})"

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        # Files name the parameters as those of the equivalent stack of cells.
        found = {}
        for name, param in self._reg_params.items():
            stem, part = name.split("_", 1)
            side = [f"{stem[0]}_cell"] * (self._dir - 1)
            found[".".join(filter(None, [prefix, "_unfused", stem[1:], *side, part]))] = param
        return found

    def _unfuse(self) -> rnn_cell.HybridSequentialRNNCell:
        """The equivalent stack of cells, which shares this layer's parameters."""
        if self._projection_size or any(self._clipping.values()):
            raise ArgumentError("a layer with projection or clipping has no equivalent cells")
        kind: Any = {"lstm": rnn_cell.LSTMCell, "gru": rnn_cell.GRUCell}.get(self._mode, rnn_cell.RNNCell)
        options = {"activation": self._mode[4:]} if kind is rnn_cell.RNNCell else {}
        stack = rnn_cell.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout > 0:
                    stack.add(rnn_cell.DropoutCell(self._dropout))
                cells = [
                    kind(self._hidden_size, prefix=f"{side}{layer}_", **options) for side in "lr"[: self._dir]
                ]
                stack.add(rnn_cell.BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        """The shape, layout and dtype of each state."""
        widths = [self._projection_size or self._hidden_size] + [self._hidden_size] * (self._mode == "lstm")
        depth = self._num_layers * self._dir
        return [
            {"shape": (depth, batch_size, width), "__layout__": "LNC", "dtype": self._dtype}
            for width in widths
        ]

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    @classic
    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = ndarray.zeros, **kwargs: Any
    ) -> Any:
        """The first states, each made by `func`."""
        infos = enumerate(self.state_info(batch_size))
        return [func(name=f"{self.prefix}h0_{i}", **{**info, **kwargs}) for i, info in infos]

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None, **kwargs: Any) -> Any:  # type: ignore[override]
        if self._use_sequence_length == (sequence_length is None):
            raise ArgumentError(
                "sequence_length is for layers made with use_sequence_length=True, which need it"
            )
        self.skip_states = states is None
        if states is None and isinstance(inputs, NDArray):
            states = self.begin_state(
                inputs.shape[self._layout.index("N")], ctx=inputs.context, dtype=inputs.dtype
            )
        elif states is None:
            states = self.begin_state(0, func=symbol.zeros)
        states = [states] if isinstance(states, tensor_types) else states
        if (
            self._cached_graph
            and isinstance(inputs, NDArray)
            and isinstance(self._out_format, list) == self.skip_states
        ):
            self._clear_cached_op()
        return super().__call__(inputs, states, *[sequence_length] * self._use_sequence_length, **kwargs)

    @classic
    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, sequence_length: Any = None, **kwargs: Any
    ) -> Any:
        if F is ndarray:
            for state, info in zip(
                states, self.state_info(inputs.shape[self._layout.index("N")]), strict=True
            ):
                if state.shape != info["shape"]:
                    raise ValueError(
                        f"Invalid recurrent state shape: expected {info['shape']}, got {state.shape}"
                    )
        if self._layout == "NTC":
            inputs = F.swapaxes(inputs, 0, 1)
        names = [
            f"{stem}_{source}_{kind}"
            for kind in ("weight", "bias")
            for stem in self._stems()
            for source in ("i2h", "h2h", "h2r")
        ]
        flat = F._internal._rnn_param_concat(
            *[kwargs[name].reshape(-1) for name in names if name in kwargs], dim=0
        )
        outputs, *after = F.RNN(
            inputs, flat, **dict(zip(("state", "state_cell"), states, strict=False)),
            sequence_length=sequence_length, use_sequence_length=self._use_sequence_length,
            state_size=self._hidden_size, projection_size=self._projection_size, num_layers=self._num_layers,
            bidirectional=self._dir == 2, p=self._dropout, state_outputs=True, mode=self._mode,
            **self._clipping,
        )  # fmt: skip
        if self._layout == "NTC":
            outputs = F.swapaxes(outputs, 0, 1)
        return outputs if self.skip_states else (outputs, after)


def _by_part(*initializers: Any) -> dict[str, Any]:
    return dict(
        zip(("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight"), initializers, strict=False)
    )


class RNN(_RNNLayer):
    """Layers of Elman cells, with the activation "relu" or "tanh"."""

    def __init__(
        self, hidden_size: int, num_layers: int = 1, activation: str = "relu", layout: str = "TNC",
        dropout: float = 0, bidirectional: bool = False, i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None, i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros", input_size: int = 0, dtype: Any = "float32", **kwargs: Any,
    ) -> None:  # fmt: skip
        if activation not in ("relu", "tanh"):
            raise ArgumentError(f"the activation must be 'relu' or 'tanh', not {activation!r}")
        inits = _by_part(
            i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        )
        mode = "rnn_" + activation
        super().__init__(
            hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, mode, dtype, **kwargs
        )


class LSTM(_RNNLayer):
    """Layers of long short-term memory cells."""

    def __init__(
        self, hidden_size: int, num_layers: int = 1, layout: str = "TNC", dropout: float = 0,
        bidirectional: bool = False, input_size: int = 0, i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None, i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros", projection_size: int | None = None,
        h2r_weight_initializer: Any = None, state_clip_min: float | None = None,
        state_clip_max: float | None = None, state_clip_nan: bool = False, dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:  # fmt: skip
        biases = i2h_bias_initializer, h2h_bias_initializer
        inits = _by_part(i2h_weight_initializer, h2h_weight_initializer, *biases, h2r_weight_initializer)
        super().__init__(
            hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, "lstm", dtype,
            projection_size, **kwargs,
        )  # fmt: skip
        self._clipping = {
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }


class GRU(_RNNLayer):
    """Layers of gated recurrent units."""

    def __init__(
        self, hidden_size: int, num_layers: int = 1, layout: str = "TNC", dropout: float = 0,
        bidirectional: bool = False, input_size: int = 0, i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None, i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros", dtype: Any = "float32", **kwargs: Any,
    ) -> None:  # fmt: skip
        inits = _by_part(
            i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        )
        super().__init__(
            hidden_size, num_layers, layout, dropout, bidirectional, input_size, inits, "gru", dtype, **kwargs
        )

"""Cells with weights. Calling one adds a step to a graph."""

import functools
import math
from typing import Any

from tensorkiln.core.errors import ArgumentError

from .. import initializer as init
from .. import ndarray as nd
from .. import symbol as sym

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "GRUCell",
    "LSTMCell",
    "RNNCell",
    "RNNParams",
]

Step = tuple[Any, list[Any]]
Weights = dict[str, Any]
_LEAKY = functools.partial(sym.LeakyReLU, act_type="leaky", slope=0.2)


def as_sequence(
    length: int, inputs: Any, layout: str, merge: bool | None, given_layout: str | None = None
) -> Any:
    """`inputs` as one symbol in `layout` if `merge`, as a list of steps if not, and as they are if None."""
    axis, given_axis = layout.find("T"), (given_layout or layout).find("T")
    if isinstance(inputs, sym.Symbol):
        if merge is False:
            return list(sym.split(inputs, axis=given_axis, num_outputs=length, squeeze_axis=1))
        return inputs if axis == given_axis else sym.swapaxes(inputs, dim1=axis, dim2=given_axis)
    if inputs is None or len(inputs) != length:
        raise ArgumentError(f"unroll needs one symbol, or a list of {length}")
    return sym.Concat(*[sym.expand_dims(x, axis=axis) for x in inputs], dim=axis) if merge else inputs


class RNNParams:
    """Variables by name, which cells can share."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Any] = {}

    def get(self, name: str, **kwargs: Any) -> Any:
        if (name := self._prefix + name) not in self._params:
            self._params[name] = sym.Variable(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """The base of cells. A subclass defines `__call__` and `state_info`."""

    _num_hidden: int

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._own_params, self._params = params is None, params or RNNParams(prefix)
        self._prefix, self._modified = prefix, False
        self.reset()

    def reset(self) -> None:
        """Count steps and states from zero, for another graph."""
        self._init_counter = self._counter = -1
        for cell in getattr(self, "_cells", ()):
            cell.reset()

    def __call__(self, inputs: Any, states: Any) -> Step:
        raise NotImplementedError(f"a {type(self).__name__} cannot be stepped; use unroll")

    @property
    def params(self) -> RNNParams:
        self._own_params = False
        return self._params

    @property
    def state_info(self) -> list[Any]:
        raise NotImplementedError

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Any:
        return ()

    def begin_state(self, func: Any = sym.zeros, **kwargs: Any) -> list[Any]:
        """The first states, each from `func(name=, shape=, ...)`."""
        if self._modified:
            raise ArgumentError("this cell is inside a modifier, such as ZoneoutCell; call that instead")
        states = []
        for info in self.state_info:
            self._init_counter += 1
            states.append(
                func(name=f"{self._prefix}begin_state_{self._init_counter}", **kwargs | (info or {}))
            )
        return states

    def _packed_names(self) -> dict[str, list[str]]:
        return {
            f"{self._prefix}{group}_{kind}": [
                f"{self._prefix}{group}{gate}_{kind}" for gate in self._gate_names
            ]
            for group in ("i2h", "h2h")
            for kind in ("weight", "bias")
            if self._gate_names
        }

    def unpack_weights(self, args: Weights) -> Weights:
        """A copy of `args` with an array for each gate."""
        args, size = dict(args), getattr(self, "_num_hidden", 0)
        for packed, names in self._packed_names().items():
            whole = args.pop(packed)
            args |= {name: whole[at * size : (at + 1) * size].copy() for at, name in enumerate(names)}
        return args

    def pack_weights(self, args: Weights) -> Weights:
        """The reverse of `unpack_weights`."""
        args = dict(args)
        for packed, names in self._packed_names().items():
            args[packed] = nd.concat(*map(args.pop, names), dim=0)
        return args

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        """The outputs of `length` steps, as a list or merged into one symbol, and the last states."""
        self.reset()
        steps = as_sequence(length, inputs, layout, False)
        states, outputs = self.begin_state() if begin_state is None else begin_state, []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return as_sequence(length, outputs, layout, merge_outputs), states

    def _get_activation(self, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        return (
            sym.Activation(inputs, act_type=activation, **kwargs)
            if isinstance(activation, str)
            else activation(inputs, **kwargs)
        )


class _GatedCell(BaseRNNCell):
    """Projects the input and the state, and combines them as its gates' names say."""

    _gates: tuple[str, ...] = ("",)
    _channel_axis = 1

    def __init__(
        self, num_hidden: int, activation: Any, prefix: str, params: Any, **initializers: Any
    ) -> None:
        super().__init__(prefix, params)
        self._num_hidden, self._activation = num_hidden, activation
        self._state: dict[str, Any] = {"shape": (0, num_hidden), "__layout__": "NC"}
        self._iW, self._iB, self._hW, self._hB = (
            self.params.get(name, init=initializers.get(name))
            for name in ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias")
        )

    @property
    def state_info(self) -> list[Any]:
        return [dict(self._state) for _ in range(2 if self._gates == LSTMCell._gates else 1)]

    @property
    def _gate_names(self) -> Any:
        return self._gates

    def _projected(self, x: Any, weight: Any, bias: Any, name: str) -> Any:
        return sym.FullyConnected(x, weight, bias, num_hidden=self._num_hidden * len(self._gates), name=name)

    def __call__(self, inputs: Any, states: Any) -> Step:
        self._counter += 1
        name = f"{self._prefix}t{self._counter}_"
        i2h = self._projected(inputs, self._iW, self._iB, f"{name}i2h")
        h2h = self._projected(states[0], self._hW, self._hB, f"{name}h2h")

        def split(x: Any, label: str) -> Any:
            return sym.SliceChannel(
                x, num_outputs=len(self._gates), axis=self._channel_axis, name=name + label
            )

        def gate(x: Any, label: str, activation: Any = "sigmoid") -> Any:
            return self._get_activation(x, activation, name=name + label)

        if self._gates == LSTMCell._gates:
            i, f, c, o = split(i2h + h2h, "slice")
            memory = sym.elemwise_add(
                gate(f, "f") * states[1], gate(i, "i") * gate(c, "c", self._activation), name=f"{name}state"
            )
            out = sym.elemwise_mul(
                gate(o, "o"), self._get_activation(memory, self._activation), name=f"{name}out"
            )
            return out, [out, memory]
        if self._gates == GRUCell._gates:
            (xr, xz, x), (hr, hz, h) = split(i2h, "i2h_slice"), split(h2h, "h2h_slice")
            keep, new = (
                gate(xz + hz, "z_act"),
                gate(x + gate(xr + hr, "r_act") * h, "h_act", self._activation),
            )
            out = sym.elemwise_add((1 - keep) * new, keep * states[0], name=f"{name}out")
        else:
            out = gate(i2h + h2h, "out", self._activation)
        return out, [out]


class RNNCell(_GatedCell):
    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: Any = None
    ) -> None:
        super().__init__(num_hidden, activation, prefix, params)


class LSTMCell(_GatedCell):
    _gates = "_i", "_f", "_c", "_o"

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: Any = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(num_hidden, "tanh", prefix, params, i2h_bias=init.LSTMBias(forget_bias))


class GRUCell(_GatedCell):
    _gates = "_r", "_z", "_o"

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: Any = None) -> None:
        super().__init__(num_hidden, "tanh", prefix, params)


class BaseConvRNNCell(_GatedCell):
    """A cell whose projections are convolutions. `input_shape` includes the batch."""

    def __init__(
        self,
        input_shape: Any,
        num_hidden: int,
        h2h_kernel: Any,
        h2h_dilate: Any,
        i2h_kernel: Any,
        i2h_stride: Any,
        i2h_pad: Any,
        i2h_dilate: Any,
        i2h_weight_initializer: Any,
        h2h_weight_initializer: Any,
        i2h_bias_initializer: Any,
        h2h_bias_initializer: Any,
        activation: Any,
        prefix: str = "",
        params: Any = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(
            num_hidden,
            activation,
            prefix,
            params,
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )
        if math.prod(h2h_kernel) % 2 == 0:
            raise ArgumentError(f"h2h_kernel must be odd, not {h2h_kernel}")
        padding = tuple(d * (k - 1) // 2 for k, d in zip(h2h_kernel, h2h_dilate, strict=True))
        self._windows = {
            "i2h": {
                "kernel": i2h_kernel,
                "stride": i2h_stride,
                "pad": i2h_pad,
                "dilate": i2h_dilate,
                "layout": conv_layout,
            },
            "h2h": {"kernel": h2h_kernel, "pad": padding, "dilate": h2h_dilate, "layout": conv_layout},
        }
        probe = sym.Convolution(
            sym.Variable("data"), num_filter=num_hidden, name="probe", **self._windows["i2h"]
        )
        self._state = {
            "shape": (0, *probe.infer_shape(data=input_shape)[1][0][1:]),
            "__layout__": conv_layout,
        }
        self._channel_axis = conv_layout.find("C")

    def _projected(self, x: Any, weight: Any, bias: Any, name: str) -> Any:
        return sym.Convolution(
            x,
            weight,
            bias,
            num_filter=self._num_hidden * len(self._gates),
            name=name,
            **self._windows[name[-3:]],
        )


class ConvRNNCell(BaseConvRNNCell):
    _default_prefix = "ConvRNN_"

    def __init__(
        self,
        input_shape: Any,
        num_hidden: int,
        h2h_kernel: Any = (3, 3),
        h2h_dilate: Any = (1, 1),
        i2h_kernel: Any = (3, 3),
        i2h_stride: Any = (1, 1),
        i2h_pad: Any = (1, 1),
        i2h_dilate: Any = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY,
        prefix: str | None = None,
        params: Any = None,
        conv_layout: str = "NCHW",
    ) -> None:
        windows = h2h_kernel, h2h_dilate, i2h_kernel, i2h_stride, i2h_pad, i2h_dilate
        starts = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(
            input_shape,
            num_hidden,
            *windows,
            *starts,
            activation,
            self._default_prefix if prefix is None else prefix,
            params,
            conv_layout,
        )


class ConvLSTMCell(ConvRNNCell):
    _default_prefix, _gates = "ConvLSTM_", LSTMCell._gates


class ConvGRUCell(ConvRNNCell):
    _default_prefix, _gates = "ConvGRU_", GRUCell._gates

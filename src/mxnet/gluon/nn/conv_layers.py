"""Convolution, pooling and padding layers."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from tensorkiln.core.errors import ArgumentError

from ... import symbol
from .._classic import classic
from ..block import HybridBlock
from .activations import Activation

__all__ = [
    "AvgPool1D", "AvgPool2D", "AvgPool3D", "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D",
    "Conv3DTranspose", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D", "GlobalMaxPool1D",
    "GlobalMaxPool2D", "GlobalMaxPool3D", "MaxPool1D", "MaxPool2D", "MaxPool3D", "ReflectionPad2D",
]  # fmt: skip

Sizes = int | Sequence[int]
_LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def per_axis(sizes: Any, rank: int) -> tuple[int, ...]:
    """One size for each of `rank` axes."""
    if isinstance(sizes, Integral | float):
        return (int(sizes),) * rank
    if len(sizes) != rank:
        raise ArgumentError(f"expected a number or {rank} numbers, not {sizes}")
    return tuple(map(int, sizes))


def window_settings(kernel: Sequence[int], strides: Sizes, padding: Sizes, layout: str) -> dict[str, Any]:
    rank = len(kernel)
    if layout not in _LAYOUTS[rank]:
        raise ArgumentError(f"the layout must be one of {_LAYOUTS[rank]}, not {layout!r}")
    return {
        "kernel": kernel,
        "stride": per_axis(strides, rank),
        "pad": per_axis(padding, rank),
        "layout": layout,
    }


def filter_shape(leading: int, per_group: int, kernel: Sequence[int], layout: str) -> tuple[int, ...]:
    return (leading, *kernel, per_group) if layout.endswith("C") else (leading, per_group, *kernel)


def _infer_weight_shape(op_name: str, data_shape: Sequence[int], kwargs: dict[str, Any]) -> Any:
    """The shapes of an operator's arguments. Packages with their own convolution layers import this."""
    return getattr(symbol, op_name)(symbol.var("data", shape=data_shape), **kwargs).infer_shape_partial()[0]


class _Conv(HybridBlock):
    """A convolution, or with `adj`, the extra length of its output, a transposed one."""

    def __init__(
        self, channels: int, kernel_size: Sequence[int], strides: Sizes, padding: Sizes, dilation: Sizes,
        groups: int, layout: str, in_channels: int = 0, activation: str | None = None, use_bias: bool = True,
        weight_initializer: Any = None, bias_initializer: Any = "zeros", op_name: str = "Convolution",
        adj: Sequence[int] | None = None, prefix: str | None = None, params: Any = None,
    ) -> None:  # fmt: skip
        super().__init__(prefix=prefix, params=params)
        if groups < 1 or channels % groups or in_channels % groups:
            raise ArgumentError(
                f"{groups} groups do not divide {in_channels} input and {channels} output channels"
            )
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        self._kwargs = window_settings(kernel_size, strides, padding, layout)
        self._kwargs.update(
            dilate=per_axis(dilation, len(kernel_size)),
            num_filter=channels,
            num_group=groups,
            no_bias=not use_bias,
        )
        if adj is not None:
            self.outpad = self._kwargs["adj"] = adj
        leading, other = (channels, in_channels) if op_name == "Convolution" else (in_channels, channels)
        shape = filter_shape(leading, other // groups, kernel_size, layout)
        with self.name_scope():
            self.weight = self.params.get(
                "weight", shape=shape, init=weight_initializer, allow_deferred_init=True
            )
            self.bias = None
            if use_bias:
                self.bias = self.params.get(
                    "bias", shape=(channels,), init=bias_initializer, allow_deferred_init=True
                )
            self.act = None if activation is None else Activation(activation, prefix=activation + "_")

    def _alias(self) -> str:
        return "conv"

    @classic
    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        operands = (x, weight) if bias is None else (x, weight, bias)
        y = getattr(F, self._op_name)(*operands, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def __repr__(self) -> str:
        settings, shape = self._kwargs, self.weight.shape
        parts = [
            f"{shape[1] or None} -> {shape[0]}",
            f"kernel_size={settings['kernel']}",
            f"stride={settings['stride']}",
        ]
        parts += [f"padding={settings['pad']}"] * any(settings["pad"])
        parts += [f"dilation={settings['dilate']}"] * (max(settings["dilate"]) > 1)
        parts += [f"groups={settings['num_group']}"] * (settings["num_group"] > 1)
        parts += ["bias=False"] * (self.bias is None) + [repr(self.act)] * (self.act is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


class _Pooling(HybridBlock):
    def __init__(
        self, pool_size: Sequence[int], strides: Sizes | None, padding: Sizes, ceil_mode: bool,
        global_pool: bool, pool_type: str, layout: str, count_include_pad: bool | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        self._kwargs = window_settings(pool_size, pool_size if strides is None else strides, padding, layout)
        self._kwargs.update(
            global_pool=global_pool, pool_type=pool_type, pooling_convention="full" if ceil_mode else "valid"
        )
        if count_include_pad is not None:
            self._kwargs["count_include_pad"] = count_include_pad

    def _alias(self) -> str:
        return "pool"

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return (
            "{}(size={kernel}, stride={stride}, padding={pad}, ceil_mode={}, global_pool={global_pool}, "
            "pool_type={pool_type}, layout={layout})"
        ).format(type(self).__name__, self._kwargs["pooling_convention"] == "full", **self._kwargs)


class Conv1D(_Conv):
    """Convolution over one axis."""

    def __init__(
        self, channels: int, kernel_size: Sizes, strides: Sizes = 1, padding: Sizes = 0,
        dilation: Sizes = 1, groups: int = 1, layout: str = "NCW",
        activation: str | None = None, use_bias: bool = True, weight_initializer: Any = None,
        bias_initializer: Any = "zeros", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            channels, per_axis(kernel_size, 1), strides, padding, dilation, groups, layout, in_channels,
            activation, use_bias, weight_initializer, bias_initializer, **kwargs,
        )  # fmt: skip


class Conv2D(_Conv):
    """Convolution over two axes."""

    def __init__(
        self, channels: int, kernel_size: Sizes, strides: Sizes = (1, 1), padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1), groups: int = 1, layout: str = "NCHW",
        activation: str | None = None, use_bias: bool = True, weight_initializer: Any = None,
        bias_initializer: Any = "zeros", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            channels, per_axis(kernel_size, 2), strides, padding, dilation, groups, layout, in_channels,
            activation, use_bias, weight_initializer, bias_initializer, **kwargs,
        )  # fmt: skip


class Conv3D(_Conv):
    """Convolution over three axes."""

    def __init__(
        self, channels: int, kernel_size: Sizes, strides: Sizes = (1, 1, 1), padding: Sizes = (0, 0, 0),
        dilation: Sizes = (1, 1, 1), groups: int = 1, layout: str = "NCDHW",
        activation: str | None = None, use_bias: bool = True, weight_initializer: Any = None,
        bias_initializer: Any = "zeros", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            channels, per_axis(kernel_size, 3), strides, padding, dilation, groups, layout, in_channels,
            activation, use_bias, weight_initializer, bias_initializer, **kwargs,
        )  # fmt: skip


class Conv1DTranspose(_Conv):
    """Transposed convolution over one axis."""

    def __init__(
        self, channels: int, kernel_size: Sizes, strides: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, dilation: Sizes = 1, groups: int = 1, layout: str = "NCW",
        activation: str | None = None, use_bias: bool = True, weight_initializer: Any = None,
        bias_initializer: Any = "zeros", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            channels, per_axis(kernel_size, 1), strides, padding, dilation, groups, layout, in_channels,
            activation, use_bias, weight_initializer, bias_initializer,
            "Deconvolution", per_axis(output_padding, 1), **kwargs,
        )  # fmt: skip


class Conv2DTranspose(_Conv):
    """Transposed convolution over two axes."""

    def __init__(
        self, channels: int, kernel_size: Sizes, strides: Sizes = (1, 1), padding: Sizes = (0, 0),
        output_padding: Sizes = (0, 0), dilation: Sizes = (1, 1), groups: int = 1, layout: str = "NCHW",
        activation: str | None = None, use_bias: bool = True, weight_initializer: Any = None,
        bias_initializer: Any = "zeros", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            channels, per_axis(kernel_size, 2), strides, padding, dilation, groups, layout, in_channels,
            activation, use_bias, weight_initializer, bias_initializer,
            "Deconvolution", per_axis(output_padding, 2), **kwargs,
        )  # fmt: skip


class Conv3DTranspose(_Conv):
    """Transposed convolution over three axes."""

    def __init__(
        self, channels: int, kernel_size: Sizes, strides: Sizes = (1, 1, 1), padding: Sizes = (0, 0, 0),
        output_padding: Sizes = (0, 0, 0), dilation: Sizes = (1, 1, 1), groups: int = 1,
        layout: str = "NCDHW", activation: str | None = None, use_bias: bool = True,
        weight_initializer: Any = None, bias_initializer: Any = "zeros", in_channels: int = 0, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(
            channels, per_axis(kernel_size, 3), strides, padding, dilation, groups, layout, in_channels,
            activation, use_bias, weight_initializer, bias_initializer,
            "Deconvolution", per_axis(output_padding, 3), **kwargs,
        )  # fmt: skip


class MaxPool1D(_Pooling):
    """The largest value of each window over one axis."""

    def __init__(
        self, pool_size: Sizes = 2, strides: Sizes | None = None, padding: Sizes = 0,
        layout: str = "NCW", ceil_mode: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        size = per_axis(pool_size, 1)
        super().__init__(size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class MaxPool2D(_Pooling):
    """The largest value of each window over two axes."""

    def __init__(
        self, pool_size: Sizes = (2, 2), strides: Sizes | None = None, padding: Sizes = 0,
        layout: str = "NCHW", ceil_mode: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        size = per_axis(pool_size, 2)
        super().__init__(size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class MaxPool3D(_Pooling):
    """The largest value of each window over three axes."""

    def __init__(
        self, pool_size: Sizes = (2, 2, 2), strides: Sizes | None = None, padding: Sizes = 0,
        ceil_mode: bool = False, layout: str = "NCDHW", **kwargs: Any,
    ) -> None:  # fmt: skip
        size = per_axis(pool_size, 3)
        super().__init__(size, strides, padding, ceil_mode, False, "max", layout, **kwargs)


class AvgPool1D(_Pooling):
    """The mean of each window over one axis."""

    def __init__(
        self, pool_size: Sizes = 2, strides: Sizes | None = None, padding: Sizes = 0,
        layout: str = "NCW", ceil_mode: bool = False, count_include_pad: bool = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        size = per_axis(pool_size, 1)
        super().__init__(size, strides, padding, ceil_mode, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool2D(_Pooling):
    """The mean of each window over two axes."""

    def __init__(
        self, pool_size: Sizes = (2, 2), strides: Sizes | None = None, padding: Sizes = 0,
        ceil_mode: bool = False, layout: str = "NCHW", count_include_pad: bool = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        size = per_axis(pool_size, 2)
        super().__init__(size, strides, padding, ceil_mode, False, "avg", layout, count_include_pad, **kwargs)


class AvgPool3D(_Pooling):
    """The mean of each window over three axes."""

    def __init__(
        self, pool_size: Sizes = (2, 2, 2), strides: Sizes | None = None, padding: Sizes = 0,
        ceil_mode: bool = False, layout: str = "NCDHW", count_include_pad: bool = True, **kwargs: Any,
    ) -> None:  # fmt: skip
        size = per_axis(pool_size, 3)
        super().__init__(size, strides, padding, ceil_mode, False, "avg", layout, count_include_pad, **kwargs)


class GlobalMaxPool1D(_Pooling):
    """The largest value of each channel over one axis."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__((1,), None, 0, True, True, "max", layout, **kwargs)


class GlobalMaxPool2D(_Pooling):
    """The largest value of each channel over two axes."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__((1, 1), None, 0, True, True, "max", layout, **kwargs)


class GlobalMaxPool3D(_Pooling):
    """The largest value of each channel over three axes."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__((1, 1, 1), None, 0, True, True, "max", layout, **kwargs)


class GlobalAvgPool1D(_Pooling):
    """The mean of each channel over one axis."""

    def __init__(self, layout: str = "NCW", **kwargs: Any) -> None:
        super().__init__((1,), None, 0, True, True, "avg", layout, **kwargs)


class GlobalAvgPool2D(_Pooling):
    """The mean of each channel over two axes."""

    def __init__(self, layout: str = "NCHW", **kwargs: Any) -> None:
        super().__init__((1, 1), None, 0, True, True, "avg", layout, **kwargs)


class GlobalAvgPool3D(_Pooling):
    """The mean of each channel over three axes."""

    def __init__(self, layout: str = "NCDHW", **kwargs: Any) -> None:
        super().__init__((1, 1, 1), None, 0, True, True, "avg", layout, **kwargs)


class ReflectionPad2D(HybridBlock):
    """Pads images with their mirror images, by one width or by eight: before and after each axis."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._padding = (
            (0,) * 4 + per_axis(padding, 4) if isinstance(padding, Integral) else per_axis(padding, 8)
        )

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)

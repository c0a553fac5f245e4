"""Quantization parameters, and simulated quantization as functions."""

import enum
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops import fake_quant
from tensorkiln.prims import elementwise

from ..autodiff import Function
from ..core.tensor.dtype import QuantDtypeMeta, create_quantized_dtype, dtype_meta_of
from ..core.tensor.promotion import as_value, promote
from ..tensor import Tensor, wrap


class QuantMode(enum.Enum):
    """Whether zero is stored as 0, or as a zero point that fits the range."""

    SYMMERTIC = 1
    ASYMMERTIC = 2


class QParams:
    """How a tensor is to be quantized. `scale` and `zero_point` are tensors, or None."""

    __slots__ = ("dtype_meta", "mode", "scale", "zero_point")
    _fields: tuple[str, ...] = ("mode", "dtype_meta", "scale", "zero_point")

    def __init__(
        self, mode: QuantMode | None, dtype_meta: QuantDtypeMeta | None, scale: Any, zero_point: Any
    ) -> None:
        self.mode = mode
        self.dtype_meta = dtype_meta
        self.scale = scale
        self.zero_point = zero_point

    def update(self, qparams: "QParams") -> None:
        """Take on the settings of `qparams`."""
        for name in self._fields:
            setattr(self, name, getattr(qparams, name))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QParams) or self._fields != other._fields:
            return False
        pairs = [(getattr(self, name), getattr(other, name)) for name in self._fields]
        return all(_plain(ours) == _plain(theirs) for ours, theirs in pairs)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"QParams({', '.join(f'{name}={getattr(self, name)}' for name in self._fields)})"


class LSQParams(QParams):
    """`QParams` with the factor for the gradient of the scale."""

    __slots__ = ("grad_scale",)
    _fields = (*QParams._fields, "grad_scale")

    def __init__(
        self,
        mode: QuantMode | None,
        dtype_meta: QuantDtypeMeta | None,
        scale: Any,
        zero_point: Any,
        grad_scale: Any,
    ) -> None:
        super().__init__(mode, dtype_meta, scale, zero_point)
        self.grad_scale = grad_scale


def _plain(setting: Any) -> Any:
    return setting.tolist() if hasattr(setting, "tolist") else setting


def create_qparams(
    mode: QuantMode = QuantMode.SYMMERTIC,
    dtype_meta: str | QuantDtypeMeta | None = None,
    scale: Any = None,
    zero_point: Any = None,
) -> QParams:
    """`QParams`, with the dtype perhaps given by name."""
    return QParams(mode, None if dtype_meta is None else dtype_meta_of(dtype_meta), scale, zero_point)


class QParamsModuleMixin(ABC):
    """For modules that decide how a tensor is quantized."""

    @abstractmethod
    def get_qparams(self) -> Any:
        """The `QParams` as they stand."""

    def get_quantized_dtype(self) -> DType:
        """The dtype that `get_qparams` describes."""
        qparams = self.get_qparams()
        if qparams is None or qparams.scale is None:
            raise ArgumentError(f"{type(self).__name__} has no scale yet")
        zero = None if qparams.zero_point is None else float(qparams.zero_point)
        if not zero and not qparams.dtype_meta.is_unsigned:
            zero = None
        return create_quantized_dtype(qparams.dtype_meta, float(qparams.scale), zero)


class Round(Function):
    """Rounding, which lets the gradient through unchanged."""

    def forward(self, x: Tensor) -> Tensor:
        return round(x)

    def backward(self, output_grads: Tensor) -> Tensor:
        return output_grads


def register_method_to_class(cls: type) -> Callable[[Any], Any]:
    """A decorator that also makes a function, or a `functools.partial`, a method of `cls`."""

    def register(function: Any) -> Any:
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            return function(self, *args, **kwargs)

        named = function.func if isinstance(function, functools.partial) else function
        setattr(cls, named.__name__, functools.update_wrapper(method, named))
        return function

    return register


def fake_quant_tensor(inp: Tensor, qparams: QParams) -> Tensor:
    """The floats that `inp` would become if it were quantized. Saturated ones get no gradient."""
    if qparams is None or qparams.dtype_meta is None or qparams.scale is None:
        raise ArgumentError(f"fake_quant_tensor: needs qparams with a dtype and a scale, not {qparams}")
    asymmetric = qparams.mode == QuantMode.ASYMMERTIC and qparams.zero_point is not None
    operands = promote(inp, qparams.scale, qparams.zero_point if asymmetric else 0, floating=True)
    return wrap(fake_quant.fake_quant(qparams.dtype_meta.qmin, qparams.dtype_meta.qmax)(*operands))


def fake_quant_bias(bias: Tensor | None, inp: Tensor, w_qat: Tensor) -> Tensor | None:
    """Round `bias` to the product of the scales of `inp` and `w_qat`, if both have one."""
    if bias is None or inp.qparams.scale is None or w_qat.qparams.scale is None:
        return bias
    qparams = create_qparams(dtype_meta="qint32", scale=inp.qparams.scale * w_qat.qparams.scale)
    out = fake_quant_tensor(bias, qparams)
    out.qparams.update(qparams)
    return out


def tqt_forward(qmin: int, qmax: int, inp: Tensor, scale: Tensor) -> Tensor:
    """Simulated quantization with the step `2 ** scale`, and a gradient for `scale`."""
    x, exponent = promote(inp, scale, floating=True)
    return wrap(fake_quant.trained_threshold(qmin, qmax)(x, elementwise.power(2, exponent)))


def lsq_forward(
    qmin: int, qmax: int, inp: Tensor, step_size: Tensor, zero_point: Any = None, scale_grad: Any = None
) -> Tensor:
    """Simulated quantization with a gradient for `step_size`, which `scale_grad` multiplies."""
    x, step, zero = promote(inp, step_size, 0 if zero_point is None else zero_point, floating=True)
    if scale_grad is not None:
        step = fake_quant.scale_gradient(step, as_value(scale_grad, step.dtype))
    return wrap(fake_quant.learned_step(qmin, qmax)(x, step, zero))

"""Modules that simulate quantization in floats."""

import math
import operator
from typing import Any

from tensorkiln.core import host_state
from tensorkiln.core.errors import ArgumentError

from ..core.tensor.dtype import QuantDtypeMeta, dtype_meta_of
from ..functional.elemwise import abs as absolute
from ..functional.elemwise import log
from ..logger import get_logger
from ..module.module import Module
from ..tensor import Parameter, Tensor
from .utils import (
    LSQParams,
    QParams,
    QParamsModuleMixin,
    QuantMode,
    create_qparams,
    fake_quant_tensor,
    lsq_forward,
    tqt_forward,
)

logger = get_logger(__name__)


def without_narrow_range(options: dict[str, Any]) -> dict[str, Any]:
    """MegEngine 1.x warns about this option of earlier releases, and drops it."""
    if options.pop("narrow_range", None) is not None:
        logger.warning('narrow_range has no effect; use dtype="qint8_narrow"')
    return options


_enabled = operator.attrgetter("enabled")


def is_enabled(owner: Any) -> bool:
    host_state.depend_on(owner, _enabled)
    return bool(owner.enabled)


def check_dtype(owner: Any, qparams: QParams | None) -> QParams:
    if qparams is None or qparams.dtype_meta != owner.dtype:
        given = "none; it needs an observer" if qparams is None else getattr(qparams.dtype_meta, "name", None)
        raise ArgumentError(
            f"{type(owner).__name__} needs qparams for {owner.dtype.name}, but was given {given}"
        )
    return qparams


class _FakeQuantize(Module):
    """The base of simulators, which pass their input through while they are disabled."""

    def __init__(self, dtype: str | QuantDtypeMeta, enable: bool = True, **kwargs: Any) -> None:
        super().__init__(**without_narrow_range(kwargs))
        self.dtype = dtype_meta_of(dtype)
        self.qmin = self.dtype.qmin
        self.qmax = self.dtype.qmax
        self.enabled = enable

    def enable(self) -> None:
        """Simulate quantization."""
        self.enabled = True

    def disable(self) -> None:
        """Pass the input through."""
        self.enabled = False

    def fake_quant_forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        """The result while enabled."""
        raise NotImplementedError(f"{type(self).__name__} must define fake_quant_forward")

    def normal_forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        """The result while disabled."""
        return inp

    def forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        return (self.fake_quant_forward if is_enabled(self) else self.normal_forward)(inp, qparams=qparams)


class FakeQuantize(_FakeQuantize):
    """Rounds with the `qparams` that an observer found."""

    def fake_quant_forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        return fake_quant_tensor(inp, check_dtype(self, qparams))


def _scale_in(owner: Module, qparams: QParams) -> Tensor:
    if qparams.scale is None:
        raise ArgumentError(f"{type(owner).__name__}.set_qparams: the qparams have no scale")
    return Tensor(qparams.scale, "float32").detach()


class TQT(_FakeQuantize, QParamsModuleMixin):
    """Trained quantization thresholds: the parameter `scale` is the log2 of the step."""

    def __init__(self, dtype: str | QuantDtypeMeta, enable: bool = True, **kwargs: Any) -> None:
        super().__init__(dtype, enable, **kwargs)
        self.scale = Parameter(0.0)

    def fake_quant_forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        return tqt_forward(self.qmin, self.qmax, inp, self.scale)

    def set_qparams(self, qparams: QParams) -> None:
        """Start from the scale of symmetric `qparams`."""
        if qparams.mode != QuantMode.SYMMERTIC:
            raise ArgumentError(f"TQT is symmetric, but the qparams have mode {qparams.mode}")
        self.scale[...] = log(_scale_in(self, qparams)) / math.log(2)

    def get_qparams(self) -> QParams:
        return create_qparams(QuantMode.SYMMERTIC, self.dtype, 2**self.scale)


class LSQ(_FakeQuantize, QParamsModuleMixin):
    """Learned step size quantization: the step is `abs(step_size) + eps`."""

    def __init__(
        self, dtype: str | QuantDtypeMeta, enable: bool = True, eps: float = 1e-5, **kwargs: Any
    ) -> None:
        super().__init__(dtype, enable, **kwargs)
        self.eps = Tensor(eps, "float32")
        self.step_size = Parameter(1.0)
        self.mode: QuantMode | None = None
        self.zero_point = Tensor(0.0)
        self.grad_scale = Tensor(1.0)

    def fake_quant_forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        step = absolute(self.step_size) + self.eps
        return lsq_forward(self.qmin, self.qmax, inp, step, self.zero_point, self.grad_scale)

    def set_qparams(self, qparams: QParams) -> None:
        """Start from the scale and zero point of `qparams`, and from its `grad_scale` if it has one."""
        scale = _scale_in(self, qparams)
        if not float(scale.min()) > float(self.eps):
            raise ArgumentError(f"LSQ.set_qparams: the scale {scale.tolist()} must be above eps")
        self.mode = qparams.mode
        self.zero_point = Tensor(qparams.zero_point if self.mode == QuantMode.ASYMMERTIC else 0.0, "float32")
        self.step_size._reset(scale - self.eps)
        if (factor := getattr(qparams, "grad_scale", None)) is not None:
            self.grad_scale = Tensor(factor, "float32")

    def get_qparams(self) -> LSQParams:
        step = absolute(self.step_size.detach()) + self.eps
        return LSQParams(self.mode, self.dtype, step, self.zero_point, self.grad_scale)

"""The base class of layers that simulate quantization."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from tensorkiln.core.errors import ArgumentError

from ...quantization.qconfig import QConfig
from ...quantization.utils import fake_quant_bias
from ...tensor import Tensor
from ..module import Module


class QATModule(Module):
    """A float layer whose weight and result are observed, and rounded as quantization will round them."""

    with_weight: ClassVar[bool] = True
    with_act: ClassVar[bool] = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.weight_observer: Any = None
        self.act_observer: Any = None
        self.weight_fake_quant: Any = None
        self.act_fake_quant: Any = None

    def __repr__(self) -> str:
        return f"QAT.{super().__repr__()}"

    def set_qconfig(self, qconfig: QConfig) -> None:
        """Make new observers and simulators."""
        for role in ["act"] * self.with_act + ["weight"] * self.with_weight:
            for name in f"{role}_observer", f"{role}_fake_quant":
                factory = getattr(qconfig, name)
                setattr(self, name, None if factory is None else factory())

    def set_fake_quant(self, enable: bool) -> None:
        """Switch the rounding on or off."""
        _switch(enable, self.act_fake_quant, self.weight_fake_quant)

    def set_observer(self, enable: bool) -> None:
        """Switch the observers on or off."""
        _switch(enable, self.act_observer, self.weight_observer)

    def apply_quant_weight(self, target: Tensor) -> Tensor:
        """Observe and round a weight."""
        return _simulate(target, self.weight_fake_quant, self.weight_observer)

    def apply_quant_activation(self, target: Tensor) -> Tensor:
        """Observe and round a result."""
        return _simulate(target, self.act_fake_quant, self.act_observer)

    def apply_quant_bias(self, target: Tensor | None, inp: Tensor, w_qat: Tensor) -> Tensor | None:
        """Round a bias to the product of the scales of `inp` and `w_qat`, if weights are being rounded."""
        rounds = self.weight_fake_quant is not None and self.weight_fake_quant.enabled
        return fake_quant_bias(target, inp, w_qat) if rounds else target

    def _decider(self, role: str, method: str) -> Any:
        """A simulator that learns its scale has the last word."""
        parts = getattr(self, f"{role}_fake_quant"), getattr(self, f"{role}_observer")
        return next((part for part in parts if hasattr(part, method)), None)

    def _ask(self, role: str, method: str) -> Any:
        decider = self._decider(role, method)
        return None if decider is None else getattr(decider, method)()

    def get_weight_dtype(self) -> Any:
        """The quantized dtype for the weight, or None."""
        return self._ask("weight", "get_quantized_dtype")

    def get_activation_dtype(self) -> Any:
        """The quantized dtype for the result, or None."""
        return self._ask("act", "get_quantized_dtype")

    def get_weight_qparams(self) -> Any:
        """The `QParams` for the weight, or None."""
        return self._ask("weight", "get_qparams")

    def get_activation_qparams(self) -> Any:
        """The `QParams` for the result, or None."""
        return self._ask("act", "get_qparams")

    def _settled_dtype(self, role: str) -> Any:
        """The dtype for "weight" or "act", which must rest on some data."""
        decider = self._decider(role, "get_quantized_dtype")
        owner = self._label()
        if decider is None:
            raise ArgumentError(f"{owner} has no {role}_observer; give it a qconfig")
        if not getattr(decider, "_has_seen_data", lambda: True)():
            raise ArgumentError(
                f"the {role}_observer of {owner} has seen no data; run the model with its observers enabled, "
                "or load a state dict from such a run"
            )
        dtype = self.get_weight_dtype() if role == "weight" else self.get_activation_dtype()
        if not 0 < (scale := dtype.metadata["mgb_dtype"]["scale"]) < float("inf"):
            raise ArgumentError(f"the {role} scale of {owner} is {scale}; its data were not finite")
        return dtype

    @classmethod
    @abstractmethod
    def from_float_module(cls, float_module: Any) -> Self:
        """The counterpart of a float layer, which shares its parameters."""


def _switch(enable: bool, *parts: Any) -> None:
    for part in parts:
        if part is not None:
            part.enable() if enable else part.disable()


def _simulate(target: Tensor, fake_quant: Any, observer: Any) -> Tensor:
    qparams = None
    if observer is not None:
        target, qparams = observer(target), observer.get_qparams()
    if fake_quant is not None:
        target = fake_quant(target, qparams)
        if hasattr(fake_quant, "get_qparams"):
            qparams = fake_quant.get_qparams()
    if qparams is not None:
        target.qparams.update(qparams)
    return target


def settings_of(layer: Any, *names: str) -> dict[str, Any]:
    """Keywords for the constructor of another form of `layer`."""
    return {name: getattr(layer, name) for name in (*names, "name")}


_CONVOLUTION = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")
CONV_SETTINGS = (*_CONVOLUTION, "conv_mode", "compute_mode", "padding_mode")
CONV_TRANSPOSE_SETTINGS = (*_CONVOLUTION, "conv_mode", "compute_mode", "output_padding")
LINEAR_SETTINGS = ("in_features", "out_features", "compute_mode")
BATCH_MATMUL_SETTINGS = ("batch", "in_features", "out_features", "nonlinear_mode")


class WeightedQATModule(QATModule):
    """A layer with a `weight` and a `bias` of its own, and the constructor arguments in `_settings`."""

    _settings: ClassVar[tuple[str, ...]]
    weight: Any
    bias: Any

    def _rounded_parameters(self, inp: Tensor) -> tuple[Tensor, Tensor | None]:
        weight = self.apply_quant_weight(self.weight)
        return weight, self.apply_quant_bias(self.bias, inp, weight)

    @classmethod
    def from_float_module(cls, float_module: Any) -> Self:
        made = cls(**settings_of(float_module, *cls._settings))
        made.weight, made.bias = float_module.weight, float_module.bias
        return made

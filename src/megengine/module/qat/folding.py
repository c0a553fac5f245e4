"""Simulated quantization of a layer whose batch norm will be folded into it."""

from typing import Any, ClassVar, Self

from ...functional.elemwise import sqrt
from ...functional.tensor import where
from ...tensor import Tensor
from ...utils.bn_fusion import fold_weight_bias
from .module import QATModule, settings_of


class FoldingQATModule(QATModule):
    """It is the folded weight that is observed and rounded."""

    # The attribute that holds the layer, the layer's method that takes other parameters, and its settings.
    _layer_name: ClassVar[str]
    _layer_method: ClassVar[str]
    _settings: ClassVar[tuple[str, ...]]
    bn: Any

    @property
    def _layer(self) -> Any:
        return getattr(self, self._layer_name)

    def get_batch_mean_var(self, inp: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of each channel."""
        axes = (0, *range(2, inp.ndim))
        mean = inp.mean(axes, keepdims=True)
        return mean, ((inp - mean) ** 2).mean(axes, keepdims=True)

    def update_running_mean_and_running_var(
        self, bn_mean: Tensor, bn_var: Tensor, num_elements_per_channel: float
    ) -> None:
        """Move the batch norm's running statistics towards those of a batch."""
        unbiased = bn_var * (num_elements_per_channel / (num_elements_per_channel - 1))
        for running, new in (self.bn.running_mean, bn_mean), (self.bn.running_var, unbiased):
            running._reset(
                running * self.bn.momentum + new.detach().reshape(running.shape) * (1 - self.bn.momentum)
            )

    def fold_weight_bias(self, bn_mean: Tensor | None, bn_var: Tensor | None) -> tuple[Tensor, Tensor]:
        """The rounded weight, and the bias, of the one layer that these statistics give."""
        layer, bn, transposed = self._layer, self.bn, self._layer_name == "conv_transpose2d"
        weight, bias = fold_weight_bias(
            layer.weight, layer.bias, bn.weight, bn.bias, bn_mean, bn_var, bn.eps, transposed
        )
        return self.apply_quant_weight(weight), bias

    def _simulate_folded(self, inp: Tensor, approx: bool) -> Tensor:
        layer, bn = self._layer, self.bn
        apply = getattr(layer, self._layer_method)
        mean, variance = bn.running_mean, bn.running_var
        if self.training and not approx:
            plain = layer(inp)
            mean, variance = self.get_batch_mean_var(plain)
            self.update_running_mean_and_running_var(mean, variance, plain.size / plain.shape[1])
        weight, bias = self.fold_weight_bias(mean, variance)
        if not (self.training and approx):
            return apply(inp, weight, self.apply_quant_bias(bias, inp, weight))  # type: ignore[no-any-return]
        # The running statistics serve only to round the weight. With that undone, batch norm runs as usual.
        factor = 1.0 / sqrt((Tensor(1.0) if variance is None else variance) + bn.eps)
        factor = factor if bn.weight is None else bn.weight * factor
        scaled = apply(inp, weight, None)
        plain = scaled / where(factor == 0, 1, factor).reshape(-1, *[1] * (scaled.ndim - 2))
        return bn(plain if layer.bias is None else plain + layer.bias)  # type: ignore[no-any-return]

    @classmethod
    def from_float_module(cls, float_module: Any) -> Self:
        layer = getattr(float_module, cls._layer_name)
        options = {
            **settings_of(layer, *cls._settings),
            "name": float_module.name,
            "bias": layer.bias is not None,
        }
        made = cls(**options)
        made._layer.weight, made._layer.bias, made.bn = layer.weight, layer.bias, float_module.bn
        return made

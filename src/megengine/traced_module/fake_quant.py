"""Fake quantization with fixed parameters."""

from typing import Any

from tensorkiln.core.errors import ArgumentError

from ..core.tensor.dtype import QuantDtypeMeta
from ..quantization.fake_quant import _FakeQuantize, check_dtype
from ..quantization.utils import QParams, QParamsModuleMixin, fake_quant_tensor
from ..tensor import Tensor


class FakeQuantize(_FakeQuantize, QParamsModuleMixin):
    """Rounds by the parameters that `set_qparams` gave it, and so needs no observer."""

    def __init__(self, dtype: str | QuantDtypeMeta, enable: bool = True, **kwargs: Any) -> None:
        super().__init__(dtype, enable, **kwargs)
        self.qparams: QParams | None = None

    def fake_quant_forward(self, inp: Tensor, qparams: QParams | None = None) -> Tensor:
        return fake_quant_tensor(inp, check_dtype(self, self.qparams if qparams is None else qparams))

    def get_qparams(self) -> QParams | None:
        return self.qparams

    def set_qparams(self, qparams: QParams) -> None:
        """Round by `qparams` from now on."""
        if qparams.scale is None:
            raise ArgumentError("FakeQuantize.set_qparams: the qparams have no scale")
        if qparams.dtype_meta is None:
            qparams.dtype_meta = self.dtype
        self.qparams = check_dtype(self, qparams)

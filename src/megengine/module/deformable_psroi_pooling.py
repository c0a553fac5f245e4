"""Pooling of regions whose bins move by learned shifts."""

from typing import Any

from ..functional.vision import deformable_psroi_pooling
from ..tensor import Tensor
from .module import Module


class DeformablePSROIPooling(Module):
    """`functional.deformable_psroi_pooling` with fixed settings."""

    def __init__(
        self,
        no_trans: bool,
        part_size: int,
        pooled_h: int,
        pooled_w: int,
        sample_per_part: int,
        spatial_scale: float,
        trans_std: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.no_trans = no_trans
        self.part_size = part_size
        self.pooled_h = pooled_h
        self.pooled_w = pooled_w
        self.sample_per_part = sample_per_part
        self.spatial_scale = spatial_scale
        self.trans_std = trans_std

    def forward(self, inp: Tensor, rois: Tensor, trans: Tensor) -> Tensor:
        sizes = self.part_size, self.pooled_h, self.pooled_w, self.sample_per_part
        return deformable_psroi_pooling(
            inp, rois, trans, self.no_trans, *sizes, self.spatial_scale, self.trans_std
        )

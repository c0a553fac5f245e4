"""Inception v3."""

from typing import Any

from ... import nn
from ...block import HybridBlock
from ...contrib.nn import HybridConcurrent
from ...nn.conv_layers import per_axis
from ._shared import Classifier, chain, with_weights

__all__ = ["Inception3", "inception_v3"]


def _conv(width: int, kernel: Any = 1, stride: int = 1, same: bool = True) -> HybridBlock:
    padding = [size // 2 if same and stride == 1 else 0 for size in per_axis(kernel, 2)]
    conv = nn.Conv2D(width, kernel, stride, padding, use_bias=False)
    return chain(conv, nn.BatchNorm(epsilon=0.001), nn.Activation("relu"))


def _side_by_side(*branches: HybridBlock) -> HybridBlock:
    block = HybridConcurrent(axis=1, prefix="")
    block.add(*branches)
    return block


def _smoothed(width: int) -> HybridBlock:
    return chain(nn.AvgPool2D(3, 1, padding=1), _conv(width))


def _mixed_a(pooled: int) -> list[HybridBlock]:
    return [
        chain(_conv(64)),
        chain(_conv(48), _conv(64, 5)),
        chain(_conv(64), _conv(96, 3), _conv(96, 3)),
        _smoothed(pooled),
    ]


def _reduce_b() -> list[HybridBlock]:
    return [
        chain(_conv(384, 3, 2)),
        chain(_conv(64), _conv(96, 3), _conv(96, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _mixed_c(width: int) -> list[HybridBlock]:
    wide, tall = (1, 7), (7, 1)
    return [
        chain(_conv(192)),
        chain(_conv(width), _conv(width, wide), _conv(192, tall)),
        chain(_conv(width), _conv(width, tall), _conv(width, wide), _conv(width, tall), _conv(192, wide)),
        _smoothed(192),
    ]


def _reduce_d() -> list[HybridBlock]:
    return [
        chain(_conv(192), _conv(320, 3, 2)),
        chain(_conv(192), _conv(192, (1, 7)), _conv(192, (7, 1)), _conv(192, 3, 2)),
        chain(nn.MaxPool2D(3, 2)),
    ]


def _mixed_e() -> list[HybridBlock]:
    def crossed() -> HybridBlock:
        return _side_by_side(chain(_conv(384, (1, 3))), chain(_conv(384, (3, 1))))

    return [
        chain(_conv(320)),
        chain(chain(_conv(384)), crossed()),
        chain(chain(_conv(448), _conv(384, 3)), crossed()),
        _smoothed(192),
    ]


_STAGES: list[tuple[Any, ...]] = [
    ("A1", _mixed_a, 32), ("A2", _mixed_a, 64), ("A3", _mixed_a, 64), ("B", _reduce_b), ("C1", _mixed_c, 128),
    ("C2", _mixed_c, 160), ("C3", _mixed_c, 160), ("C4", _mixed_c, 192), ("D", _reduce_d), ("E1", _mixed_e),
    ("E2", _mixed_e),
]  # fmt: skip


class Inception3(Classifier):
    """Inception v3, for images of 299 by 299 pixels."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(_conv(32, 3, 2), _conv(32, 3, same=False), _conv(64, 3), nn.MaxPool2D(3, 2))
            self.features.add(_conv(80), _conv(192, 3, same=False), nn.MaxPool2D(3, 2))
            for name, branches, *settings in _STAGES:
                stage = HybridConcurrent(axis=1, prefix=name + "_")
                with stage.name_scope():
                    stage.add(*branches(*settings))
                self.features.add(stage)
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> Inception3:
    """Inception v3."""
    return with_weights(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)

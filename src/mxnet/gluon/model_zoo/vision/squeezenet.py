"""SqueezeNets."""

from typing import Any

from ... import nn
from ...block import HybridBlock
from ...contrib.nn import HybridConcurrent
from ._shared import Classifier, chain, with_weights

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The first convolution's channels and kernel, and the squeezed widths of the fire modules between poolings.
_VERSIONS = {
    "1.0": (96, 7, [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1.1": (64, 3, [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


def _rectified(width: int, kernel: int) -> HybridBlock:
    return chain(nn.Conv2D(width, kernel, padding=kernel // 2), nn.Activation("relu"))


def _fire(width: int) -> HybridBlock:
    squeeze, expand = _rectified(width, 1), HybridConcurrent(axis=1, prefix="")
    expand.add(_rectified(4 * width, 1), _rectified(4 * width, 3))
    return chain(squeeze, expand)


class SqueezeNet(Classifier):
    """SqueezeNet, in `version` "1.0" or the cheaper "1.1"."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if version not in _VERSIONS:
            raise ValueError(f"SqueezeNet has versions '1.0' and '1.1', not {version!r}")
        width, kernel, stages = _VERSIONS[version]
        with self.name_scope():
            self.features = chain(nn.Conv2D(width, kernel, strides=2), nn.Activation("relu"))
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True), *map(_fire, stage))
            self.features.add(nn.Dropout(0.5))
            self.output = chain(nn.Conv2D(classes, 1), nn.Activation("relu"), nn.AvgPool2D(13), nn.Flatten())


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> SqueezeNet:
    """The SqueezeNet of this version."""
    return with_weights(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


def squeezenet1_0(**kwargs: Any) -> SqueezeNet:
    """SqueezeNet 1.0."""
    return get_squeezenet("1.0", **kwargs)


def squeezenet1_1(**kwargs: Any) -> SqueezeNet:
    """SqueezeNet 1.1."""
    return get_squeezenet("1.1", **kwargs)

"""Residual networks: version 1 normalizes after each convolution, and version 2 before."""

from collections.abc import Sequence
from typing import Any

from ... import nn
from ..._classic import classic
from ...block import HybridBlock
from ._shared import Classifier, chain, with_weights

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]


def _conv3x3(channels: int, stride: int, in_channels: int) -> nn.Conv2D:
    return nn.Conv2D(channels, 3, stride, padding=1, use_bias=False, in_channels=in_channels)


def _projection(channels: int, stride: int, in_channels: int) -> nn.Conv2D:
    return nn.Conv2D(channels, 1, stride, use_bias=False, in_channels=in_channels)


class _BlockV1(HybridBlock):
    body: HybridBlock
    downsample: HybridBlock | None
    # The order of the sum decides that of the symbol's arguments.
    _shortcut_first = False

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        y, shortcut = self.body(x), x if self.downsample is None else self.downsample(x)
        return F.Activation(shortcut + y if self._shortcut_first else y + shortcut, act_type="relu")


class BasicBlockV1(_BlockV1):
    """Two convolutions beside a shortcut."""

    _shortcut_first = True

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.body = chain(_conv3x3(channels, stride, in_channels), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(_conv3x3(channels, 1, channels), nn.BatchNorm())
        self.downsample = (
            chain(_projection(channels, stride, in_channels), nn.BatchNorm()) if downsample else None
        )


class BottleneckV1(_BlockV1):
    """Three convolutions, the middle one narrow, beside a shortcut."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        narrow = channels // 4
        self.body = chain(nn.Conv2D(narrow, 1, stride), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(_conv3x3(narrow, 1, narrow), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(nn.Conv2D(channels, 1), nn.BatchNorm())
        self.downsample = (
            chain(_projection(channels, stride, in_channels), nn.BatchNorm()) if downsample else None
        )


class _BlockV2(HybridBlock):
    _depth: int
    downsample: HybridBlock | None

    @classic
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x).as_nd_ndarray(), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BasicBlockV2(_BlockV2):
    """Two pre-activated convolutions beside a shortcut."""

    _depth = 2

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.bn1, self.conv1 = nn.BatchNorm(), _conv3x3(channels, stride, in_channels)
        self.bn2, self.conv2 = nn.BatchNorm(), _conv3x3(channels, 1, channels)
        self.downsample = _projection(channels, stride, in_channels) if downsample else None


class BottleneckV2(_BlockV2):
    """Three pre-activated convolutions, the middle one narrow, beside a shortcut."""

    _depth = 3

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        narrow = channels // 4
        self.bn1, self.conv1 = nn.BatchNorm(), _projection(narrow, 1, 0)
        self.bn2, self.conv2 = nn.BatchNorm(), _conv3x3(narrow, stride, narrow)
        self.bn3, self.conv3 = nn.BatchNorm(), _projection(channels, 1, 0)
        self.downsample = _projection(channels, stride, in_channels) if downsample else None


def _trunk(block: Any, layers: Sequence[int], channels: Sequence[int], thumbnail: bool) -> list[HybridBlock]:
    if thumbnail:
        blocks: list[HybridBlock] = [_conv3x3(channels[0], 1, 0)]
    else:
        stem = nn.Conv2D(channels[0], 7, 2, 3, use_bias=False)
        blocks = [stem, nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)]
    for number, (count, before, width) in enumerate(zip(layers, channels[:-1], channels[1:], strict=True), 1):
        stage = nn.HybridSequential(prefix=f"stage{number}_")
        with stage.name_scope():
            stage.add(block(width, min(number, 2), width != before, in_channels=before, prefix=""))
            stage.add(*[block(width, 1, False, in_channels=width, prefix="") for _ in range(count - 1)])
        blocks.append(stage)
    return blocks


class ResNetV1(Classifier):
    """A stem of `channels[0]`, then stages of `layers[i]` blocks. `thumbnail` suits small images."""

    def __init__(
        self, block: Any, layers: Sequence[int], channels: Sequence[int], classes: int = 1000,
        thumbnail: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(*_trunk(block, layers, channels, thumbnail), nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])


class ResNetV2(Classifier):
    """As `ResNetV1`, with pre-activated blocks."""

    def __init__(
        self, block: Any, layers: Sequence[int], channels: Sequence[int], classes: int = 1000,
        thumbnail: bool = False, **kwargs: Any,
    ) -> None:  # fmt: skip
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(
                nn.BatchNorm(scale=False, center=False), *_trunk(block, layers, channels, thumbnail)
            )
            self.features.add(nn.BatchNorm(), nn.Activation("relu"), nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes, in_units=channels[-1])


_NARROW, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _NARROW),
    34: ("basic_block", [3, 4, 6, 3], _NARROW),
    50: ("bottle_neck", [3, 4, 6, 3], _WIDE),
    101: ("bottle_neck", [3, 4, 23, 3], _WIDE),
    152: ("bottle_neck", [3, 8, 36, 3], _WIDE),
}
resnet_net_versions: list[Any] = [ResNetV1, ResNetV2]
resnet_block_versions: list[dict[str, Any]] = [
    {"basic_block": BasicBlockV1, "bottle_neck": BottleneckV1},
    {"basic_block": BasicBlockV2, "bottle_neck": BottleneckV2},
]


def get_resnet(
    version: int, num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> Classifier:
    """The ResNet of version 1 or 2, with 18, 34, 50, 101 or 152 layers."""
    if version not in (1, 2) or num_layers not in resnet_spec:
        raise ValueError(f"there is no ResNet of version {version} with {num_layers} layers")
    kind, layers, channels = resnet_spec[num_layers]
    net: Classifier = resnet_net_versions[version - 1](
        resnet_block_versions[version - 1][kind], layers, channels, **kwargs
    )
    return with_weights(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


def resnet18_v1(**kwargs: Any) -> Classifier:
    """ResNet-18, version 1."""
    return get_resnet(1, 18, **kwargs)


def resnet34_v1(**kwargs: Any) -> Classifier:
    """ResNet-34, version 1."""
    return get_resnet(1, 34, **kwargs)


def resnet50_v1(**kwargs: Any) -> Classifier:
    """ResNet-50, version 1."""
    return get_resnet(1, 50, **kwargs)


def resnet101_v1(**kwargs: Any) -> Classifier:
    """ResNet-101, version 1."""
    return get_resnet(1, 101, **kwargs)


def resnet152_v1(**kwargs: Any) -> Classifier:
    """ResNet-152, version 1."""
    return get_resnet(1, 152, **kwargs)


def resnet18_v2(**kwargs: Any) -> Classifier:
    """ResNet-18, version 2."""
    return get_resnet(2, 18, **kwargs)


def resnet34_v2(**kwargs: Any) -> Classifier:
    """ResNet-34, version 2."""
    return get_resnet(2, 34, **kwargs)


def resnet50_v2(**kwargs: Any) -> Classifier:
    """ResNet-50, version 2."""
    return get_resnet(2, 50, **kwargs)


def resnet101_v2(**kwargs: Any) -> Classifier:
    """ResNet-101, version 2."""
    return get_resnet(2, 101, **kwargs)


def resnet152_v2(**kwargs: Any) -> Classifier:
    """ResNet-152, version 2."""
    return get_resnet(2, 152, **kwargs)

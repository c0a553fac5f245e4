"""What the image classifiers have in common."""

from typing import Any, TypeVar

from ... import nn
from ...block import HybridBlock
from ..model_store import get_model_file

Net = TypeVar("Net", bound=HybridBlock)


class Classifier(HybridBlock):
    """`features`, and then `output`."""

    features: nn.HybridSequential
    output: HybridBlock

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def chain(*blocks: HybridBlock) -> nn.HybridSequential:
    """A sequence that adds nothing to its blocks' names."""
    sequence = nn.HybridSequential(prefix="")
    sequence.add(*blocks)
    return sequence


def with_weights(net: Net, name: str, pretrained: bool, ctx: Any, root: Any) -> Net:
    if pretrained:
        net.load_parameters(get_model_file(name, root=root), ctx=ctx)
    return net

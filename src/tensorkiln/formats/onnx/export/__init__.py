"""Making ONNX models of functions of values.

`rules` and `layers` turn a graph, traced at one set of shapes, into a `draft`. For dynamic axes, `probing`
makes drafts at several lengths, and `merging` finds how their numbers follow from the inputs' shapes.
"""

from .probing import DEFAULT_OPSET, to_proto

__all__ = ["DEFAULT_OPSET", "to_proto"]

"""Making a `Program` of a function of engine values.

`exporter` writes down what a function does at one set of shapes, by the `rules` for primitives and for
`whole` functions. `resizing` compares several such traces to find a program for all shapes.
"""

from . import quantized, rules, whole

__all__ = ["quantized", "rules", "whole"]

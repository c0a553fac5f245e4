"""Attention as one primitive, which the compiler makes of the products and softmax that programs write."""

from dataclasses import dataclass

from ..core.primitive import Composite
from ..core.values import Value
from .elementwise import add, mul
from .matmul import MatMul
from .softmax import Softmax


@dataclass(frozen=True)
class Attention(Composite[Value]):
    """`(queries, keys, values, *biases)` to softmax(queries @ keys^T * scale + biases) @ values.

    Each bias broadcasts to the scores. A kernel needs no memory for more than a few rows of those.
    """

    scale: float

    def decompose(self, queries: Value, keys: Value, values: Value, *biases: Value) -> Value:
        scores = mul(MatMul(False, True)(queries, keys), self.scale)
        for bias in biases:
            scores = add(scores, bias)
        return MatMul()(Softmax((scores.ndim - 1,))(scores), values)

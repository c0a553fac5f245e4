"""The embedding table."""

from typing import Any, Self

from tensorkiln.core.errors import ShapeError

from ..functional.nn.lookup import embedding, refuse_embedding_options
from ..tensor import Parameter, Tensor
from . import init
from .module import Module


class Embedding(Module):
    """Looks up a learnt vector for each index. With `freeze`, the table gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float | None = None,
        initial_weight: Tensor | None = None,
        freeze: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        refuse_embedding_options(padding_idx, max_norm, norm_type)
        self.padding_idx = padding_idx
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.freeze = freeze
        shape = (num_embeddings, embedding_dim)
        if initial_weight is None:
            self.weight = init.new_parameter(shape)
            self.reset_parameters()
        elif initial_weight.shape == shape:
            self.weight = Parameter(Tensor(initial_weight).detach())
        else:
            raise ShapeError(f"Embedding: initial_weight must have shape {shape}, not {initial_weight.shape}")

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution."""
        init.normal_(self.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return embedding(inputs, self.weight.detach() if self.freeze else self.weight)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float | None = None,
    ) -> Self:
        """A layer whose table starts as the matrix `embeddings`."""
        if embeddings.ndim != 2:
            raise ShapeError(f"Embedding.from_pretrained: expected a matrix, not shape {embeddings.shape}")
        rows, columns = embeddings.shape
        return cls(rows, columns, padding_idx, max_norm, norm_type, initial_weight=embeddings, freeze=freeze)

"""Embedding tables and jagged tensors for recommendation models. See docs/embeddings.md."""

from .tables import BoundsWarning
from .training import TableBatchedEmbedding

__all__ = ["BoundsWarning", "TableBatchedEmbedding"]

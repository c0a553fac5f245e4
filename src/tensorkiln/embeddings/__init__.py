"""Embedding tables and jagged tensors for recommendation models. See docs/embeddings.md."""

from .cached import CachedTableBatchedEmbedding, CacheStats
from .inference import QuantizedTableBatchedEmbedding, dequantize_rows, quantize_rows
from .jagged import (
    batched_dense_vec_jagged_2d_mul,
    dense_to_jagged,
    jagged_dense_bmm,
    jagged_dense_elementwise_add,
    jagged_dense_elementwise_add_jagged_output,
    jagged_dense_elementwise_mul,
    jagged_index_select,
    jagged_jagged_bmm,
    jagged_softmax,
    jagged_to_padded_dense,
)
from .metrics import batch_auc
from .sharded import ShardedTableBatchedEmbedding
from .sparse import (
    asynchronous_complete_cumsum,
    block_bucketize_sparse_features,
    complete_cumsum,
    permute_2D_sparse_data,
    permute_pooled_embs,
)
from .tables import BoundsWarning
from .training import TableBatchedEmbedding

__all__ = [
    "BoundsWarning",
    "CacheStats",
    "CachedTableBatchedEmbedding",
    "QuantizedTableBatchedEmbedding",
    "ShardedTableBatchedEmbedding",
    "TableBatchedEmbedding",
    "asynchronous_complete_cumsum",
    "batch_auc",
    "batched_dense_vec_jagged_2d_mul",
    "block_bucketize_sparse_features",
    "complete_cumsum",
    "dense_to_jagged",
    "dequantize_rows",
    "jagged_dense_bmm",
    "jagged_dense_elementwise_add",
    "jagged_dense_elementwise_add_jagged_output",
    "jagged_dense_elementwise_mul",
    "jagged_index_select",
    "jagged_jagged_bmm",
    "jagged_softmax",
    "jagged_to_padded_dense",
    "permute_2D_sparse_data",
    "permute_pooled_embs",
    "quantize_rows",
]

"""Kernels for table-batched embeddings."""

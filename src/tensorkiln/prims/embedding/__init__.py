"""Table-batched embeddings: many tables in one array of bytes, read and trained by bags of indices."""

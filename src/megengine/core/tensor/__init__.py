"""Dtypes, indexing and the methods of tensors."""

"""Composites and indexing, shared by every front end."""

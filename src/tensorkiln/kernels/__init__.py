"""Generators of CPU kernels."""

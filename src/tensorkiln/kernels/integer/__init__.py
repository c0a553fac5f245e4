"""Kernels that multiply 8-bit integers exactly, and sum in 32 bits."""

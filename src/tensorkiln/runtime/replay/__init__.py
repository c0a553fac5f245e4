"""Compiling imperative code: `checked` runs its Python on every call, and `pure` only once."""

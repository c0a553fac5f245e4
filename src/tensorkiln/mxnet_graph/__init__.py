"""Graphs of MXNet's operators: what a symbol is, the shapes that it implies, and how it runs."""

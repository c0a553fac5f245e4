"""Gluon, symbols and optimizers, compared with MXNet 1.9.1."""

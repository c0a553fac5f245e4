"""Recurrent cells for symbols, and batches of sentences by length."""

# ruff: noqa: F403
from .io import *
from .rnn import *
from .rnn_cell import *

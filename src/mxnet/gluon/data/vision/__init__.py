"""Data sets of images, and their transforms."""

# ruff: noqa: F401, F403
from . import datasets, transforms
from .datasets import *

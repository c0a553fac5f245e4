"""Data sets, samplers and the loader."""

# ruff: noqa: F401, F403
from . import dataloader, dataset, sampler, vision
from .dataloader import DataLoader
from .dataset import *
from .sampler import *

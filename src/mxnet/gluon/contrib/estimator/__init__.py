"""A training loop for blocks, which handlers of its events extend."""

# ruff: noqa: F401, F403
from .batch_processor import BatchProcessor
from .estimator import Estimator
from .event_handler import *

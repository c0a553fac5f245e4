"""Datasets: the base classes, and readers for well-known collections of images."""

from megengine.data.dataset.meta_dataset import ArrayDataset as ArrayDataset
from megengine.data.dataset.meta_dataset import ConcatDataset as ConcatDataset
from megengine.data.dataset.meta_dataset import Dataset as Dataset
from megengine.data.dataset.meta_dataset import StreamDataset as StreamDataset
from megengine.data.dataset.vision import *  # noqa: F403

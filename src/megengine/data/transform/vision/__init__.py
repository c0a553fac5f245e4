"""Transforms of images and their annotations."""

from megengine.data.transform.vision.transform import *  # noqa: F403

"""Transforms that a loader applies to samples."""

from megengine.data.transform.meta_transform import PseudoTransform as PseudoTransform
from megengine.data.transform.meta_transform import Transform as Transform
from megengine.data.transform.vision import *  # noqa: F403

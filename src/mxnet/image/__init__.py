"""Reading, changing and batching images, which are arrays of (height, width, RGB)."""

# ruff: noqa: F403
from . import detection as detection
from . import image as image
from .detection import *
from .image import *

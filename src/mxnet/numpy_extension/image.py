"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from ..ndarray.dispatch import ArrayFunction
from ..numpy import ndarray

__all__ = [
    "adjust_lighting", "crop", "flip_left_right", "flip_top_bottom", "normalize", "random_brightness",
    "random_color_jitter", "random_contrast", "random_flip_left_right", "random_flip_top_bottom",
    "random_hue", "random_lighting", "random_saturation", "resize", "to_tensor",
]

adjust_lighting = ArrayFunction("_npx__image_adjust_lighting", ndarray)
crop = ArrayFunction("_npx__image_crop", ndarray)
flip_left_right = ArrayFunction("_npx__image_flip_left_right", ndarray)
flip_top_bottom = ArrayFunction("_npx__image_flip_top_bottom", ndarray)
normalize = ArrayFunction("_npx__image_normalize", ndarray)
random_brightness = ArrayFunction("_npx__image_random_brightness", ndarray)
random_color_jitter = ArrayFunction("_npx__image_random_color_jitter", ndarray)
random_contrast = ArrayFunction("_npx__image_random_contrast", ndarray)
random_flip_left_right = ArrayFunction("_npx__image_random_flip_left_right", ndarray)
random_flip_top_bottom = ArrayFunction("_npx__image_random_flip_top_bottom", ndarray)
random_hue = ArrayFunction("_npx__image_random_hue", ndarray)
random_lighting = ArrayFunction("_npx__image_random_lighting", ndarray)
random_saturation = ArrayFunction("_npx__image_random_saturation", ndarray)
resize = ArrayFunction("_npx__image_resize", ndarray)
to_tensor = ArrayFunction("_npx__image_to_tensor", ndarray)

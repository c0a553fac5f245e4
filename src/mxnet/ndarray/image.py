"""Operators on arrays. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .dispatch import ArrayFunction
from .ndarray import NDArray

__all__ = [
    "adjust_lighting", "crop", "flip_left_right", "flip_top_bottom", "normalize", "random_brightness",
    "random_color_jitter", "random_contrast", "random_flip_left_right", "random_flip_top_bottom",
    "random_hue", "random_lighting", "random_saturation", "resize", "to_tensor",
]

adjust_lighting = ArrayFunction("_image_adjust_lighting", NDArray)
crop = ArrayFunction("_image_crop", NDArray)
flip_left_right = ArrayFunction("_image_flip_left_right", NDArray)
flip_top_bottom = ArrayFunction("_image_flip_top_bottom", NDArray)
normalize = ArrayFunction("_image_normalize", NDArray)
random_brightness = ArrayFunction("_image_random_brightness", NDArray)
random_color_jitter = ArrayFunction("_image_random_color_jitter", NDArray)
random_contrast = ArrayFunction("_image_random_contrast", NDArray)
random_flip_left_right = ArrayFunction("_image_random_flip_left_right", NDArray)
random_flip_top_bottom = ArrayFunction("_image_random_flip_top_bottom", NDArray)
random_hue = ArrayFunction("_image_random_hue", NDArray)
random_lighting = ArrayFunction("_image_random_lighting", NDArray)
random_saturation = ArrayFunction("_image_random_saturation", NDArray)
resize = ArrayFunction("_image_resize", NDArray)
to_tensor = ArrayFunction("_image_to_tensor", NDArray)

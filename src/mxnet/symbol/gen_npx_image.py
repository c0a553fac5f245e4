"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .numpy import _Symbol

__all__ = [
    "adjust_lighting", "crop", "flip_left_right", "flip_top_bottom", "normalize", "random_brightness",
    "random_color_jitter", "random_contrast", "random_flip_left_right", "random_flip_top_bottom",
    "random_hue", "random_lighting", "random_saturation", "resize", "to_tensor",
]

adjust_lighting = SymbolFunction("_npx__image_adjust_lighting", _Symbol)
crop = SymbolFunction("_npx__image_crop", _Symbol)
flip_left_right = SymbolFunction("_npx__image_flip_left_right", _Symbol)
flip_top_bottom = SymbolFunction("_npx__image_flip_top_bottom", _Symbol)
normalize = SymbolFunction("_npx__image_normalize", _Symbol)
random_brightness = SymbolFunction("_npx__image_random_brightness", _Symbol)
random_color_jitter = SymbolFunction("_npx__image_random_color_jitter", _Symbol)
random_contrast = SymbolFunction("_npx__image_random_contrast", _Symbol)
random_flip_left_right = SymbolFunction("_npx__image_random_flip_left_right", _Symbol)
random_flip_top_bottom = SymbolFunction("_npx__image_random_flip_top_bottom", _Symbol)
random_hue = SymbolFunction("_npx__image_random_hue", _Symbol)
random_lighting = SymbolFunction("_npx__image_random_lighting", _Symbol)
random_saturation = SymbolFunction("_npx__image_random_saturation", _Symbol)
resize = SymbolFunction("_npx__image_resize", _Symbol)
to_tensor = SymbolFunction("_npx__image_to_tensor", _Symbol)

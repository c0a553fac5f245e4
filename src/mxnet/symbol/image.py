"""Operators on symbols. Written by scripts/write_mxnet_functions.py: do not edit."""

# ruff: noqa: E501, N816, RUF022, RUF100
# fmt: off
from .core import SymbolFunction
from .symbol import Symbol

__all__ = [
    "adjust_lighting", "crop", "flip_left_right", "flip_top_bottom", "normalize", "random_brightness",
    "random_color_jitter", "random_contrast", "random_flip_left_right", "random_flip_top_bottom",
    "random_hue", "random_lighting", "random_saturation", "resize", "to_tensor",
]

adjust_lighting = SymbolFunction("_image_adjust_lighting", Symbol)
crop = SymbolFunction("_image_crop", Symbol)
flip_left_right = SymbolFunction("_image_flip_left_right", Symbol)
flip_top_bottom = SymbolFunction("_image_flip_top_bottom", Symbol)
normalize = SymbolFunction("_image_normalize", Symbol)
random_brightness = SymbolFunction("_image_random_brightness", Symbol)
random_color_jitter = SymbolFunction("_image_random_color_jitter", Symbol)
random_contrast = SymbolFunction("_image_random_contrast", Symbol)
random_flip_left_right = SymbolFunction("_image_random_flip_left_right", Symbol)
random_flip_top_bottom = SymbolFunction("_image_random_flip_top_bottom", Symbol)
random_hue = SymbolFunction("_image_random_hue", Symbol)
random_lighting = SymbolFunction("_image_random_lighting", Symbol)
random_saturation = SymbolFunction("_image_random_saturation", Symbol)
resize = SymbolFunction("_image_resize", Symbol)
to_tensor = SymbolFunction("_image_to_tensor", Symbol)

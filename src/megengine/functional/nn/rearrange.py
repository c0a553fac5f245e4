"""Padding and pixel shuffling."""

from collections.abc import Sequence

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.ops.padding import EdgePad, constant_pad
from tensorkiln.prims.shape import permute, reshape

from ...core.tensor.promotion import as_value
from ...tensor import Tensor, wrap
from ..layer_arguments import choice, whole_numbers


def pad(
    src: Tensor,
    pad_width: Sequence[Sequence[int]] | None = None,
    mode: str = "constant",
    constant_value: float = 0.0,
    *,
    pad_witdth: Sequence[Sequence[int]] | None = None,
) -> Tensor:
    """Extend the first axes of `src` by one (before, after) pair each.

    The modes are "constant", "reflect", and "replicate" or "edge". `pad_witdth` is the old spelling.
    """
    given = pad_witdth if pad_width is None else pad_width
    if given is None or (pad_width is not None and pad_witdth is not None):
        raise TypeError("pad: give pad_width exactly once")
    x, mode = as_value(src), choice("pad", "mode", mode, ("constant", "reflect", "replicate", "edge"))
    pairs = [whole_numbers("pad", "pad_width", pair) for pair in given]
    if any(len(pair) != 2 or min(pair) < 0 for pair in pairs) or any(map(any, pairs[x.ndim :])):
        raise ArgumentError(
            f"pad: pad_width must hold at most one (before, after) pair for each axis of shape {x.shape}, "
            f"and nothing negative, but is {given}"
        )
    widths = [(before, after) for before, after in (pairs + [(0, 0)] * x.ndim)[: x.ndim]]
    if mode == "constant":
        return wrap(constant_pad(x, tuple(widths), float(constant_value)))
    return wrap(EdgePad(tuple(widths), mode == "reflect")(x))


def pixel_shuffle(inp: Tensor, upscale_factor: int) -> Tensor:
    """Turn (..., channels * r * r, height, width) into (..., channels, height * r, width * r)."""
    x, factor = as_value(inp), int(upscale_factor)
    if factor < 1 or x.ndim < 3 or x.shape[-3] % factor**2:
        raise ShapeError(
            f"pixel_shuffle: shape {x.shape} must end in (channels, height, width), with channels "
            f"a multiple of the square of a positive upscale_factor, which is {upscale_factor}"
        )
    *leading, depth, height, width = x.shape
    channels, first = depth // factor**2, len(leading) + 1
    blocks = reshape(x, (*leading, channels, factor, factor, height, width))
    interleaved = permute(blocks, (*range(first), first + 2, first, first + 3, first + 1))
    return wrap(reshape(interleaved, (*leading, channels, height * factor, width * factor)))

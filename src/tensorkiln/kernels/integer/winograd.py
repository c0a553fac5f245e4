"""Winograd's 3x3 convolution in integers, without any rounding.

The filter transform is scaled until it has whole entries. Transformed bytes and filters then fit 16 bits,
and the result is a known multiple of the true sum, modulo 2**32. The odd part of that multiple has an
inverse, and the rest is a shift, which costs the top bits: see `Variant.limit`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...native.builder import Variable
from ...native.kernel import Kernel, kernel
from ...native.types import I8, I16, I32, I64, Type
from ...native.values import Ptr, Val
from ..epilogue import Epilogue
from ..space import shares
from .dots import TileShape, multiply_tile
from .product import store_sums
from .window import tap_start

_Line = Sequence[Val]


class Variant(NamedTuple):
    filter_map: tuple[tuple[int, int, int], ...]
    input_map: Callable[[_Line], _Line]
    output_map: Callable[[_Line], _Line]
    # Results come multiplied by `odd << shift`.
    odd: int
    shift: int

    @property
    def limit(self) -> int:
        """Sums must be smaller than this in size."""
        return 1 << 31 - self.shift


def _input_of_4(d: _Line) -> _Line:
    even, odd, near, far = d[4] - (d[2] << 2), d[3] - (d[1] << 2), d[4] - d[2], d[3] - d[1] << 1
    return (d[0] - d[2] << 2) + near, even + odd, even - odd, near + far, near - far, d[5] - d[3] - (far << 1)


def _output_of_4(m: _Line) -> _Line:
    plus, minus, far_plus, far_minus = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4] << 1
    return m[0] + plus + far_plus, minus + far_minus, plus + (far_plus << 2), minus + (far_minus + m[5] << 2)


# By the side of a tile of outputs.
VARIANTS = {
    2: Variant(
        ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)),
        lambda d: (d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]),
        lambda m: (m[0] + m[1] + m[2], m[1] - m[2] - m[3]),
        odd=1,
        shift=2,
    ),
    4: Variant(
        ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)),
        _input_of_4,
        _output_of_4,
        odd=9,
        shift=6,
    ),
}


def _transform_input(k: Kernel, side: int, source: Type, tile: Val, target: Ptr) -> None:
    """Position p of the tile goes to `plane` words after position p - 1."""
    points, width, apply = side + 2, 2 * k.lanes, VARIANTS[side].input_map
    columns, zero = k.local_array(I16, points * points * width), k.size("zero_point").to(I16)
    with k.loop(0, k.size("depth"), width) as position:
        channel = position.min(k.size("depth") - width)
        with k.loop(0, points) as row:
            starts = [tap_start(k, source, tile, row * points + column) for column in range(points)]
            for column, value in enumerate(
                apply([(at + channel).load(width).to(I16) - zero for at in starts])
            ):
                columns[(row + column * points) * width] = value
        with k.loop(0, points) as line:
            values = [(columns + (line * points + row) * width).load(width) for row in range(points)]
            for place, value in enumerate(apply(values)):
                (target + (line + place * points) * k.size("plane")).cast(I16)[channel] = value


def _transform_output(
    k: Kernel, side: int, span: int, epilogue: Epilogue | None, products: Ptr, tile: Val, channel: Val
) -> None:
    """`targets` has, for each tile, the offset of its corner and how many of its rows and columns exist."""
    points, variant = side + 2, VARIANTS[side]
    lines, results = k.local_array(I32, side * points * span), k.local_array(I32, side * span)
    with k.loop(0, points) as line:
        values = [
            (products + (line + row * points) * k.size("product_plane")).load(span) for row in range(points)
        ]
        for place, value in enumerate(variant.output_map(values)):
            lines[(line + place * points) * span] = value
    entry = k.pointer("targets", I64) + tile * 3
    with k.loop(0, entry[1]) as row:
        values = [(lines + (row * points + column) * span).load(span) for column in range(points)]
        for place, value in enumerate(variant.output_map(values)):
            whole = value if variant.odd == 1 else value * pow(variant.odd, -1, 1 << 32)
            results[place * span] = whole >> variant.shift
        with k.loop(0, entry[2]) as column:
            offset = entry[0] + row * k.size("row_step") + column * k.size("channels") + channel
            store_sums(k, epilogue, (results + column * span).load(span), offset, channel)


@kernel
def integer_winograd(k: Kernel, side: int, shape: TileShape, source: Type, epilogue: Epilogue | None) -> None:
    """A job takes a block of `panels` and of `tiles`, `band` tiles at a time.

    Each panel has a matrix of weights for each position in a tile.
    """
    (first_panel, panels), (first_tile, tiles) = shares(k, "panels", "tiles")
    pitch, matrix_bytes, positions = *k.sizes("pitch matrix_bytes"), (side + 2) ** 2
    inputs, products, span = k.scratch("inputs", I32), k.scratch("products", I32), shape.vectors * k.lanes
    with k.blocks(first_tile, first_tile + tiles, k.size("band")) as (top, height):
        with k.loop(0, height) as row:
            _transform_input(k, side, source, top + row, inputs + row * pitch)
        with k.loop(first_panel, first_panel + panels) as number:
            with k.loop(0, positions) as position:
                matrix = k.pointer("weights", I8) + (number * positions + position) * matrix_bytes
                ahead = Variable(matrix + k.size("lead")), k.size("pace")
                with k.loop(0, height, shape.rows) as strip:
                    left = inputs + (position * k.size("plane") + strip * pitch)
                    sums = multiply_tile(k, shape, left, pitch, matrix, k.size("steps"), ahead)
                    target = products + (position * k.size("product_plane") + strip * span)
                    for place, total in enumerate(total for line in sums for total in line):
                        target[place * k.lanes] = total
            channel = (number * span).min(k.size("channels") - span)
            with k.loop(0, height) as row:
                _transform_output(k, side, span, epilogue, products + row * span, top + row, channel)

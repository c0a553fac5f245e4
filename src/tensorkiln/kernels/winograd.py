"""Winograd convolution of channels-last images with square filters, forward and for the filter's gradient.

A job transforms a block of tiles, multiplies and transforms back, all in its own scratch memory. That
memory has one plane for each position in a transformed tile, and channels padded to whole vectors.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator

from ..native.kernel import Kernel, kernel
from ..native.target import LINE_FLOATS
from ..native.types import F32, I64
from ..native.values import Ptr, Val
from .epilogue import Epilogue, finish_channels
from .space import shares
from .tiles import Lookahead, edge_masks, multiply_block
from .toom_cook import Matrix, Tiling, maps, transform, transform_back

# Addresses per row in the table of a tile's pixels.
_TABLE_ROW = 8


def _store_planes(values: Iterable[Val], target: Ptr, plane: Val) -> None:
    for value in values:
        target.store(value)
        target = (target + plane).opaque()


def _plane_reader(k: Kernel, source: Ptr, plane: Val, span: int) -> Callable[[int, int], Val]:
    """Reads a transformed tile, in the order in which the transforms ask for it."""
    cursor = source

    def load(row: int, column: int) -> Val:
        nonlocal cursor
        cursor = (source.opaque() + plane * column if row == 0 else cursor + plane * span).opaque()
        return cursor.load(k.lanes)

    return load


def _channel_vectors(k: Kernel, count: Val, ragged: bool) -> Iterator[tuple[Val, Val | None]]:
    with k.loop(0, count, k.lanes) as channel:
        for mask in edge_masks(k, count - channel if ragged else None):
            yield channel, mask


def _in_panel(k: Kernel, column: Val, panel_stride: Val) -> Val:
    return column // k.target.panel * panel_stride + (column & k.target.panel - 1)


class _Tiles:
    """The tiles of the image in the argument `name`: squares of `span` pixels, `size` apart."""

    def __init__(self, k: Kernel, name: str, size: int, span: int) -> None:
        self.k, self.size, self.span = k, size, span
        self.base = k.pointer(name)
        self.image_step, self.row_step, self.pixel_step, self.height, self.width, self.top, self.left = (
            k.size(f"{name}_geometry.{index}") for index in range(7)
        )
        self.table = k.local_array(I64, span * _TABLE_ROW)

    @contextlib.contextmanager
    def visit(self, first: Val, count: Val, channel: Val, outside: Ptr) -> Iterator[Val]:
        """Visit tiles with their pixels' addresses in the table, where padding stands at `outside`."""
        k = self.k
        across, down = k.sizes("tiles_across tiles_down")
        column, row, image = map(
            k.variable, (first % across, first // across % down, first // (across * down))
        )
        with k.loop(0, count) as index:
            self.y, self.x = row.get() * self.size + self.top, column.get() * self.size + self.left
            self.offset = (
                image.get() * self.image_step + self.y * self.row_step + self.x * self.pixel_step + channel
            )
            steps = k.vector(range(_TABLE_ROW), I64)
            inside = (steps + self.x >= 0) & (steps + self.x < self.width)
            addresses = steps * (self.pixel_step * 4) + (self.base + self.offset).address
            for line in range(self.span):
                valid = inside & ((self.y + line >= 0) & (self.y + line < self.height))
                self.table[line * _TABLE_ROW] = valid.select(
                    addresses + self.row_step * (4 * line), outside.address
                )
            yield index
            wraps = (column.get() + 1).eq(across)
            ends = wraps & (row.get() + 1).eq(down)
            column.set(wraps.select(0, column.get() + 1))
            row.set(ends.select(0, row.get() + wraps.to(I64)))
            image.set(image.get() + ends.to(I64))

    def prefetch(self, first: Val, count: Val, turn: Val, turns: int) -> None:
        """Fetch one of `turns` squared shares of the pixels that these tiles add to those on their left."""
        k, row = self.k, turn % turns
        across, down = k.sizes("tiles_across tiles_down")
        with k.when(row < self.span), k.loop(first + turn // turns, first + count, turns) as tile:
            y, x = tile // across % down * self.size + self.top + row, tile % across * self.size
            start = self.base + (tile // (across * down) * self.image_step + y * self.row_step)
            with k.loop(x * self.pixel_step, (x + self.size) * self.pixel_step, LINE_FLOATS) as offset:
                (start + offset).prefetch(2)

    def pixel(self, row: int, column: int) -> Ptr:
        return self.table.opaque()[row * _TABLE_ROW + column].as_pointer(F32)

    def transform_into(
        self, matrix: Matrix, tiles: tuple[Val, Val], channels: tuple[Val, Val], ragged: bool,
        target: Callable[[Val, Val], Ptr], plane: Val,
    ) -> None:  # fmt: skip
        """Transform a block of tiles and channels, each (first, count), to `target(tile, channel)`."""
        k = self.k
        with self.visit(*tiles, channels[0], k.pointer("zeros")) as tile:
            for channel, mask in _channel_vectors(k, channels[1], ragged):
                values = transform(matrix, _reader(k, self.pixel, channel, mask))
                _store_planes(values, target(tile, channel), plane)


def _reader(
    k: Kernel, place: Callable[[int, int], Ptr], channel: Val, mask: Val | None
) -> Callable[[int, int], Val]:
    return lambda row, column: (place(row, column) + channel).load(k.lanes, mask)


def _filter_block(k: Kernel, w: Ptr, level: Val, output: Val) -> Ptr:
    return w + (level * k.size("w_steps.2") + output // k.size("chunk") * k.size("w_steps.3"))


def _transform_filters(k: Kernel, tiling: Tiling, ragged: bool, w: Ptr, inputs: tuple[Val, Val],
                       outputs: tuple[Val, Val], target: Ptr, plane: Val) -> None:  # fmt: skip
    """Transform a block of the filter, whose output channels are adjacent, into panels `inputs[1]` deep."""
    row_step, column_step, input_step = k.sizes("w_steps.0 w_steps.1 w_steps.2")
    first, side = _filter_block(k, w, inputs[0], outputs[0]), range(tiling.taps)
    with k.loop(0, inputs[1]) as level:
        source = first + level * input_step
        taps = [[source + (row_step * row + column_step * column) for column in side] for row in side]
        for column, mask in _channel_vectors(k, outputs[1], ragged):
            for tap in itertools.chain(*taps):
                (tap + (column + input_step * 2)).prefetch()
            values = transform(maps(tiling).filter, _reader(k, lambda row, at: taps[row][at], column, mask))
            _store_planes(
                values,
                target + (level * k.target.panel + _in_panel(k, column, inputs[1] * k.target.panel)),
                plane,
            )


@kernel
def winograd_filters(k: Kernel, tiling: Tiling, ragged: bool) -> None:
    """Transform a whole filter, in the blocks and the order in which `winograd` reads it."""
    outputs, inputs = shares(k, "outputs", "inputs")
    plane = k.size("filter_plane")
    target = k.pointer("filters") + k.job * plane * tiling.planes
    _transform_filters(k, tiling, ragged, k.pointer("w"), inputs, outputs, target, plane)


@kernel
def winograd(
    k: Kernel,
    tiling: Tiling,
    ragged: bool,
    filters_ready: bool,
    epilogue: Epilogue | None,
    stacked: bool = False,
) -> None:
    """A job takes a block of `tiles` and of `outputs`, by `chunk` outputs and `depth` inputs at a time.

    Unless `filters_ready`, it transforms the filter as it goes. With few tiles, that beats reading the
    larger result from memory. If `stacked`, each of `examples` has so many tiles, and a filter of its own.
    """
    size, span = tiling.size, tiling.span
    *examples, tiles, (first_output, output_count) = shares(k, *["examples"] * stacked, "tiles", "outputs")
    if stacked:
        tiles = examples[0][0] * k.size("tiles") + tiles[0], tiles[1]
    inputs, padded, chunk, depth = k.sizes("inputs padded_inputs chunk depth")
    image_plane, filter_plane, sum_plane = k.sizes("image_plane filter_plane sum_plane")
    images, sums = k.scratch("images"), k.scratch("sums")

    def images_from(level: Val) -> Ptr:
        # A block of inputs has planes of its own, so that the products read straight through memory.
        return images + level // depth * image_plane * tiling.planes

    with k.blocks(0, inputs, depth) as levels_of_image:
        first = images_from(levels_of_image[0])
        _Tiles(k, "x", size, span).transform_into(
            maps(tiling).image, tiles, levels_of_image, ragged,
            lambda tile, at: first + (tile * padded + at), image_plane,
        )  # fmt: skip
    with k.blocks(first_output, first_output + output_count, chunk) as (output, width):
        with k.blocks(0, inputs, depth) as (level, levels):
            if filters_ready:
                block = output // chunk * ((inputs + depth - 1) // depth) + level // depth
                filters = k.pointer("filters") + block * filter_plane * tiling.planes
            else:
                filters = k.scratch("filters")
                w = k.pointer("w") + examples[0][0] * k.size("example_step") if stacked else k.pointer("w")
                _transform_filters(
                    k, tiling, ragged, w, (level, levels), (output, width), filters, filter_plane
                )
                growth = tiling.planes // tiling.taps**2
                ahead = Lookahead(k, _filter_block(k, w, level + levels, output), tiles[1], growth)
            planes = images_from(level)
            with k.loop(0, tiling.planes) as position:
                left, right = planes + position * image_plane, filters + position * filter_plane
                # The next job's pixels and this one's results arrive while the products are computed.
                with k.when(k.size("streams").ne(0) & (level + output).eq(0)):
                    _Tiles(k, "x", size, span).prefetch(tiles[0] + tiles[1], tiles[1], position, span)
                    _Tiles(k, "y", size, size).prefetch(*tiles, position, span)
                if filters_ready:
                    ahead = Lookahead(k, right + filter_plane, tiles[1])
                out, extents = sums + position * sum_plane, (tiles[1], width, levels)
                multiply_block(
                    k,
                    left,
                    (padded, 1),
                    right,
                    levels * k.target.panel,
                    out,
                    chunk,
                    extents,
                    level > 0,
                    ahead,
                )
        results = _Tiles(k, "y", size, size)
        with results.visit(*tiles, output, k.scratch("spare")) as tile:
            for channel, mask in _channel_vectors(k, width, ragged):
                source = _plane_reader(k, sums + (tile * chunk + channel), sum_plane, span)
                for index, value in enumerate(transform_back(maps(tiling).output, source)):
                    (results.pixel(*divmod(index, size)) + channel).store(value, mask)
            if epilogue:
                rows, columns = (results.height - results.y).min(size), (results.width - results.x).min(size)
                with k.loop(0, rows) as row, k.loop(0, columns) as column:
                    offset = results.offset + row * results.row_step + column * results.pixel_step
                    finish_channels(k, epilogue, offset, output, width)


@kernel
def winograd_filter_grad(k: Kernel, tiling: Tiling, ragged: bool) -> None:
    """A job takes a block of `tiles`, `depth` at a time, and blocks of `inputs` and `outputs`.

    `w` is dense as (blocks of tiles, taps, taps, inputs, outputs).
    """
    size, span, panel = tiling.size, tiling.span, k.target.panel
    (first_tile, tile_count), inputs, outputs = shares(k, "tiles", "inputs", "outputs")
    image_plane, grad_plane, sum_plane, depth = k.sizes("image_plane grad_plane sum_plane depth")
    image_row, sum_row = k.sizes("image_row outputs_block")
    images, grads, sums = k.scratch("images"), k.scratch("grads"), k.scratch("sums")
    with k.blocks(first_tile, first_tile + tile_count, depth) as tiles:
        _Tiles(k, "x", size, span).transform_into(
            maps(tiling).image,
            tiles,
            inputs,
            ragged,
            lambda tile, at: images + (tile * image_row + at),
            image_plane,
        )
        _Tiles(k, "y", size, size).transform_into(
            maps(tiling).output, tiles, outputs, ragged,
            lambda tile, at: grads + (tile * panel + _in_panel(k, at, depth * panel)), grad_plane,
        )  # fmt: skip
        with k.loop(0, tiling.planes) as position:
            left, right = images + position * image_plane, grads + position * grad_plane
            out, extents = sums + position * sum_plane, (inputs[1], outputs[1], tiles[1])
            multiply_block(
                k, left, (1, image_row), right, depth * panel, out, sum_row, extents, tiles[0] > first_tile
            )
    tap_step = k.size("inputs") * k.size("outputs")
    partial = k.pointer("w") + (first_tile // k.size("tiles_block") * tap_step * tiling.taps**2 + outputs[0])
    with k.loop(0, inputs[1]) as row:
        for column, mask in _channel_vectors(k, outputs[1], ragged):
            target = partial + ((inputs[0] + row) * k.size("outputs") + column)
            source = _plane_reader(k, sums + (row * sum_row + column), sum_plane, span)
            for value in transform_back(maps(tiling).filter, source):
                target.store(value, mask)
                target = (target + tap_step).opaque()

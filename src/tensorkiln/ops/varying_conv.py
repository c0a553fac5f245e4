"""Two-dimensional convolutions whose taps or filters differ from place to place.

Images are (batch, channels, height, width), and shared filters (out channels, in channels per group, *taps).
"""

import functools
import itertools
import math

from ..core import dtypes
from ..core.errors import DTypeError, ShapeError
from ..core.values import Shape, Spec, Value, spec_of
from ..prims import elementwise as ew
from ..prims.conv import Conv
from ..prims.elementwise import add, less, mul, where
from ..prims.gather import positions
from ..prims.matmul import MatMul
from ..prims.pointwise import cast, widen
from ..prims.shape import permute, reshape
from ..prims.slicing import Slice, pad
from ..prims.weighted import weighted_gather
from ..prims.window import Unfold, Window
from .sampling import check_images, filter_taps, from_rows, to_rows, unstack
from .whole import exported_whole

_ONE_TAP = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))


@exported_whole
def local_conv(images: Value, weight: Value, window: Window) -> Value:
    """A filter per output pixel. `weight` is (groups, *output size, in per group, *taps, out per group)."""
    check_images("local_conv2d", images)
    batch, channels = images.shape[:2]
    size = window.output("local_conv2d", images.shape[2:])
    groups, per_group, outputs = weight.shape[0], weight.shape[3], weight.shape[-1]
    if weight.shape[1:3] != size or groups * per_group != channels:
        raise ShapeError(
            f"local_conv2d: weight {weight.shape} does not fit {channels} channels and output size {size}"
        )
    depth = per_group * math.prod(window.size)
    patches = reshape(Unfold(window)(images), (batch, groups, per_group, *size, *window.size))
    patches = reshape(permute(patches, (1, 3, 4, 0, 2, 5, 6)), (groups, *size, batch, depth))
    out = MatMul()(patches, reshape(weight, (groups, *size, depth, outputs)))
    return reshape(permute(out, (3, 0, 4, 1, 2)), (batch, groups * outputs, *size))


def _deformed_taps(offset: Value, mask: Value, window: Window, image: Shape) -> tuple[Value, Value]:
    """Weight and index, with a batch entry per example and offset group, and a point per pixel and tap."""
    sets, size = mask.shape[0] * mask.shape[1] // math.prod(window.size), mask.shape[2:]
    grid = (sets, *size, *window.size)
    moves = unstack(permute(reshape(offset, (sets, *window.size, 2, *size)), (3, 0, 4, 5, 1, 2)), 0)
    coordinates = []
    for axis, move in enumerate(moves):
        corner = add(mul(positions(grid, 1 + axis), window.stride[axis]), -window.padding[axis][0])
        regular = add(corner, mul(positions(grid, 3 + axis), window.dilation[axis]))
        coordinates.append(add(reshape(move, grid), cast(regular, move.dtype)))
    y, x = coordinates
    weight, index = filter_taps(y, x, image, "linear", "constant")
    # A tap exactly one pixel before the image is padding, so nothing pulls at its offset.
    touches = less(-1, ew.minimum(y, x))
    scale = where(touches, permute(reshape(mask, (sets, *window.size, *size)), (0, 3, 4, 1, 2)), 0)
    return mul(weight, reshape(scale, (sets, 1, math.prod(grid[1:])))), index


@exported_whole
def deformable_conv(
    images: Value, weight: Value, offset: Value, mask: Value, window: Window, groups: int
) -> Value:
    """Each tap is moved by `offset`, read bilinearly and scaled by `mask`.

    Per group of input channels and tap, `offset` has two channels, y then x, and `mask` has one.
    """
    out: Spec = Conv(window, groups).infer(spec_of(images), spec_of(weight))
    (batch, channels), size, taps = images.shape[:2], out.shape[2:], math.prod(window.size)
    sets = mask.shape[1] // taps if mask.ndim == 4 else 0
    expected = (batch, 2 * sets * taps, *size), (batch, sets * taps, *size)
    if not sets or channels % sets or (offset.shape, mask.shape) != expected:
        raise ShapeError(
            f"deformable_conv2d: offset {offset.shape} and mask {mask.shape} must have batch size {batch}, "
            f"size {size}, and {2 * taps} and {taps} channels per group of the {channels} input channels"
        )
    rows = to_rows(reshape(widen(images), (batch * sets, channels // sets, *images.shape[2:])))
    offset, mask = cast(offset, rows.dtype), cast(mask, rows.dtype)
    points = weighted_gather(rows, *_deformed_taps(offset, mask, window, images.shape[2:]))

    pixels, per_group, outputs = math.prod(size), channels // groups, out.shape[1]
    points = permute(reshape(points, (batch, sets, pixels * taps, channels // sets)), (0, 2, 1, 3))
    points = permute(reshape(points, (batch * pixels, taps, groups, per_group)), (2, 0, 1, 3))
    patches = reshape(points, (groups, batch * pixels, taps * per_group))
    filters = reshape(permute(widen(weight), (0, 2, 3, 1)), (groups, outputs // groups, taps * per_group))
    products = permute(MatMul(False, True)(patches, filters), (1, 0, 2))
    return cast(from_rows(reshape(products, (batch, pixels, outputs)), batch, size), out.dtype)


@exported_whole
def region_restricted_conv(
    images: Value, weight: Value, in_labels: Value, out_labels: Value, window: Window, groups: int
) -> Value:
    """A tap counts only where the label of its input pixel equals that of the output pixel."""
    op = "region_restricted_conv"
    out: Spec = Conv(window, groups).infer(spec_of(images), spec_of(weight))
    for name, labels, shape in ("rin", in_labels, images.shape), ("rout", out_labels, out.shape):
        if labels.dtype not in dtypes.INTEGERS:
            raise DTypeError(f"{op}: {name} must hold integers, not {spec_of(labels)}")
        if labels.shape != (expected := (shape[0], *shape[2:])):
            raise ShapeError(f"{op}: {name} must have shape {expected}, not {labels.shape}")
    in_labels, out_labels = (
        reshape(cast(labels, dtypes.int32), (labels.shape[0], 1, *labels.shape[1:]))
        for labels in (in_labels, out_labels)
    )
    images, in_labels = pad(images, window.padding), pad(in_labels, window.padding)

    # One tap at a time, since these kernels are too large to unfold.
    def term(tap: Shape, filters: Value) -> Value:
        reads = [
            range(at * dilation, at * dilation + length * stride, stride)
            for at, dilation, stride, length in zip(
                tap, window.dilation, window.stride, out.shape[2:], strict=True
            )
        ]
        pixels, labels = (Slice((*map(range, x.shape[:2]), *reads))(x) for x in (images, in_labels))
        return where(ew.equal(labels, out_labels), Conv(_ONE_TAP, groups)(pixels, filters), 0)

    per_tap = unstack(reshape(weight, (*weight.shape[:2], math.prod(window.size), 1)), 2)
    return functools.reduce(add, map(term, itertools.product(*map(range, window.size)), per_tap))

"""Class labels: integers from 0 to one less than the number of classes."""

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ShapeError
from ..core.shapes import replace_axis
from ..core.values import Value
from ..prims.elementwise import equal
from ..prims.gather import CheckRange, Iota, gather, positions
from ..prims.pointwise import cast
from ..prims.shape import reshape


def one_hot(labels: Value, classes: int, dtype: DType) -> Value:
    """A new last axis of length `classes`, with a one at each label and zeros elsewhere."""
    checked = cast(CheckRange(classes, "one_hot: the label")(labels), dtypes.int32)
    return cast(equal(reshape(checked, (*labels.shape, 1)), Iota(classes)()), dtype)


def pick(op: str, x: Value, labels: Value, axis: int) -> Value:
    """From each line of `x` along the non-negative `axis`, the element at its label."""
    if labels.shape != (shape := replace_axis(x.shape, axis)):
        raise ShapeError(f"{op}: shape {x.shape} along axis {axis} needs indices {shape}, not {labels.shape}")
    indices = [positions(shape, other) for other in range(len(shape))]
    indices.insert(axis, CheckRange(x.shape[axis], f"{op}: for shape {x.shape}, the index")(labels))
    return gather(x, *indices)

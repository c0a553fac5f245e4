"""Looking things up by integer labels."""

from tensorkiln.core.dtypes import int32
from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.core.shapes import check_axis, reduced_shape
from tensorkiln.ops import labels
from tensorkiln.prims.gather import gather
from tensorkiln.prims.shape import reshape

from ...core.tensor.promotion import as_value
from ...tensor import Tensor, wrap
from ..layer_arguments import class_labels


def refuse_embedding_options(
    padding_idx: int | None, max_norm: float | None, norm_type: float | None
) -> None:
    """Raise for the options that MegEngine names but does not have."""
    for name, option in ("padding_idx", padding_idx), ("max_norm", max_norm), ("norm_type", norm_type):
        if option is not None:
            raise ArgumentError(f"embedding: {name} is not supported; leave it as None")


def embedding(
    inp: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float | None = None,
) -> Tensor:
    """The rows of the matrix `weight` at the indices `inp`."""
    refuse_embedding_options(padding_idx, max_norm, norm_type)
    table = as_value(weight)
    if table.ndim != 2:
        raise ShapeError(f"embedding: the weight must be a matrix, but has shape {table.shape}")
    return wrap(gather(table, as_value(inp)))


def one_hot(inp: Tensor, num_classes: int) -> Tensor:
    """A new last int32 axis of length `num_classes`, with a one at each label in `inp`."""
    return wrap(labels.one_hot(as_value(inp), int(num_classes), int32))


def indexing_one_hot(src: Tensor, index: Tensor, axis: int = 1, keepdims: bool = False) -> Tensor:
    """From each line of `src` along `axis`, the element at `index`, which lacks that axis."""
    op, x = "indexing_one_hot", as_value(src)
    axis = check_axis(op, axis, x.shape)
    out = labels.pick(op, x, class_labels(index), axis)
    return wrap(reshape(out, reduced_shape(x.shape, (axis,))) if keepdims else out)

"""Updates that reuse a tensor's memory."""

from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.shapes import broadcast_shapes
from tensorkiln.ops.arithmetic import ScaleAndAdd
from tensorkiln.prims.shape import reshape

from ..core.tensor.promotion import as_value
from ..tensor import Tensor

_scale_and_add = ScaleAndAdd()


def _inplace_add_(dest: Tensor, delta: Tensor, alpha: Any, beta: Any) -> Tensor:
    """Set `dest` to `alpha * dest + beta * delta`, and return it."""
    wide = dtypes.widened(dest.dtype)
    others = as_value(delta), as_value(alpha, wide), as_value(beta, wide)
    shapes = [other.shape for other in others]
    if broadcast_shapes("_inplace_add_", dest.shape, *shapes) not in (dest.shape, dest.shape or (1,)):
        raise ShapeError(f"_inplace_add_: shapes {shapes} do not fit a destination of shape {dest.shape}")
    fitted = [other if other.size != 1 else reshape(other, ()) for other in others]
    overwrite(_scale_and_add, (dest,), *fitted)
    return dest

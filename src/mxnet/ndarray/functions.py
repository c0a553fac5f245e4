"""Functions of `mx.nd` that are not operators of the table, or that choose among several."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.core.shapes import check_axis
from tensorkiln.runtime.devices import synchronize

from . import op
from .creation import array
from .ndarray import NDArray, binary

__all__ = [
    "add",
    "concatenate",
    "divide",
    "equal",
    "greater",
    "greater_equal",
    "histogram",
    "imdecode",
    "lesser",
    "lesser_equal",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "onehot_encode",
    "power",
    "split_v2",
    "subtract",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "true_divide",
    "waitall",
]


def _either(name: str, on_numbers: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    forward, backward = binary(name), binary(name, True)

    def function(lhs: Any, rhs: Any) -> Any:
        """Either side may be an array or a number. Arrays broadcast."""
        if isinstance(lhs, NDArray):
            return forward(lhs, rhs)
        if isinstance(rhs, NDArray):
            return backward(rhs, lhs)
        found = on_numbers(lhs, rhs)
        return int(found) if isinstance(found, bool) else found

    function.__name__ = name
    return function


add = _either("add", operator.add)
subtract = _either("sub", operator.sub)
multiply = _either("mul", operator.mul)
divide = true_divide = _either("div", operator.truediv)
modulo = _either("mod", operator.mod)
maximum = _either("maximum", max)
minimum = _either("minimum", min)
equal = _either("equal", operator.eq)
not_equal = _either("not_equal", operator.ne)
greater = _either("greater", operator.gt)
greater_equal = _either("greater_equal", operator.ge)
lesser = _either("lesser", operator.lt)
lesser_equal = _either("lesser_equal", operator.le)
logical_and = _either("logical_and", lambda x, y: bool(x and y))
logical_or = _either("logical_or", lambda x, y: bool(x or y))
logical_xor = _either("logical_xor", lambda x, y: bool(x) != bool(y))
_power = _either("power", operator.pow)


def power(base: Any, exp: Any) -> Any:
    return _power(base, exp)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> Any:
    return arrays[0] if len(arrays) == 1 and not always_copy else op.concat(*arrays, dim=axis)


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> Any:
    """Move one axis or several to new positions. The others keep their order."""
    old, new = (
        [check_axis("moveaxis", at, tensor.shape) for at in np.atleast_1d(x)] for x in (source, destination)
    )
    if len(old) != len(new):
        raise ValueError(f"moveaxis: {source} and {destination} must name as many axes")
    order = [axis for axis in range(tensor.ndim) if axis not in old]
    for position, axis in sorted(zip(new, old, strict=True)):
        order.insert(position, axis)
    return tensor.transpose(tuple(order))


def split_v2(ary: NDArray, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Split into so many equal parts, or before each of these positions."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(a: NDArray, bins: Any = 10, range: tuple[float, float] | None = None) -> Any:
    """The counts, and the edges of the bins."""
    if isinstance(bins, NDArray):
        return a._apply("_histogram", bins)
    if range is None:
        counts, edges = np.histogram(a.asnumpy(), bins)
        return array(counts), array(edges)
    return a._apply("_histogram", bin_cnt=bins, range=range)


def onehot_encode(indices: NDArray, out: NDArray) -> Any:
    return op.one_hot(indices, out.shape[1], dtype=out.dtype, out=out)


def imdecode(
    str_img: bytes,
    clip_rect: tuple[int, int, int, int] = (0, 0, 0, 0),
    out: NDArray | None = None,
    index: int = 0,
    channels: int = 3,
    mean: NDArray | None = None,
) -> Any:
    """An encoded image as (1, channels, height, width) floats, or as entry `index` of the batch `out`."""
    from tensorkiln.core.extras import import_extra

    cv2 = import_extra("cv2", "vision", "Decoding images")
    pixels = cv2.imdecode(np.frombuffer(str_img, np.uint8), int(channels != 1)) if len(str_img) else None
    if pixels is None:
        raise ValueError("imdecode: the bytes are not an image")
    left, top, right, bottom = clip_rect
    pixels = np.atleast_3d(pixels[top:bottom, left:right] if right > left else pixels)
    image = array(pixels[..., ::-1].transpose(2, 0, 1)[None])
    image = image if mean is None else image - mean
    if out is None:
        return image
    out[index] = image[0]
    return out


def to_dlpack_for_read(data: NDArray) -> Any:
    return data.to_dlpack_for_read()


def to_dlpack_for_write(data: NDArray) -> Any:
    return data.to_dlpack_for_write()


def waitall() -> None:
    """Wait for the GPUs. On the CPU, operators finish before they return."""
    synchronize()

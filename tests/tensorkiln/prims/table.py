"""What a row of the table of primitives is. Every `rows_*.py` beside this file has a list `ROWS`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorkiln.core import dtypes

WIDE = "wide"


@dataclass(frozen=True)
class Arg:
    """An operand drawn from [low, high). A bare shape in a row stands for `Arg(shape)`."""

    shape: tuple = ()
    low: float = -2
    high: float = 2
    # None for the dtype under test, WIDE for that but at least float32, or a fixed dtype.
    dtype: object = None
    # False for an operand in which the primitive is not differentiable.
    varies: bool = True
    # Computes the operand from those before it, instead of drawing it.
    derive: Callable | None = None


def positive(shape, dtype=None):
    return Arg(shape, 0.5, 3, dtype)


def index(shape, stop, start=0, dtype=dtypes.int32):
    return Arg(shape, start, stop, dtype)


def mask(shape):
    return Arg(shape, dtype=dtypes.bool_)


def given(array):
    """An operand with exactly these contents."""
    return Arg(dtype=array.dtype, varies=False, derive=lambda *earlier: array)


class Row:
    """A primitive, operands for it, and the dtypes that it accepts.

    `formula` computes the result independently from float64 arrays. `differentiable=False` is for a
    primitive whose derivative is, by design, not that of its values. `slack` widens float tolerances.
    """

    def __init__(self, prim, *args, dtypes=dtypes.FLOATS, formula=None, differentiable=True, slack=1):
        self.prim, self.formula, self.differentiable, self.slack = prim, formula, differentiable, slack
        self.args = [arg if isinstance(arg, Arg) else Arg(arg) for arg in args]
        self.dtypes = sorted(dtypes, key=str)

    def __str__(self):
        return "-".join([self.prim.name, *["x".join(map(str, arg.shape)) or "0d" for arg in self.args]])

    def prefer(self, dtype):
        return dtype if dtype in self.dtypes else self.dtypes[0]

    def draw(self, dtype, layout="dense", seed=0):
        rng, arrays = np.random.default_rng(seed), []
        for position, arg in enumerate(self.args):
            own = dtypes.widened(dtype) if arg.dtype is WIDE else dtype if arg.dtype is None else arg.dtype
            name = list(LAYOUTS)[(position + 1) % len(LAYOUTS)] if layout == "mixed" else layout
            if arg.derive is None:
                arrays.append(LAYOUTS[name](_numbers(rng, arg, own)))
            else:
                derived = np.array(arg.derive(*arrays)).astype(own)
                arrays.append(derived if name == "broadcast" else LAYOUTS[name](derived))
        return arrays

    def apply(self, *args):
        """The results, always as a list."""
        out = self.prim(*args)
        return list(out) if self.prim.multiple_results else [out]


def _numbers(rng, arg, dtype):
    if dtype == dtypes.bool_:
        return np.asarray(rng.random(arg.shape) < 0.5)
    if dtype in dtypes.FLOATS:
        return np.asarray(rng.uniform(arg.low, arg.high, arg.shape)).astype(dtype)
    # Integer data get a wider range than floats, so that small dtypes wrap around.
    scale = 1 if arg.dtype is not None else 30
    low, high = int(arg.low * scale), int(arg.high * scale)
    return np.asarray(rng.integers(low, max(high, low + 1), arg.shape)).astype(dtype)


def _stored_as(array, order):
    return np.array(array.transpose(order), order="C").transpose(np.argsort(order))


def _channels_last(array):
    return _stored_as(array, (0, *range(2, array.ndim), 1)) if array.ndim > 2 else array


def _strided(array):
    view = np.ones([2 * length + 1 for length in array.shape], array.dtype)[
        (*[slice(1, None, 2)] * array.ndim, ...)
    ]
    view[...] = array
    return view


def _reversed(array):
    backwards = (*[slice(None, None, -1)] * array.ndim, ...)
    return array[backwards].copy()[backwards]


def _broadcast(array):
    return np.broadcast_to(array[..., :1], array.shape) if array.ndim else array


LAYOUTS = {
    "dense": lambda array: array,
    "channels-last": _channels_last,
    "strided": _strided,
    "column-major": lambda array: np.array(array, order="F"),
    "reversed": _reversed,
    "broadcast": _broadcast,
}


def all_rows():
    names = sorted(file.stem for file in Path(__file__).parent.glob("rows_*.py"))
    return [row for name in names for row in importlib.import_module(f".{name}", __package__).ROWS]

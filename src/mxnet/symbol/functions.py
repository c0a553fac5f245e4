"""The functions of `mx.sym` that are not plain operators."""

import builtins
import math
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorkiln.formats.locations import reading
from tensorkiln.formats.mxnet.arrays import DTYPES
from tensorkiln.formats.mxnet.symbols import VARIABLE
from tensorkiln.mxnet_graph.nodes import Node, from_json
from tensorkiln.mxnet_ops import as_text
from tensorkiln.mxnet_ops.attributes import as_dtype

from .. import attribute
from . import _internal
from .core import stored_key
from .symbol import Symbol

__all__ = [
    "Group", "Variable", "arange", "eye", "fromjson", "full", "histogram", "hypot", "linspace", "load",
    "load_json", "maximum", "minimum", "ones", "pow", "power", "split_v2", "var", "zeros",
]  # fmt: skip

STORAGE_CODES = {"undefined": "-1", "default": "0", "row_sparse": "1", "csr": "2"}
_DTYPE_CODES = {dtype: str(code) for code, dtype in DTYPES.items()}


def var(
    name: str, attr: Mapping[str, str] | None = None, shape: Any = None, lr_mult: float | None = None,
    wd_mult: float | None = None, dtype: Any = None, init: Any = None, stype: str | None = None,
    **kwargs: Any,
) -> Symbol:  # fmt: skip
    """A named input or parameter. Further attributes must have names like `__layout__`."""
    if not isinstance(name, str):
        raise TypeError(f"a variable's name must be a string, not {name!r}")
    for key in kwargs:
        if not (key.startswith("__") and key.endswith("__")):
            raise ValueError(f"a variable's attribute must be named like __{key}__, not {key}")
    notes = {
        "__shape__": shape if shape is None or not np.iterable(shape) else tuple(shape),
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else _DTYPE_CODES[as_dtype(dtype)],
        "__init__": init.dumps() if hasattr(init, "dumps") else init if isinstance(init, str) else None,
        "__storage_type__": stype and STORAGE_CODES[stype],
    }
    given = attribute.current().get(attr) | notes | kwargs
    return Symbol._of(
        Node(VARIABLE, name, {stored_key(k): as_text(x) for k, x in given.items() if x is not None})
    )


Variable = var


def Group(symbols: Iterable[Symbol], create_fn: Callable[..., Any] = Symbol) -> Any:  # noqa: N802
    """One symbol with the outputs of all these."""
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise TypeError("Group needs a list of symbols")
    return create_fn([entry for member in members for entry in member.handle])


def load(fname: Any) -> Symbol:
    """The symbol in a file."""
    with reading(fname) as file:
        return Symbol(from_json(file.read(), os.fspath(fname)).heads)


def load_json(json_str: str) -> Symbol:
    """The symbol that `tojson` described."""
    if not isinstance(json_str, str):
        raise TypeError(f"load_json needs a string, not {type(json_str).__name__}")
    return Symbol(from_json(json_str).heads)


fromjson = load_json


def _either_way(name: str, left: Any, right: Any, of_numbers: Callable[[Any, Any], Any]) -> Any:
    if not isinstance(left, Symbol):
        left, right = right, left
    if not isinstance(left, Symbol):
        return of_numbers(left, right)
    if isinstance(right, Symbol):
        return left._apply(name, left, right)
    return left._apply(name + "Scalar", left, scalar=right)


def maximum(left: Any, right: Any) -> Any:
    """The larger of two symbols or numbers."""
    return _either_way("_Maximum", left, right, builtins.max)


def minimum(left: Any, right: Any) -> Any:
    """The smaller of two symbols or numbers."""
    return _either_way("_Minimum", left, right, builtins.min)


def hypot(left: Any, right: Any) -> Any:
    """The hypotenuse, for legs that are symbols or numbers."""
    return _either_way("_Hypot", left, right, math.hypot)


def power(base: Any, exp: Any) -> Any:
    """`base ** exp`."""
    return operator.pow(base, exp)


pow = power


def _or_float(dtype: Any) -> Any:
    return "float32" if dtype is None else dtype


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """Zeros. A length of 0 is inferred from how they are used."""
    return _internal._zeros(shape=shape, dtype=_or_float(dtype), **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """Ones."""
    return _internal._ones(shape=shape, dtype=_or_float(dtype), **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Any:
    """`val` everywhere."""
    return _internal._full(shape=shape, dtype=_or_float(dtype), value=float(val), **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Any:
    """A matrix with ones on diagonal `k`."""
    return _internal._eye(N=N, M=M, k=k, dtype=_or_float(dtype), **kwargs)


def arange(
    start: float, stop: float | None = None, step: float = 1.0, repeat: int = 1, infer_range: bool = False,
    name: str | None = None, dtype: Any = None,
) -> Any:  # fmt: skip
    """Evenly spaced numbers, each `repeat` times."""
    span = {"start": start, "stop": stop, "step": step, "repeat": repeat, "infer_range": infer_range}
    return _internal._arange(**span, name=name, dtype=_or_float(dtype))


def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, name: str | None = None, dtype: Any = None
) -> Any:
    """`num` evenly spaced numbers."""
    return _internal._linspace(
        start=start, stop=stop, num=num, endpoint=endpoint, name=name, dtype=_or_float(dtype)
    )


def histogram(a: Symbol, bins: Any = 10, range: Any = None, **kwargs: Any) -> Any:
    """Counts and edges, for a number of bins within `range`, or for a symbol of edges."""
    if isinstance(bins, Symbol):
        return a._apply("_histogram", a, bins, **kwargs)
    if range is None:
        raise ValueError("histogram needs a range when bins is a number")
    return a._apply("_histogram", a, bin_cnt=bins, range=range, **kwargs)


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Split into a number of equal parts, or at the given positions."""
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)

"""Sparse arrays: "csr" stores a matrix's non-zero elements, and "row_sparse" an array's non-zero rows."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from tensorkiln.core import dtypes
from tensorkiln.core.extras import import_extra
from tensorkiln.core.values import Array, Value, concrete
from tensorkiln.formats.mxnet.arrays import SparseArray
from tensorkiln.mxnet_ops import sparse as _engine
from tensorkiln.ops.host import to_host
from tensorkiln.prims.pointwise import cast

from ..base import MXNetError, NotSupportedForSparseNDArray
from ..context import Context, usable
from . import creation, functions
from .gen_sparse import *  # noqa: F403
from .ndarray import NDArray
from .sparse_dispatch import CLASSES, SparseCell, apply_sparsely, wrap


def _arithmetic(name: str, dense: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        """Like the function of `mx.nd`, but arrays of one shape can give a sparse result."""
        if isinstance(lhs, NDArray) and isinstance(rhs, NDArray) and lhs.shape == rhs.shape:
            return lhs._apply(f"elemwise_{name}", rhs)
        return dense(lhs, rhs)

    return function


add = _arithmetic("add", functions.add)
subtract = _arithmetic("sub", functions.subtract)
multiply = _arithmetic("mul", functions.multiply)
divide = _arithmetic("div", functions.divide)


def _in_place(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: function(self, other).copyto(self)


class BaseSparseNDArray(NDArray):
    """What both kinds share. An operator with no sparse form works on a dense copy."""

    __slots__ = ()
    _special = apply_sparsely
    _cell: SparseCell

    __add__, __sub__, __mul__, __truediv__ = add, subtract, multiply, divide
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, (add, subtract, multiply, divide))

    def __repr__(self) -> str:
        return f"\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self.context}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._on(SparseCell(self._record(), self.context))

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, builtins.slice) or key != builtins.slice(None):
            raise ValueError(f"a {self.stype} array can be assigned to only as a whole, with [:]")
        if isinstance(value, NDArray) and value.shape == self.shape:
            value.copyto(self)
        else:
            super().__setitem__(key, value)

    def _record(self) -> SparseArray:
        return self._cell.stored

    def _part(self, array: Array) -> NDArray:
        return NDArray._wrap(array, self.context)

    @property
    def stype(self) -> str:
        return self._cell.stype

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._part(self._record().values)

    @property
    def indices(self) -> NDArray:
        """A copy of the stored values' column numbers, or for "row_sparse" their row numbers."""
        return self._part(self._cell.indices[-1])

    def reshape(self, *shape: Any, **kwargs: Any) -> NoReturn:
        raise NotSupportedForSparseNDArray(self.reshape)

    def copyto(self, other: NDArray | Context) -> Any:
        if isinstance(other, Context):
            made = super().copyto(other)
            made._cell.ctx = usable(other)
            return made
        return super().copyto(other)

    def check_format(self, full_check: bool = True) -> None:
        """Raise unless the indices are in order. Their bounds were checked when the array was made."""
        keys = _engine.keys_of(self._record())
        if full_check and (keys[1:] <= keys[:-1]).any():
            raise MXNetError("the column numbers of a CSR matrix must rise within each row")


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse row format."""

    __slots__ = ()

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row's values begin."""
        return self._part(self._cell.indices[0])

    def __getitem__(self, key: Any) -> Any:
        """A copy of one row, or of a run of rows."""
        if isinstance(key, int | np.integer):
            start = range(len(self))[key]
            return self.slice(begin=start, end=start + 1)
        if not isinstance(key, builtins.slice) or key.step not in (None, 1):
            raise ValueError("a CSR matrix can be indexed only by an integer or a slice of rows with step 1")
        return self if key == builtins.slice(None) else self.slice(begin=(key.start,), end=(key.stop,))

    def asscipy(self) -> Any:
        stored, scipy = self._record(), import_extra("scipy.sparse", "imagenet", "asscipy")
        return scipy.csr_matrix((stored.values, *stored.indices[::-1]), self.shape, copy=True)


class RowSparseNDArray(BaseSparseNDArray):
    """An array most of whose rows are zero, such as the gradient of an embedding."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Self:
        if not isinstance(key, builtins.slice) or key != builtins.slice(None):
            raise ValueError("a row_sparse array can be indexed only as a whole, with [:]")
        return self

    def retain(self, *args: Any, **kwargs: Any) -> Any:
        """Only the rows with the given numbers."""
        return self._apply("_sparse_retain", *args, **kwargs)

    def _store_rows(self, parts: Sequence[tuple[Value, Value]], accumulate: bool) -> None:
        """Become, or grow by, the sum of some (row numbers, rows)."""
        old = self._record() if accumulate else _engine.zeros(self.stype, self.shape, self._dtype)
        keys = np.concatenate([old.indices[0], *[concrete(numbers).ravel() for numbers, _ in parts]])
        rows = [concrete(cast(x, self._dtype)).reshape(numbers.size, *self.shape[1:]) for numbers, x in parts]
        self._cell.store(_engine.summed(self.stype, self.shape, keys, np.concatenate([old.values, *rows])))


CLASSES.update(csr=CSRNDArray, row_sparse=RowSparseNDArray)


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> Any:
    if stype == "default":
        return creation.zeros(shape, ctx, dtype, **kwargs)
    if stype not in CLASSES:
        raise ValueError(f"unknown storage type {stype!r}; use 'default', 'csr' or 'row_sparse'")
    lengths = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
    return wrap(_engine.zeros(stype, lengths, dtypes.canonical(dtype or np.float32)), usable(ctx))


def empty(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    return zeros(stype, shape, ctx, dtype)


def _host(source: Any, dtype: Any) -> Array:
    """A copy. Without `dtype`, arrays keep theirs and lists become float32."""
    dtype = dtypes.canonical(getattr(source, "dtype", np.float32) if dtype is None else dtype)
    return np.array(to_host(source._read()) if isinstance(source, NDArray) else source, dtype)


def _checked(stored: SparseArray, shape: Any, ctx: Context | None) -> Any:
    if shape is not None and tuple(shape) != stored.shape:
        raise ValueError(f"the shape is given as {tuple(shape)}, but the source has shape {stored.shape}")
    if (fault := stored.fault()) is not None:
        raise MXNetError(f"not a valid {stored.stype} array: {fault}")
    return wrap(stored, usable(ctx))


def _converted(stype: str, source: Any, shape: Any, ctx: Context | None, dtype: Any) -> Any:
    if isinstance(source, tuple) and all(isinstance(n, int | np.integer) for n in source):
        return _checked(zeros(stype, source, None, dtype)._record(), shape, ctx)
    if isinstance(source, BaseSparseNDArray):
        if source.stype != stype:
            raise ValueError(f"a {source.stype} array cannot become {stype}; use tostype('default') first")
        return _checked(source.astype(dtype or source.dtype)._record(), shape, ctx)
    return _checked(_engine.from_dense(stype, _host(source, dtype)), shape, ctx)


def _extent(numbers: Array) -> int:
    if not numbers.size:
        raise ValueError("a sparse array that stores nothing needs a shape")
    return int(numbers.max()) + 1


def csr_matrix(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """From a dense or sparse matrix, a shape, `(data, indices, indptr)` or `(data, (rows, columns))`."""
    if hasattr(arg1, "tocsr"):
        matrix = arg1.tocsr(copy=True)
        matrix.sum_duplicates()
        return _checked(
            csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape, None, dtype)._record(),
            shape,
            ctx,
        )
    if not isinstance(arg1, tuple) or isinstance(arg1[0], int | np.integer):
        return _converted("csr", arg1, shape, ctx, dtype)
    values = _host(arg1[0], dtype)
    if len(arg1) == 3:
        columns, pointers = (_host(part, np.int64) for part in arg1[1:])
        lengths = (len(pointers) - 1, _extent(columns)) if shape is None else tuple(map(int, shape))
        return _checked(SparseArray("csr", lengths, values, (pointers, columns)), None, ctx)
    rows, columns = (_host(part, np.int64) for part in arg1[1])
    lengths = (_extent(rows), _extent(columns)) if shape is None else tuple(map(int, shape))
    return _checked(
        _engine.summed("csr", lengths, np.ravel_multi_index((rows, columns), lengths), values), None, ctx
    )


def row_sparse_array(arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None) -> Any:
    """From a dense or row-sparse array, a shape, or `(rows, row numbers)`."""
    if not isinstance(arg1, tuple) or isinstance(arg1[0], int | np.integer):
        return _converted("row_sparse", arg1, shape, ctx, dtype)
    values, numbers = _host(arg1[0], dtype), _host(arg1[1], np.int64)
    lengths = (_extent(numbers), *values.shape[1:]) if shape is None else tuple(map(int, shape))
    if values.size == numbers.size * math.prod(lengths[1:]) and numbers.ndim == 1:
        order = np.argsort(numbers)
        values, numbers = values.reshape(numbers.size, *lengths[1:])[order], numbers[order]
    return _checked(SparseArray("row_sparse", lengths, values, (numbers,)), None, ctx)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> Any:
    """A copy of a sparse array, or of a SciPy matrix."""
    if isinstance(source_array, RowSparseNDArray):
        return row_sparse_array(source_array, None, ctx, dtype)
    if isinstance(source_array, CSRNDArray) or hasattr(source_array, "tocsr"):
        return csr_matrix(source_array, None, ctx, dtype)
    raise ValueError(
        f"a sparse array is needed, not {type(source_array).__name__}; use tostype() to make one"
    )

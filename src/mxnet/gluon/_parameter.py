"""Parameters: named arrays with gradients, whose shapes may be settled by the first input."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.core import host_state
from tensorkiln.core.errors import ArgumentError, DTypeError, ShapeError

from .. import autograd, initializer, symbol
from .. import ndarray as nd
from ..base import MXNetError
from ..context import Context, cpu, current_context
from ..kvstore.kvstore import retained_rows
from ..ndarray import NDArray
from ..symbol import Symbol
from ..util import is_np_array, is_np_shape

tensor_types = (Symbol, NDArray)
Contexts = Context | Sequence[Context] | None
DEFAULT_INIT = initializer.Uniform()
_STORAGES = ("default", "row_sparse", "csr")


class DeferredInitializationError(MXNetError):
    """A parameter was read before the first forward pass settled its shape."""


def as_contexts(ctx: Contexts) -> list[Context]:
    if ctx is None:
        return [current_context()]
    return [ctx] if isinstance(ctx, Context) else list(ctx)


def merged_shape(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """What two shapes say together, where lengths below 1 are unknown, or None if they disagree."""
    if len(first) != len(second) or any(a != b and min(a, b) > 0 for a, b in zip(first, second, strict=True)):
        return None
    return tuple(int(max(a, b)) for a, b in zip(first, second, strict=True))


def _is_known(shape: Sequence[int] | None) -> bool:
    return shape is not None and all(length > 0 for length in shape) and (len(shape) > 0 or is_np_shape())


class Parameter:
    """An array of a block, with a copy and a gradient on each of its contexts. 0 in `shape` means unknown."""

    def __init__(
        self, name: str, grad_req: str = "write", shape: Any = None, dtype: Any = np.float32,
        lr_mult: float = 1.0, wd_mult: float = 1.0, init: Any = None, allow_deferred_init: bool = False,
        differentiable: bool = True, stype: str = "default", grad_stype: str = "default",
    ) -> None:  # fmt: skip
        if stype not in _STORAGES or grad_stype not in _STORAGES:
            raise ArgumentError(
                f"Parameter '{name}': storage must be in {_STORAGES}, not {stype!r}, {grad_stype!r}"
            )
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._shape: Any = (shape,) if isinstance(shape, int | np.integer) else shape
        self._dtype, self._stype, self._grad_stype = dtype, stype, grad_stype
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._var: Any = None
        self._data: list[Any] | None = None
        self._grad: list[Any] | None = None
        self._ctx_list: list[Context] = []
        self._ctx_map = None  # Unused here, but GluonNLP copies it from one parameter to another.
        self._trainer: Any = None
        # While the shape is awaited: the initializer, contexts, default initializer, and any value set.
        self._deferred_init: tuple[Any, ...] = ()
        self._grad_req = "null"
        self.grad_req = grad_req

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def grad_req(self) -> str:
        """Whether backward passes "write" the gradient, "add" to it, or skip it: "null"."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req not in ("write", "add", "null"):
            raise ArgumentError(f"grad_req must be 'write', 'add' or 'null', not {req!r}")
        req = req if self._differentiable else "null"
        if req != self._grad_req:
            self._grad_req = req
            if self._data is not None:
                self._hold([array.detach() for array in self._data] if req == "null" else self._data)

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        if self._shape is not None and is_np_shape():
            return tuple(length or -1 for length in self._shape)
        return self._shape

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        merged = tuple(shape) if self._shape is None else merged_shape(self._shape, shape)
        if merged is None:
            raise ShapeError(
                f"Parameter '{self.name}' has shape {self._shape}, which is incompatible with {shape}"
            )
        self._shape = merged

    def _set_trainer(self, trainer: Any) -> None:
        self._trainer = trainer

    def _hold(self, arrays: list[Any]) -> None:
        """Take `arrays` as the values, and give them new gradients."""
        self._data, self._grad = arrays, None
        if self._grad_req == "null":
            return
        self._grad = [nd.zeros(a.shape, a.context, dtype=a.dtype, stype=self._grad_stype) for a in arrays]
        if self._grad_stype == "default" and is_np_array():
            self._grad = [grad.as_np_ndarray() for grad in self._grad]
        autograd.mark_variables(arrays, self._grad, self._grad_req)

    def _init_impl(self, data: NDArray, ctx_list: Sequence[Context]) -> None:
        with autograd.pause():
            data = data if data.stype == self._stype else data.tostype(self._stype)
            copies = [data.copyto(ctx) for ctx in ctx_list]
        if self._stype == "default":
            copies = [copy.as_np_ndarray() if is_np_array() else copy.as_nd_ndarray() for copy in copies]
        self._ctx_list, self._deferred_init = list(ctx_list), ()
        self._hold(copies)

    def _check_and_get(self, arr_list: list[Any] | None, ctx: Any) -> Any:
        """The array on `ctx`, or all of them if `ctx` is `list`."""
        if arr_list is None:
            if self._deferred_init:
                raise DeferredInitializationError(
                    f"Parameter '{self.name}' has not been initialized yet, because its shape {self.shape} "
                    "awaits the first forward pass. Run one, or give the layer its in_units or in_channels"
                )
            raise RuntimeError(
                f"Parameter '{self.name}' has not been initialized. Call the block's initialize(), "
                "and give the Trainer collect_params(), which includes the parameters of child blocks"
            )
        if ctx is list:
            return arr_list
        if len(arr_list) == 1 and (ctx is None or ctx is self._ctx_list[0]):
            return arr_list[0]
        ctx = ctx or current_context()
        if ctx not in self._ctx_list:
            raise RuntimeError(
                f"Parameter '{self.name}' was not initialized on context {ctx}, only on {self._ctx_list}"
            )
        return arr_list[self._ctx_list.index(ctx)]

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = DEFAULT_INIT,
        force_reinit: bool = False,
    ) -> None:
        """Fill the parameter by `init`, or else its own initializer, or else `default_init`."""
        if self._data is not None and not force_reinit:
            warnings.warn(
                f"Parameter '{self.name}' is already initialized; use force_reinit=True", stacklevel=2
            )
            return
        if not _is_known(self._shape) and not self._allow_deferred_init:
            raise ValueError(
                f"Cannot initialize Parameter '{self.name}': its shape {self.shape} is not known"
            )
        self._data = self._grad = None
        init = next((choice for choice in (init, self.init) if choice is not None), default_init)
        self._deferred_init = (init, as_contexts(ctx), default_init, None)
        if _is_known(self._shape):
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        host_state.needs_python()
        init, contexts, default_init, data = self._deferred_init
        if not _is_known(self._shape):
            raise ShapeError(
                f"Cannot initialize Parameter '{self.name}': no input settles its shape {self.shape}. "
                "Give the layer its in_units or in_channels"
            )
        if data is None:
            with autograd.pause():
                data = nd.zeros(tuple(self._shape), cpu(), dtype=self.dtype)
                self._fill(data.as_np_ndarray() if is_np_array() else data, init, default_init)
        self._init_impl(data, contexts)

    def _fill(self, data: NDArray, init: Any, default_init: Any) -> None:
        if isinstance(init, initializer.Mixed | initializer.Load):
            init(initializer.InitDesc(self.name), data)
            return
        outer = (
            DEFAULT_INIT if isinstance(default_init, initializer.Mixed | initializer.Load) else default_init
        )
        initializer.create(outer or DEFAULT_INIT)(initializer.InitDesc(self.name, {"__init__": init}), data)

    def _load_init(
        self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        """Take a stored value, whether or not the parameter is initialized."""
        if dtype_source not in ("current", "saved"):
            raise ArgumentError(f"dtype_source must be 'current' or 'saved', not {dtype_source!r}")
        if self._shape and merged_shape(self._shape, data.shape) is None:
            raise ShapeError(
                f"Failed loading Parameter '{self.name}': shape {self.shape} does not fit {data.shape}"
            )
        if self.dtype is not None and np.dtype(self.dtype) != data.dtype:
            if not cast_dtype:
                raise DTypeError(
                    f"Failed loading Parameter '{self.name}': its dtype is {np.dtype(self.dtype)}, "
                    f"but {np.dtype(data.dtype)} was saved. Set cast_dtype=True to convert"
                )
            if dtype_source == "saved":
                self.cast(data.dtype)
            data = data.astype(self.dtype)
        self._shape = data.shape
        self._dtype = data.dtype if self._dtype is None else self._dtype
        if self._data is None:
            planned = self._deferred_init[1] if self._deferred_init else [cpu()]
            self._init_impl(data, planned if ctx is None else as_contexts(ctx))
            return
        self.set_data(data)
        if ctx is not None and set(as_contexts(ctx)) != set(self._ctx_list):
            self.reset_ctx(ctx)

    def _reduce(self) -> Any:
        """The mean of the copies, on the CPU."""
        arrays = self._check_and_get(self._data, list)
        with autograd.pause():
            first = arrays[0].copyto(cpu())
            if len(arrays) == 1 or self._stype != "default" or np.dtype(first.dtype).kind != "f":
                return first
            return sum((array.copyto(cpu()) for array in arrays[1:]), first) / len(arrays)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameter to other contexts."""
        if self._data is not None:
            self._init_impl(self._reduce(), as_contexts(ctx))
        elif self._deferred_init:
            init, _, *rest = self._deferred_init
            self._deferred_init = (init, as_contexts(ctx), *rest)
        else:
            raise ValueError(f"Cannot reset the context of Parameter '{self.name}': it is not initialized")

    def set_data(self, data: Any) -> None:
        """Set the value on every context."""
        self.shape = data.shape
        if not isinstance(data, NDArray):
            data = nd.array(data, dtype=self.dtype)
        if self._data is None:
            if not self._deferred_init:
                raise ArgumentError(f"Parameter '{self.name}' has not been initialized")
            self._deferred_init = (*self._deferred_init[:3], data.astype(self.dtype or data.dtype))
            return
        with autograd.pause():
            for array in self._data:
                data.astype(array.dtype, copy=False).copyto(array)

    def _require_storage(self, storage: str, instead: str) -> None:
        if self._stype != storage:
            raise RuntimeError(f"Parameter '{self.name}' has {self._stype} storage; use {instead} instead")

    def data(self, ctx: Context | None = None) -> Any:
        """The value on one context."""
        if self._stype != "default":
            self._require_storage("default", "row_sparse_data()")
        return self._check_and_get(self._data, ctx)

    def list_data(self) -> Any:
        """The value on each context."""
        self._require_storage("default", "list_row_sparse_data()")
        return self._check_and_get(self._data, list)

    def _with_rows(self, array: Any, row_id: NDArray) -> Any:
        # The stored array must keep all its rows, so another takes its place in autograd's record.
        rows = retained_rows(array, row_id)
        rows._entry = array._entry
        return rows

    def row_sparse_data(self, row_id: NDArray) -> Any:
        """The rows `row_id` of a row-sparse parameter, on the context of `row_id`."""
        self._require_storage("row_sparse", "data()")
        return self._with_rows(self._check_and_get(self._data, row_id.context), row_id)

    def list_row_sparse_data(self, row_id: NDArray) -> list[Any]:
        """The rows `row_id` of a row-sparse parameter, on each context."""
        self._require_storage("row_sparse", "list_data()")
        return [self._with_rows(array, row_id) for array in self._check_and_get(self._data, list)]

    def grad(self, ctx: Any = None) -> Any:
        """The gradient on one context."""
        if self._data is not None and self._grad is None:
            raise RuntimeError(f"Parameter '{self.name}' has no gradient, because its grad_req is 'null'")
        return self._check_and_get(self._grad, ctx)

    def list_grad(self) -> Any:
        """The gradient on each context."""
        return self.grad(list)

    def list_ctx(self) -> list[Context]:
        if self._data is not None:
            return self._ctx_list
        if not self._deferred_init:
            raise RuntimeError(f"Parameter '{self.name}' has not been initialized")
        return list(self._deferred_init[1])

    def zero_grad(self) -> None:
        with autograd.pause():
            for grad in self._grad or ():
                nd.zeros(grad.shape, grad.context, dtype=grad.dtype, stype=grad.stype).copyto(grad)

    def var(self) -> Any:
        """The symbol that stands for this parameter."""
        if self._var is None:
            self._var = symbol.var(
                self.name,
                shape=self.shape,
                dtype=self.dtype,
                lr_mult=self.lr_mult,
                wd_mult=self.wd_mult,
                init=self.init,
                stype=self._stype,
            )
        return self._var.as_np_ndarray() if is_np_array() else self._var

    def cast(self, dtype: Any) -> None:
        """Convert the value and the gradient."""
        self._dtype = dtype
        if self._var is not None:
            self._var._set_attr(__dtype__=symbol.var(self.name, dtype=dtype).attr("__dtype__"))
        if self._data is not None:
            with autograd.pause():
                self._hold([array.astype(dtype) for array in self._data])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_trainer": None, "_grad": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._data is not None:
            self._hold(self._data)


class _Fixed(initializer.Constant):
    def dumps(self) -> str:
        # The value travels in the params file, and would only swell a symbol's JSON.
        return initializer.Zero().dumps()


class Constant(Parameter):
    """A parameter that holds `value` and is never trained."""

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else nd.array(value)
        super().__init__(
            name, "null", self.value.shape, self.value.dtype, init=_Fixed(self.value), differentiable=False
        )

"""Blocks that can become graphs, and blocks made from graphs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError

from .. import ndarray, symbol
from ..context import Context
from ..ndarray import NDArray
from ..symbol import Symbol
from ..symbol.cached import CachedOp
from ..util import is_np_array
from ._block import Block, _BlockScope
from ._nesting import _flatten, _regroup
from ._parameter import Contexts
from .parameter import DeferredInitializationError, Parameter, ParameterDict
from .utils import _indent

__all__ = ["Block", "HybridBlock", "SymbolBlock", "_BlockScope", "_flatten", "_indent", "_regroup"]

# Names of the original's graph optimisers. Ours always runs, so they change nothing.
_BACKENDS = (None, "MKLDNN", "default")


def _first_tensor(args: Sequence[Any]) -> NDArray | Symbol | None:
    for arg in args:
        found = _first_tensor(arg) if isinstance(arg, list | tuple) else arg
        if isinstance(found, NDArray | Symbol):
            return found
    return None


class HybridBlock(Block):
    """A block that `hybridize` can compile and `export` can save.

    Define `hybrid_forward(F, x, ...)`, where `F` is `mxnet.nd` or `mxnet.sym`. The block's parameters arrive
    as keyword arguments.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=prefix, params=params)
        # The input variables, and the symbol of all outputs.
        self._cached_graph: tuple[Any, ...] = ()
        self._cached_op: CachedOp | None = None
        # For each input of the graph, a parameter or the position of an argument.
        self._cached_op_args: list[Parameter | int] = []
        self._in_format: Any = None
        self._out_format: Any = None
        self._active = False
        self._callback: Callable[..., Any] | None = None
        self._monitor_all = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cached_op": None}

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"Children of a HybridBlock must be HybridBlocks too, but {block.name} is a {type(block)}; "
                "in place of Sequential, use HybridSequential"
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def _clear_cached_op(self) -> None:
        self._cached_graph, self._cached_op = (), None

    def hybridize(
        self, active: bool = True, backend: str | None = None, clear: bool = True, static_alloc: bool = False,
        static_shape: bool = False, inline_limit: int = 2, forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        """Compile the block at its next call. The tuning arguments are hints, and are not needed."""
        if backend not in _BACKENDS:
            raise ArgumentError(f"hybridize: there is no back end {backend!r}")
        self._active = active
        if clear:
            self._clear_cached_op()
        super().hybridize(active, static_alloc=static_alloc, static_shape=static_shape)

    def optimize_for(
        self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any
    ) -> None:
        """Hybridize, and build the graph for these inputs without running it."""
        self.hybridize(True, backend, clear, **kwargs)
        self._build_cache(x, *args)

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        self._callback, self._monitor_all = callback, monitor_all
        super().register_op_hook(callback, monitor_all)

    def _get_graph(self, *args: Any) -> tuple[Any, ...]:
        leaves, layout = _flatten(args, "input")
        if self._cached_graph and layout == self._in_format:
            return self._cached_graph
        tensors = [leaf for leaf in leaves if leaf is not None]
        names = ["data"] if len(tensors) == 1 else [f"data{i}" for i in range(len(tensors))]
        inputs = [symbol.var(name)._like(tensor) for name, tensor in zip(names, tensors, strict=True)]
        remaining = iter(inputs)
        grouped = _regroup([None if leaf is None else next(remaining) for leaf in leaves], layout)
        outputs, self._out_format = _flatten(self._symbolic_forward(*grouped), "output")
        if any(not isinstance(output, Symbol) for output in outputs):
            raise ArgumentError(f"{self.name}: a hybridized block must return symbols, not None or arrays")
        self._in_format, self._cached_op = layout, None
        self._cached_graph = inputs, symbol.Group(outputs)._like(outputs[0])
        return self._cached_graph

    def _symbolic_forward(self, *args: Any) -> Any:
        params = {key: param.var() for key, param in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **params)

    def _inferred(self, attribute: str, args: Sequence[Any]) -> list[tuple[Parameter, Any]]:
        """The "shape" or "dtype" that the arguments imply for each parameter in the graph."""
        inputs, graph = self._get_graph(*args)
        tensors = [leaf for leaf in _flatten(args, "input")[0] if leaf is not None]
        params = self.collect_params()
        known = {name: p._shape for name, p in params.items() if p._shape and attribute == "shape"}
        known |= {var.name: getattr(tensor, attribute) for var, tensor in zip(inputs, tensors, strict=True)}
        found = graph._infer_variables(**{attribute + "s": known})
        return [(param, found[name]) for name, param in params.items() if found.get(name) is not None]

    def infer_shape(self, *args: Any) -> None:
        """Settle the parameters' shapes from these inputs."""
        for param, shape in self._inferred("shape", args):
            param.shape = shape

    def infer_type(self, *args: Any) -> None:
        """Settle the parameters' dtypes from these inputs."""
        for param, dtype in self._inferred("dtype", args):
            param.dtype = dtype

    def _deferred_infer_shape(self, *args: Any) -> None:
        # The ways of calling a block that is not hybridized need not suit a graph, so none is kept.
        try:
            self.infer_shape(*args)
        finally:
            if not self._active and not isinstance(self, SymbolBlock):
                self._clear_cached_op()

    def _build_cache(self, *args: Any) -> CachedOp:
        inputs, graph = self._get_graph(*args)
        params = self.collect_params()
        sources: dict[str, Parameter | int] = {
            **params._params,
            **{var.name: i for i, var in enumerate(inputs)},
        }
        names = graph.list_inputs()
        for name in names:
            if name not in sources:
                raise ArgumentError(f"{self.name}: the graph needs {name}, which is no argument or parameter")
        self._cached_op_args = [sources[name] for name in names]
        used = [source for source in self._cached_op_args if isinstance(source, Parameter)]
        if any(param._deferred_init for param in used):
            self._deferred_infer_shape(*args)
            for param in used:
                param._finish_deferred_init()
        self._cached_op = CachedOp(graph, weights=[param.name for param in used])
        return self._cached_op

    def _call_cached_op(self, *args: Any) -> Any:
        leaves, layout = _flatten(args, "input")
        op = self._cached_op
        if op is None or layout != self._in_format:
            op = self._build_cache(*args)
        tensors = [leaf for leaf in leaves if leaf is not None]
        ctx = tensors[0].context
        try:
            arrays = [tensors[s] if isinstance(s, int) else s.data(ctx) for s in self._cached_op_args]
        except DeferredInitializationError:
            self._cached_op = None
            return self._call_cached_op(*args)
        op._register_op_hook(self._callback, self._monitor_all)
        outputs = op(*arrays)
        return _regroup([outputs] if isinstance(outputs, NDArray) else outputs, self._out_format)

    def _values(self, ctx: Context, args: Sequence[Any]) -> dict[str, Any]:
        try:
            return {key: param.data(ctx) for key, param in self._reg_params.items()}
        except DeferredInitializationError:
            pass
        self._deferred_infer_shape(*args)
        for param in self._reg_params.values():
            param._finish_deferred_init()
        return {key: param.data(ctx) for key, param in self._reg_params.items()}

    def forward(self, x: Any, *args: Any) -> Any:
        first = x if isinstance(x, NDArray) else _first_tensor((x, *args))
        if first is None:
            raise ValueError(f"{self.name} needs an NDArray or a Symbol among its inputs, but got {type(x)}")
        if isinstance(first, Symbol):
            return self._symbolic_forward(x, *args)
        with first.context as ctx:
            if self._active:
                return self._call_cached_op(x, *args)
            return self.hybrid_forward(ndarray, x, *args, **self._values(ctx, (x, *args)))

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")

    def export(self, path: Any, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write `<path>-symbol.json` and `<path>-<epoch>.params`, for `SymbolBlock.imports` and Module."""
        if not self._cached_graph:
            raise RuntimeError("export needs a graph: call hybridize(), and then run the block once")
        graph = self._cached_graph[1]
        roles = dict.fromkeys(graph.list_arguments(), "arg") | dict.fromkeys(
            graph.list_auxiliary_states(), "aux"
        )
        params = self.collect_params().items()
        arrays = {f"{roles[name]}:{name}": param._reduce() for name, param in params if name in roles}
        ndarray.save(f"{os.fspath(path)}-{epoch:04d}.params", arrays)
        graph.save(f"{os.fspath(path)}-symbol.json", remove_amp_cast=remove_amp_cast)

    def _describe(self) -> dict[str, Any]:
        description = {**super()._describe(), "hybridized": bool(self._cached_graph)}
        if self._cached_graph:
            inputs, graph = self._cached_graph
            description.update(in_format=self._in_format, out_format=self._out_format)
            description.update(inputs=[var.tojson() for var in inputs], symbol=graph.tojson())
        return description

    def _restore(self, description: dict[str, Any]) -> None:
        super()._restore(description)
        if description.get("hybridized"):
            self._in_format, self._out_format = description["in_format"], description["out_format"]
            inputs = list(map(symbol.load_json, description["inputs"]))
            self._cached_graph = inputs, symbol.load_json(description["symbol"])
            self._cached_op, self._active = None, True


class SymbolBlock(HybridBlock):
    """A block that computes the symbols `outputs` from the variables `inputs`.

    Their other variables become parameters, which are taken from `params` where it has them.
    """

    @staticmethod
    def imports(
        symbol_file: Any, input_names: str | Sequence[str], param_file: Any = None, ctx: Contexts = None,
        allow_missing: bool = False, ignore_extra: bool = False,
    ) -> SymbolBlock:  # fmt: skip
        """The block that `export` wrote."""
        graph = symbol.load(symbol_file)
        inputs = [
            symbol.var(name) for name in ([input_names] if isinstance(input_names, str) else input_names)
        ]
        block = SymbolBlock(graph.as_np_ndarray() if is_np_array() else graph, inputs)
        if param_file is not None:
            block.collect_params().load(
                param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved"
            )
        return block

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__(prefix=None, params=None)
        self._prefix, self._params = "", ParameterDict("", params)
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            outputs = outputs[0]
        variables, self._in_format = _flatten(list(inputs) if isinstance(inputs, Symbol) else inputs, "input")
        results, self._out_format = _flatten(outputs, "output")
        graph = symbol.Group(results)._like(results[0])
        for var in variables:
            if var.get_children() is not None:
                raise ArgumentError(
                    f"the inputs of a SymbolBlock must be variables, but {var.name} is computed"
                )
        given, states = {var.name for var in variables}, set(graph.list_auxiliary_states())
        dtypes = graph._infer_variables(dtypes={})
        for name in [*graph.list_arguments(), *graph.list_auxiliary_states()]:
            if name not in given and self._params._get_impl(name) is None:
                request = "null" if name in states else "write"
                self._params.get(
                    name, grad_req=request, allow_deferred_init=True, dtype=dtypes.get(name) or "float32"
                )
        shared = len(os.path.commonprefix(list(self._params)))  # noqa: RUF071
        self._reg_params = {name[shared:]: param for name, param in self._params.items()}
        self._cached_graph = variables, graph

    def __repr__(self) -> str:
        inputs, graph = self._cached_graph
        return f"{type(self).__name__}(\n{graph} : {len(inputs)} -> {len(graph)}\n)"

    def _get_graph(self, *args: Any) -> tuple[Any, ...]:
        layout = _flatten(args, "input")[1]
        if layout != self._in_format:
            raise ArgumentError(f"this SymbolBlock takes inputs nested as {self._in_format}, not as {layout}")
        return self._cached_graph

    def _clear_cached_op(self) -> None:
        self._cached_op = None

    def forward(self, x: Any, *args: Any) -> Any:
        first = _first_tensor((x, *args))
        if isinstance(first, NDArray):
            with first.context:
                return self._call_cached_op(x, *args)
        inputs, graph = self._get_graph(x, *args)
        given = zip(inputs, _flatten((x, *args), "input")[0], strict=True)
        used = set(graph.list_inputs())
        return _regroup(
            list(graph(**{var.name: arg for var, arg in given if var.name in used})), self._out_format
        )

    def cast(self, dtype: Any) -> None:
        """Convert the parameters. Those of batch normalization stay float32 beside float16."""
        statistics = self._cached_graph[1].list_auxiliary_states() if np.dtype(dtype) == np.float16 else []
        stems = {name.rsplit("_", 2)[0] for name in statistics}
        wide = {*statistics, *(f"{stem}_{part}" for stem in stems for part in ("gamma", "beta"))}
        self._clear_cached_op()
        for name, param in self.params.items():
            param.cast("float32" if name in wide else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameters to other contexts."""
        self.collect_params().reset_ctx(ctx)

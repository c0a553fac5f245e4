"""Converting trained models to mixed precision."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensorkiln.core import dtypes
from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import ArgumentError
from tensorkiln.mxnet_graph.nodes import Entry, Graph, Node

from ... import symbol
from .lists import Condition
from .rules import Rules

_Names = Iterable[str] | None


def convert_symbol(
    sym: Any, target_dtype: Any = "float16", target_dtype_ops: _Names = None, fp32_ops: _Names = None,
    conditional_fp32_ops: Iterable[Condition] | None = None, excluded_sym_names: _Names = None,
    data_names: _Names = None, cast_optional_params: bool = False,
) -> Any:  # fmt: skip
    """A copy of `sym` with casts before its operators. Those in `excluded_sym_names` run in float32.

    With `cast_optional_params`, a variable outside `data_names` that would only ever be cast to
    `target_dtype` is declared to have that dtype instead.
    """
    if not isinstance(sym, symbol.Symbol):
        raise TypeError(f"amp.convert_symbol needs a Symbol, not {type(sym).__name__}")
    rules = Rules(target_dtype, target_dtype_ops, fp32_ops, conditional_fp32_ops)
    excluded = set(excluded_sym_names or ())
    made: dict[tuple[Entry, DType], Entry] = {}

    def with_casts(node: Node, inputs: list[Entry]) -> Sequence[Entry]:
        new = node.with_inputs(inputs)
        if node.name in excluded and not node.is_variable and not node.subgraphs:
            new = Rules(target_dtype, (), [node.kind], ()).cast_inputs(new, made)
        else:
            new = rules.cast_inputs(new, made)
        return [(new, index) for index in range(len(node.output_names))]

    graph = sym._graph.rebuilt(with_casts)
    if cast_optional_params:
        graph = _with_low_variables(graph, rules.low, set(["data"] if data_names is None else data_names))
    return symbol.Symbol(graph.heads)._like(sym)


def _with_low_variables(graph: Graph, low: DType, data: set[str]) -> Graph:
    def is_lowering(node: Node) -> bool:
        return node.kind == "amp_cast" and node.attributes["dtype"] == low

    read_otherwise = {
        source.name for node in graph.nodes if not is_lowering(node) for source, _ in node.inputs
    }
    names = {name for name, node in graph.variables.items() if node.declared_dtype in (None, dtypes.float32)}
    names -= data | read_otherwise | {node.name for node, _ in graph.heads}
    code = symbol.var("any", dtype=low).attr("__dtype__")

    def declare(node: Node, inputs: list[Entry]) -> Sequence[Entry] | None:
        if node.is_variable and node.name in names:
            return [(Node(node.kind, node.name, node.attrs | {"__dtype__": str(code)}), 0)]
        return (
            inputs if is_lowering(node) and inputs[0][0].is_variable and inputs[0][0].name in names else None
        )

    return graph.rebuilt(declare)


def convert_model(
    sym: Any, arg_params: Mapping[str, Any], aux_params: Mapping[str, Any], target_dtype: Any = "float16",
    target_dtype_ops: _Names = None, fp32_ops: _Names = None,
    conditional_fp32_ops: Iterable[Condition] | None = None, excluded_sym_names: _Names = None,
    cast_optional_params: bool = False,
) -> tuple[Any, dict[str, Any], dict[str, Any]]:  # fmt: skip
    """`convert_symbol`, with the parameters in the dtypes that the new symbol wants."""
    data = [name for name in sym.list_inputs() if name not in arg_params and name not in aux_params]
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    converted = convert_symbol(sym, target_dtype, *lists, data, cast_optional_params)
    wanted = {name: node.declared_dtype for name, node in converted._graph.variables.items()}

    def cast(params: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: x.astype(wanted[name]) if wanted.get(name) in dtypes.HALVES else x
            for name, x in params.items()
        }

    return converted, cast(arg_params), cast(aux_params)


def convert_hybrid_block(
    block: Any, target_dtype: Any = "float16", target_dtype_ops: _Names = None, fp32_ops: _Names = None,
    conditional_fp32_ops: Iterable[Condition] | None = None, excluded_sym_names: _Names = None,
    ctx: Any = None, cast_optional_params: bool = False,
) -> Any:  # fmt: skip
    """A `SymbolBlock` in mixed precision, with copies of the parameters, on `ctx` or the current context."""
    from ...gluon import SymbolBlock

    if not getattr(block, "_cached_graph", None):
        raise ArgumentError("amp.convert_hybrid_block: hybridize the block and call it once first")
    inputs, sym = block._cached_graph
    used = set(sym.list_inputs())
    params = {name: param.list_data()[0] for name, param in block.collect_params().items() if name in used}
    lists = target_dtype_ops, fp32_ops, conditional_fp32_ops, excluded_sym_names
    sym, params, _ = convert_model(sym, params, {}, target_dtype, *lists, cast_optional_params)
    converted = SymbolBlock(sym, inputs)
    converted._in_format, converted._out_format = block._in_format, block._out_format
    converted.collect_params().load_dict(params, ctx, cast_dtype=True, dtype_source="saved")
    return converted

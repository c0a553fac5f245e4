"""Walking, rewiring and running the graphs that `megbrain_graph.load_graph` gives."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.values import Array, Spec
from tensorkiln.formats.mge import as_model, read_program
from tensorkiln.formats.mge.program import CONSTANT, Operator, Var, rewritten, running_order
from tensorkiln.formats.mge.run import with_outputs
from tensorkiln.formats.mge.watch import as_profile, watched
from tensorkiln.ops.host import to_host
from tensorkiln.runtime.session import Session

from ..core.tensor.dumping import flags_of, optimized
from ..core.tensor.megbrain_graph import OpNode, VarNode, as_var, graph_of
from ..tensor import Tensor

__all__ = [
    "GraphInference",
    "find_vars_by_name",
    "get_dep_vars",
    "get_opr_type",
    "get_oprs_seq",
    "get_owner_opr_inputs",
    "get_owner_opr_type",
    "graph_traversal",
    "replace_oprs",
    "replace_vars",
    "set_priority_to_id",
]


def _listed(nodes: Any) -> list[Any]:
    return [nodes] if isinstance(nodes, Tensor | str) else list(nodes)


def get_dep_vars(
    var: VarNode | Sequence[VarNode], var_type: str | Sequence[str] | None = None
) -> list[VarNode]:
    """`var` and all that it depends on, nearest first; or only the outputs of operators of `var_type`."""
    found = list(dict.fromkeys(map(graph_of(_listed(var)).node, _listed(var))))
    seen = set(found)
    for node in found:
        fresh = [source for source in dict.fromkeys(node.owner.inputs) if source not in seen]
        seen.update(fresh)
        found += fresh
    return found if var_type is None else [node for node in found if node.owner.type in _listed(var_type)]


def get_owner_opr_inputs(var: VarNode) -> list[VarNode]:
    return VarNode(var).owner.inputs


def get_owner_opr_type(var: VarNode) -> str:
    return VarNode(var).owner.type


def get_opr_type(opr: OpNode) -> str:
    return opr.type


def get_oprs_seq(
    outputs: Sequence[VarNode], prune_reshape: bool = False, prune_immtensor: bool = True
) -> list[OpNode]:
    """The operators in running order. Pruning drops constants, and those that only make a Reshape's shape."""
    roots = list(map(as_var, _listed(outputs)))
    order, needed = running_order(roots), {var.owner for var in roots}
    for op in reversed(order):
        if op in needed:
            needed.update(
                var.owner for var in op.inputs[: 1 if prune_reshape and op.kind == "Reshape" else None]
            )
    kept = [op for op in order if op in needed and not (prune_immtensor and op.kind == CONSTANT)]
    return list(map(graph_of(_listed(outputs)).operator, kept))


def graph_traversal(outputs: Sequence[VarNode]) -> tuple[Any, ...]:
    """Six tables by id: operators, values, each value's (reader, position) pairs, each operator's readers,
    the operators that have each number of inputs, and each operator's number of inputs.
    """
    operators = {op.id: op for op in get_oprs_seq(outputs, prune_immtensor=False)}
    values = {node.id: node for node in get_dep_vars(outputs)}
    uses, readers = collections.defaultdict(list), collections.defaultdict(list)
    by_degree = collections.defaultdict(set)
    for number, op in operators.items():
        by_degree[len(op.inputs)].add(number)
        for position, source in enumerate(op.inputs):
            uses[source.id].append((number, position))
            readers[source.owner.id].append(number)
    return operators, values, uses, readers, by_degree, {n: len(op.inputs) for n, op in operators.items()}


def replace_vars(dst: Sequence[VarNode], varmap: Mapping[VarNode, Any]) -> list[VarNode]:
    """`dst` in a copy of the graph, where the readers of each key read its value instead."""
    changes: dict[Var, Var] = {as_var(old): as_var(new) for old, new in varmap.items()}
    roots = list(map(as_var, _listed(dst)))

    def swap(old: Operator, op: Operator) -> list[Var]:
        return [changes.get(var, copy) for var, copy in zip(old.outputs, op.outputs, strict=True)]

    new = rewritten(roots, swap)
    return [graph_of(_listed(dst)).node(new[var]) for var in roots]


def paired_outputs(oprmap: Mapping[Any, Any]) -> dict[VarNode, VarNode]:
    if odd := [old for old, new in oprmap.items() if len(old.outputs) != len(new.outputs)]:
        raise ArgumentError(f"replace_oprs: the replacement of {odd[0]} has another number of outputs")
    return {a: b for old, new in oprmap.items() for a, b in zip(old.outputs, new.outputs, strict=True)}


def replace_oprs(dst: Sequence[VarNode], oprmap: Mapping[OpNode, OpNode]) -> list[VarNode]:
    """Like `replace_vars`, for all outputs of each operator."""
    return replace_vars(dst, paired_outputs(oprmap))


def find_vars_by_name(dst: Sequence[VarNode], names: Sequence[str]) -> list[VarNode]:
    """The values with these names, among `dst` and all that it depends on."""
    found = {node.name: node for node in reversed(get_dep_vars(dst))}
    if unknown := [name for name in _listed(names) if name not in found]:
        raise ArgumentError(f"find_vars_by_name: the graph has no values named {unknown}")
    return [found[name] for name in _listed(names)]


def set_priority_to_id(dest_vars: Sequence[VarNode]) -> None:
    """Give each operator that has no priority its id as one."""
    for op in get_oprs_seq(dest_vars, prune_immtensor=False):
        op.priority = op.priority or op.id


class GraphInference:
    """Runs a `.mge` model, from a path or an open file, up to its outputs or the values named in `outputs`.

    With `profiling` it runs operator by operator, and `profile` is then the last run as a Chrome trace.
    """

    def __init__(
        self,
        file: Any,
        outputs: Sequence[str] | None = None,
        profiling: bool = False,
        optimize_for_inference: bool = False,
        **kwargs: Any,
    ) -> None:
        flags, program = flags_of("GraphInference", kwargs), read_program(file)
        program = with_outputs(program, program.output_names if outputs is None else _listed(outputs))
        self._program = optimized(program, flags) if optimize_for_inference else program
        self._session, self._profiling = Session(as_model(self._program)), profiling
        self.profile: dict[str, Any] | None = None

    def run(
        self, *inp_args: Any, inp_dict: Mapping[str, Any] | None = None
    ) -> collections.OrderedDict[str, Array]:
        """The outputs by name. Inputs are given by name, or in the order of their names."""
        model = self._session.model
        names, given = sorted(model.input_names), dict(inp_dict or {})
        positional = dict(zip(names, inp_args, strict=False))
        if len(inp_args) > len(names) or sorted([*positional, *given]) != names:
            raise ArgumentError(
                f"run: the model has inputs {names}, but was given {len(inp_args)} and {list(given)}"
            )
        arrays = [_converted((positional | given)[entry.name], entry.dtype) for entry in model.inputs]
        if self._profiling:
            model.check([Spec(array.shape, array.dtype) for array in arrays])
            values, record = watched(self._program, arrays)
            results, self.profile = list(map(to_host, values)), as_profile(record)
        else:
            results = self._session.run(arrays)
        return collections.OrderedDict(zip(model.outputs, results, strict=True))


def _converted(given: Any, dtype: Any) -> Array:
    """As tensors do, take wider numbers of the same kind for the input's own."""
    array = np.atleast_1d(given.numpy() if isinstance(given, Tensor) else given)
    return (
        array.astype(dtype, copy=False) if array.dtype.kind == dtype.kind and array.itemsize == 8 else array
    )

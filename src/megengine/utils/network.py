"""Editing a dumped model."""

from __future__ import annotations

import collections
import fnmatch
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.mge import read_program
from tensorkiln.formats.mge.operators.table import make_constant
from tensorkiln.formats.mge.program import CONSTANT, PARAMETER, Metadata, Operator, Var, running_order
from tensorkiln.formats.mge.run import with_outputs

from ..core.tensor import megbrain_graph
from ..core.tensor.dumping import FLAGS, CompGraphDumpResult, DumpOptions
from ..core.tensor.megbrain_graph import Graph, OpNode, VarNode, as_var, program_of
from ..serialization import load as load_pickle
from . import comp_graph_tools as tools
from . import network_node

__all__ = ["Network", "NodeFilter", "as_oprnode", "as_varnode"]


class _NetworkGraph(Graph):
    def _new_operator(self, operator: Operator) -> OpNode:
        return network_node.CLASSES.get(operator.kind, network_node.OpNode)(self, operator)


def _one_tensor_each(old: Operator, op: Operator) -> list[Var] | None:
    """Files bundle their weights, but each needs a node of its own to be edited."""
    if op.kind in (CONSTANT, PARAMETER) or not op.tensors or op.outputs[0].constant is None:
        return None
    parts = [make_constant(t.data, CONSTANT, t.dtype) for t in op.tensors if t.data is not None]
    for part, var in zip(parts, op.outputs, strict=True):
        part.name = var.name
    return parts


class Network:
    """A graph that is changed in place. Functions of `megengine.functional` on its values make new values."""

    def __init__(self) -> None:
        self.graph = _NetworkGraph()
        self.output_vars: list[VarNode] = []
        self._first_inputs: tuple[Var, ...] = ()
        self._also: list[VarNode] = []
        self._metadata: Metadata | None = None
        self._modified = False

    @classmethod
    def load(cls, model_path: Any, outspec: Sequence[str] | None = None) -> Self:
        """Open a `.mge` model. `outspec` names the values to take as its outputs."""
        program, network = read_program(model_path), cls()
        program = (program if outspec is None else with_outputs(program, outspec)).rewritten(_one_tensor_each)
        for var, name in zip(program.outputs, program.output_names, strict=True):
            var.name = name
        network.output_vars = list(map(network.graph.node, program.outputs))
        network._first_inputs, network._metadata = program.inputs, program.metadata
        return network

    @property
    def metadata(self) -> dict[str, Any] | None:
        """What the file says of how it was dumped. `user_info` is read as `megengine.load` would."""
        if (found := self._metadata) is None:
            return None
        flags = found.optimizations
        return {
            "user_info": load_pickle(io.BytesIO(found.user_info)) if found.user_info else None,
            "graph_modified": found.graph_modified,
            "optimized_for_inference": flags is not None,
            **{name: True for name, bit in FLAGS.items() if (flags or 0) & bit},
        }

    def dump(self, file: Any, *, optimize_for_inference: bool = True, **kwargs: Any) -> CompGraphDumpResult:
        """Write the network. The options are those of `trace.dump`."""
        program = program_of(self.output_vars, self._first_inputs)
        if not program.outputs:
            raise ArgumentError("Network.dump: the network has no outputs; call add_output")
        options = DumpOptions.of("Network.dump", optimize_for_inference=optimize_for_inference, **kwargs)
        return options.write(program, file, program.output_names, Metadata(self._modified))

    def optimize_for_inference(self, dest_vars: VarNode | Sequence[VarNode], **kwargs: Any) -> list[VarNode]:
        """New values for `dest_vars`, with constants and batch norms folded."""
        nodes = dest_vars if isinstance(dest_vars, list | tuple) else [dest_vars]
        return megbrain_graph.optimize_for_inference(list(map(self.graph.node, nodes)), **kwargs)[0]

    def make_const(self, data: Any, name: str | None = None, device: Any = None) -> VarNode:
        return self.graph.make_const(data, name=name)

    def make_input_node(self, shape: Any, dtype: Any, name: str | None = None, device: Any = None) -> VarNode:
        return self.graph.make_h2d(dtype=dtype, shape=shape, name=name)

    def add_output(self, *vars: Any) -> None:
        self.output_vars = list(dict.fromkeys([*self.output_vars, *map(self.graph.node, vars)]))
        self._modified = True

    def remove_output(self, *vars: Any) -> None:
        gone = set(map(self.graph.node, vars))
        self.output_vars = [node for node in self.output_vars if node not in gone]
        self._modified = True

    def add_dep_oprs(self, *vars: Any) -> list[VarNode]:
        """The nodes for values that were made by functions, which are then listed among the network's."""
        nodes = list(map(self.graph.node, vars))
        self._also += nodes
        return nodes

    def modify_opr_names(self, modifier: str | Callable[[str], str]) -> None:
        """Put `modifier` and a dot before each operator's name, or give it what `modifier` makes of it."""
        for op in self.all_oprs:
            op.name = f"{modifier}.{op.name}" if isinstance(modifier, str) else modifier(op.name)

    def reset_batch_size(self, batchsize: int, *, blacklist: Iterable[str] = ()) -> None:
        """Set the first length of each input whose name is not in `blacklist`."""
        inputs = [op for op in self.data_providers_filter if op.name not in set(blacklist)]
        if not inputs or batchsize < 1:
            raise ArgumentError(f"reset_batch_size: cannot give {len(inputs)} inputs a batch of {batchsize}")
        for op in inputs:
            op.shape = (batchsize, *op.shape[1:])
        self._modified = True

    def replace_vars(self, repl_dict: Mapping[VarNode, Any]) -> None:
        """Let the readers of each key read its value instead, except those that the value itself needs."""
        for old, new in [(as_var(old), as_var(new)) for old, new in repl_dict.items()]:
            spared = set(running_order([new]))
            for op in running_order(node.stored for node in self.output_vars):
                if op not in spared:
                    op.inputs = tuple(new if var is old else var for var in op.inputs)
            if any(node.stored is old for node in self.output_vars):
                if not new.name:
                    new.name, old.name = old.name, ""
                self.output_vars = [self.graph.node(new) if n.stored is old else n for n in self.output_vars]
        self.graph.forget_shapes()
        self._modified = True

    def replace_oprs(self, repl_dict: Mapping[OpNode, OpNode]) -> None:
        """Like `replace_vars`, for all outputs of each operator."""
        self.replace_vars(tools.paired_outputs(repl_dict))

    def get_opr_by_type(self, oprcls: type, unique: bool = True) -> Any:
        return self.opr_filter.type(oprcls).chosen(unique)

    def get_opr_by_name(self, name: str, unique: bool = True) -> Any:
        """The operator whose name matches a shell pattern; or unless `unique`, a list of them."""
        return self.opr_filter.name(name).chosen(unique)

    def get_var_by_name(self, name: str, unique: bool = True) -> Any:
        return self.var_filter.name(name).chosen(unique)

    def get_var_receive_oprs(self, var: VarNode) -> list[OpNode]:
        """The operators that read `var`."""
        return self.opr_filter.has_input(var).as_list()

    def get_dep_oprs(self, var: VarNode | Sequence[VarNode]) -> list[OpNode]:
        """The operators that `var` needs, in running order."""
        nodes = var if isinstance(var, list | tuple) else [var]
        return list(map(self.graph.operator, running_order(map(as_var, nodes))))

    @property
    def input_vars(self) -> list[VarNode]:
        return list(map(self.graph.node, program_of(self.output_vars, self._first_inputs).inputs))

    @property
    def dest_vars(self) -> list[VarNode]:
        return self.output_vars

    @property
    def all_oprs(self) -> list[OpNode]:
        return self.get_dep_oprs(self.output_vars + self._also)

    @property
    def all_vars(self) -> list[VarNode]:
        return tools.get_dep_vars(self.output_vars + self._also)

    @property
    def all_oprs_dict(self) -> dict[str, OpNode]:
        return self.opr_filter.as_dict()

    @property
    def all_vars_dict(self) -> dict[str, VarNode]:
        return self.var_filter.as_dict()

    @property
    def opr_filter(self) -> NodeFilter:
        return NodeFilter(self.all_oprs)

    @property
    def var_filter(self) -> NodeFilter:
        return NodeFilter(self.all_vars)

    @property
    def params_filter(self) -> NodeFilter:
        return self.opr_filter.param_provider()

    @property
    def data_providers_filter(self) -> NodeFilter:
        return self.opr_filter.data_provider()


def as_varnode(obj: Any) -> VarNode:
    """A value, given one, or an operator or a sequence with just one."""
    items = obj.outputs if isinstance(obj, OpNode) else obj if isinstance(obj, list | tuple) else [obj]
    if len(items) != 1:
        raise ArgumentError(f"as_varnode: {obj!r} does not stand for one value")
    return VarNode(items[0])


def as_oprnode(obj: Any) -> OpNode:
    """An operator, given one or one of its outputs."""
    return obj if isinstance(obj, OpNode) else as_varnode(obj).owner


class NodeFilter:
    """Operators or values. Each method that selects gives a new filter."""

    def __init__(self, node_iter: Any) -> None:
        if isinstance(node_iter, VarNode):
            node_iter = tools.get_oprs_seq([node_iter], prune_immtensor=False)
        self._nodes: list[Any] = [node_iter] if isinstance(node_iter, OpNode) else list(node_iter)

    @classmethod
    def make_all_deps(cls, *dest_vars: VarNode) -> Self:
        """The operators that these values need."""
        return cls(tools.get_oprs_seq(dest_vars, prune_immtensor=False))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._nodes)

    def _where(self, test: Callable[[Any], bool]) -> NodeFilter:
        return NodeFilter(filter(test, self._nodes))

    def type(self, node_type: Any) -> NodeFilter:
        return self._where(lambda node: isinstance(node, node_type))

    def not_type(self, node_type: Any) -> NodeFilter:
        return self._where(lambda node: not isinstance(node, node_type))

    def check_type(self, node_type: Any) -> NodeFilter:
        """The same nodes, or a TypeError if one is of another type."""
        if others := self.not_type(node_type).as_list():
            raise TypeError(f"check_type: {others[0]!r} is not a {node_type}")
        return self

    def param_provider(self) -> NodeFilter:
        return self.type(network_node.ConstOpBase)

    def data_provider(self) -> NodeFilter:
        return self.type(network_node.Host2DeviceCopy)

    def name(self, pattern: str, ignorecase: bool = True) -> NodeFilter:
        """The nodes with that name, or one that matches it as a shell pattern."""
        fold: Callable[[str], str] = str.lower if ignorecase else str
        return self._where(
            lambda node: node.name == pattern or fnmatch.fnmatchcase(fold(node.name), fold(pattern))
        )

    def has_input(self, var: VarNode) -> NodeFilter:
        wanted = as_var(var)
        return self._where(lambda node: wanted in as_oprnode(node).operator.inputs)

    def as_list(self) -> list[Any]:
        return list(self._nodes)

    def as_dict(self) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict((node.name, node) for node in self._nodes)

    def as_count(self) -> int:
        return len(self._nodes)

    def as_unique(self) -> Any:
        if len(self._nodes) != 1:
            raise ArgumentError(f"expected one node, but {len(self._nodes)} match: {self._nodes[:5]}")
        return self._nodes[0]

    def chosen(self, unique: bool) -> Any:
        return self.as_unique() if unique else self.as_list()

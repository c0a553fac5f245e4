"""Symbol files: a graph of operators as JSON. Older versions are brought up to date as they are read."""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ..errors import FileFormatError

VERSION = 10901
VARIABLE = "null"
# (node number, output number)
Entry: TypeAlias = tuple[int, int]

# Annotations that old files spell without their underscores.
_ANNOTATIONS = "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"
# Inputs that files before version 0.9 leave out: how many they list, and the names of the rest.
_IMPLIED_INPUTS = {
    **dict.fromkeys(("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm"), (3, ("moving_mean", "moving_var"))),
    "IdentityAttachKLSparseReg": (1, ("moving_avg",)),
}


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """A variable, if `op` is `VARIABLE`. Only control flow and fused operators have subgraphs."""

    op: str
    name: str
    attrs: dict[str, str] = field(default_factory=dict)
    inputs: tuple[Entry, ...] = ()
    subgraphs: tuple["GraphRecord", ...] = ()


@dataclass(frozen=True, slots=True)
class GraphRecord:
    """Each node comes after its inputs. `attrs` holds such entries as `"is_np_shape": ["int", 1]`."""

    nodes: tuple[NodeRecord, ...]
    heads: tuple[Entry, ...]
    attrs: dict[str, Any] = field(default_factory=dict)


def read_symbol(text: str | bytes, source: str = "the symbol") -> GraphRecord:
    """Errors call the text `source`. Whether the operators exist is left to the caller."""
    try:
        return _graph(json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text))
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{source} is not a valid MXNet symbol file: {error}") from None


def _field(holder: Any, key: str, kind: type, default: Any = None) -> Any:
    found = holder.get(key, default) if isinstance(holder, dict) else None
    if not isinstance(found, kind):
        raise ValueError(f'"{key}" is missing or is not a {kind.__name__}')
    return found


def _entries(given: list[Any], places: list[int], user: str) -> tuple[Entry, ...]:
    for entry in given:
        sound = isinstance(entry, list) and len(entry) in (2, 3) and all(type(x) is int for x in entry)
        if not sound or not 0 <= entry[0] < len(places) or entry[1] < 0:
            raise ValueError(f"{user} refers to {entry}, which is no output of an earlier node")
    return tuple((places[entry[0]], entry[1]) for entry in given)


def _attributes(node: dict[str, Any]) -> dict[str, str]:
    found = {}
    for holder in ("param", "attr", "attrs"):
        for key, value in _field(node, holder, dict, {}).items():
            # Beside "param", "attr" holds only what the user attached.
            bare = key in _ANNOTATIONS or (holder == "attr" and "param" in node and not key.startswith("__"))
            found[f"__{key}__" if bare or key.endswith(_ANNOTATIONS) else key] = str(value)
    return found


def _graph(document: Any) -> GraphRecord:
    nodes: list[NodeRecord] = []
    places: list[int] = []
    for node in _field(document, "nodes", list):
        op, name = _field(node, "op", str), _field(node, "name", str)
        inputs = _entries(_field(node, "inputs", list), places, f"node {name!r}")
        listed, implied = _IMPLIED_INPUTS.get(op, (-1, ()))
        for suffix in implied if len(inputs) == listed else ():
            inputs += ((len(nodes), 0),)
            nodes.append(NodeRecord(VARIABLE, f"{name}_{suffix}"))
        subgraphs = tuple(map(_graph, _field(node, "subgraphs", list, [])))
        places.append(len(nodes))
        nodes.append(
            NodeRecord(
                "BatchNorm" if op == "CuDNNBatchNorm" else op, name, _attributes(node), inputs, subgraphs
            )
        )
    heads = _entries(_field(document, "heads", list), places, "an output")
    _move_input_annotations(nodes)
    return GraphRecord(tuple(nodes), heads, _field(document, "attrs", dict, {}))


def _move_input_annotations(nodes: list[NodeRecord]) -> None:
    """Old files put an annotation of an input on its operator, as in `weight_lr_mult`."""
    for node in nodes:
        for key, annotation in itertools.product(list(node.attrs), _ANNOTATIONS):
            if key.endswith(f"_{annotation}__") and key != f"__{annotation}__":
                suffix, value = key[2 : -len(annotation) - 3], node.attrs.pop(key)
                for at, _ in node.inputs:
                    if nodes[at].op == VARIABLE and nodes[at].name.endswith(suffix):
                        nodes[at] = replace(nodes[at], attrs={**nodes[at].attrs, f"__{annotation}__": value})


def _document(graph: GraphRecord, count_outputs: Callable[[NodeRecord], int]) -> dict[str, Any]:
    nodes = []
    for node in graph.nodes:
        written: dict[str, Any] = {"op": node.op, "name": node.name}
        if node.attrs:
            written["attrs"] = dict(sorted(node.attrs.items()))
        written["inputs"] = [[*entry, 0] for entry in node.inputs]
        if node.subgraphs:
            written["subgraphs"] = [_document(subgraph, count_outputs) for subgraph in node.subgraphs]
        nodes.append(written)
    counts = (1 if node.op == VARIABLE else count_outputs(node) for node in graph.nodes)
    return {
        "nodes": nodes,
        "arg_nodes": [at for at, node in enumerate(graph.nodes) if node.op == VARIABLE],
        "node_row_ptr": list(itertools.accumulate(counts, initial=0)),
        "heads": [[*entry, 0] for entry in graph.heads],
    }


def write_symbol(graph: GraphRecord, count_outputs: Callable[[NodeRecord], int] = lambda node: 1) -> str:
    """`count_outputs` fills `node_row_ptr`, which MXNet itself does not read back."""
    attrs = {**graph.attrs, "mxnet_version": ["int", VERSION]}
    return json.dumps({**_document(graph, count_outputs), "attrs": attrs}, indent=2, ensure_ascii=False)

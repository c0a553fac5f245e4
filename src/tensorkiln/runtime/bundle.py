"""Ahead-of-time bundles: an object file, a C header and a weights file that run a model with no Python."""

import operator
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..backends.cpu.backend import CpuBackend
from ..backends.cpu.loops import copy
from ..backends.cpu.standalone import Standalone, link_standalone
from ..core.errors import ArgumentError, TransformError
from ..core.interpreter import no_transforms
from ..core.primitive import Primitive
from ..formats.atomic import StrPath, atomic_write
from ..formats.model import Model
from ..graph.backend import UnsupportedError
from ..graph.ir import Graph
from ..native import llvm
from ..native.target import TARGETS, Target
from ..transforms.tracing import trace
from .bundle_header import header_text
from .optimize import optimize
from .spell_out import spell_out
from .threads import MAX_THREADS, get_num_threads


class Bundle(NamedTuple):
    """The files of a bundle."""

    object: Path
    header: Path
    weights: Path


def target_names() -> list[str]:
    """What this machine can compile for. Weights are packed by running the target's own kernels."""
    return list(_targets())


def _targets() -> dict[str, Target]:
    host = llvm.host_target()
    found = {"host": host}
    for target in TARGETS:
        if all(host.has(feature.lstrip("+")) for feature in target.features.split(",")):
            found[target.name] = target.on(host.triple, target.cpu, target.features)
    return found


def write_bundle(
    model: Model,
    folder: StrPath,
    name: str = "model",
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    target: str = "host",
    threads: int | None = None,
) -> Bundle:
    """Compile `model` for fixed input `shapes` into `name`.o, `name`.h and `name`.weights in `folder`.

    "host" uses all that this processor has; the other `target_names()` also run on its relatives.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ArgumentError(f"a bundle's name must be a C identifier that begins with a letter, not {name!r}")
    if target not in _targets():
        raise ArgumentError(f"this machine can compile for {', '.join(_targets())}, but not for {target!r}")
    count = get_num_threads() if threads is None else operator.index(threads)
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"a bundle runs on 1 to {MAX_THREADS} threads, not {count}")
    backend = CpuBackend(lambda: count, _targets()[target])
    with no_transforms():
        try:
            graph = trace(model.function, model.specs(shapes))
        except TransformError as error:
            raise ArgumentError(
                "a bundle needs fixed shapes and control flow, but this model's depend on its inputs' numbers"
            ) from error
        graph = optimize(graph, backend.supports)
        if _lacking(backend, graph):
            graph = optimize(spell_out(graph), backend.supports)
        linked = _compile(backend, graph, f"{name}_run")
    inputs = list(zip(model.input_names, [node.spec for node in graph.inputs], strict=True))
    outputs = list(zip(model.outputs, [node.spec for node in graph.outputs], strict=True))
    header = header_text(name, inputs, outputs, linked, backend.target)
    Path(folder).mkdir(parents=True, exist_ok=True)
    bundle = Bundle(*[Path(folder, f"{name}.{suffix}") for suffix in ("o", "h", "weights")])
    contents: list[bytes | bytearray] = [linked.code, header.encode(), linked.weights]
    for path, content in zip(bundle, contents, strict=True):
        with atomic_write(path) as file:
            file.write(content)
    return bundle


def _lacking(backend: CpuBackend, graph: Graph) -> set[str]:
    return {
        node.op.name
        for node in graph.nodes()
        if isinstance(node.op, Primitive) and not backend.supports(node.op, [arg.spec for arg in node.args])
    }


def _compile(backend: CpuBackend, graph: Graph, symbol: str) -> Standalone:
    if not (lacking := _lacking(backend, graph)):
        try:
            program, outputs = backend.lower_whole(graph, [np.empty(*node.spec) for node in graph.inputs])
            results = [
                out if out.is_dense(range(out.ndim)) else copy(program, out, tuple(range(out.ndim)))
                for out in filter(None, outputs)
            ]
            return link_standalone(program, results, symbol)
        except UnsupportedError as error:
            lacking.add(
                getattr(error.node and error.node.op, "name", "an operation on these dtypes or sizes")
            )
    raise ArgumentError(f"a bundle cannot hold operations that run in Python: {', '.join(sorted(lacking))}")

"""The workloads: those of the suite, and those in the user's files."""

from __future__ import annotations

import importlib
import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .dialects import Dialect

_SUITE = ("vision", "sequences", "recommendation", "transforms", "kernels")


class Case(NamedTuple):
    """A function of tensors, and NumPy arrays to call it on.

    In training, its result is flattened to (batch, classes) and takes a cross-entropy loss.
    """

    function: Callable[..., Any]
    inputs: Sequence[Any]


Build = Callable[[Dialect, int], Case]


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    build: Build
    # The batch sizes that a run of the whole suite takes, for each job.
    batches: dict[str, tuple[int, ...]]
    int8: bool = False
    # False where the function cannot become an ONNX file, which is what the inference runtimes take.
    exportable: bool = True


WORKLOADS: dict[str, Workload] = {}


def workload(
    group: str = "user",
    *,
    eval: Sequence[int] = (1,),
    train: Sequence[int] = (),
    name: str | None = None,
    int8: bool = False,
    exportable: bool = True,
) -> Callable[[Build], Build]:
    """Register `build(dialect, batch)`, with each job's usual batch sizes. A job with none is left out."""

    def register(build: Build) -> Build:
        batches = {job: tuple(sizes) for job, sizes in (("eval", eval), ("train", train)) if sizes}
        entry = Workload(name or build.__name__, group, build, batches, int8, exportable)
        WORKLOADS[entry.name] = entry
        return build

    return register


def load(files: Sequence[str] = ()) -> dict[str, Workload]:
    """All workloads, after running the Python `files`."""
    for module in _SUITE:
        importlib.import_module(f"{__package__}.suite.{module}")
    for file in files:
        runpy.run_path(file)
    return WORKLOADS

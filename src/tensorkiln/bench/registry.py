"""The workloads and measurements: those of the suite, and those in the user's files."""

from __future__ import annotations

import importlib
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .dialects import Dialect

if TYPE_CHECKING:
    from .lab import Lab

_SUITE = (
    *("vision", "sequences", "recommendation", "kernels", "transforms", "operators", "statements"),
    *("embeddings", "loaders", "onnx_files", "start_up", "deployment", "memory", "ranks"),
)


class Case(NamedTuple):
    """A function of tensors, and NumPy arrays to call it on.

    In training, its result is flattened to (batch, classes) and takes a cross-entropy loss.
    """

    function: Callable[..., Any]
    inputs: Sequence[Any]


class Task(NamedTuple):
    """One row of a run, as a worker sees it."""

    workload: Workload
    job: str
    batch: int
    threads: int
    device: str
    # A temporary folder that the row's workers share, and the ONNX file for those who run one.
    folder: str
    model: str

    def build(self, dialect: Dialect) -> Case:
        assert self.workload.build is not None
        return self.workload.build(dialect, self.batch)

    @property
    def labels(self) -> Any:
        return (np.arange(self.batch) % 2).astype(np.int32)


Build = Callable[[Dialect, int], Case]
# What is timed. It returns arrays or tensors, which may be nested in tuples, lists and dicts.
Runner = Callable[[], Any]
Builder = Callable[[Task], Runner]
Setup = Callable[[Task], "Mapping[str, Any] | None"]


@dataclass(frozen=True)
class Workload:
    """A race. It has either `build`, in the shared vocabulary, or `builders`, by contestant."""

    name: str
    group: str
    build: Build | None
    # The usual batch sizes, for each job.
    batches: dict[str, tuple[int, ...]]
    int8: bool = False
    # False where the function cannot become an ONNX file, which is what the inference runtimes take.
    exportable: bool = True
    builders: Mapping[str, Builder] = field(default_factory=dict)
    setup: Setup | None = None
    # Relative to the largest output.
    tolerance: float = 1e-3
    any_device: bool = True
    # Whether a run that names nothing takes it.
    default: bool = True


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""


Measure = Callable[["Lab"], Iterable[Figure]]


@dataclass(frozen=True)
class Measurement:
    """What is no race: it yields figures."""

    name: str
    group: str
    measure: Measure
    default: bool = False


ENTRIES: dict[str, Workload | Measurement] = {}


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
        title, tolerance = name or build.__name__, 0.25 if int8 else 1e-3
        ENTRIES[title] = Workload(title, group, build, batches, int8, exportable, tolerance=tolerance)
        return build

    return register


def custom_workload(
    name: str,
    group: str,
    builders: Mapping[str, Builder],
    *,
    job: str = "eval",
    batch: int = 1,
    setup: Setup | None = None,
    tolerance: float = 1e-3,
    any_device: bool = False,
    default: bool = False,
) -> None:
    """Register a race in which each contestant has its own `builder(task)`, which returns what to time.

    The first of them that runs gives the results that the others must match, so list the peers first.
    `setup(task)` runs before them all, under Tensorkiln. It may write into `task.folder`, and may return
    the row's "flops" and "bytes", and a path as "model".
    """
    ENTRIES[name] = Workload(
        name, group, None, {job: (batch,)}, False, False, builders, setup, tolerance, any_device, default
    )


def measurement(group: str = "user", *, name: str | None = None) -> Callable[[Measure], Measure]:
    """Register `measure(lab)`, which yields figures. It does its work through `lab.call`."""

    def register(measure: Measure) -> Measure:
        title = name or measure.__name__
        ENTRIES[title] = Measurement(title, group, measure)
        return measure

    return register


def load(files: Sequence[str] = ()) -> dict[str, Workload | Measurement]:
    """All entries, after running the Python `files`."""
    for module in _SUITE:
        importlib.import_module(f"{__package__}.suite.{module}")
    for file in files:
        runpy.run_path(file)
    return ENTRIES


def task_for(name: str, job: str, batch: int, folder: str = "") -> Task:
    """For a measurement that needs the network of a workload, on the CPU."""
    found = load()[name]
    assert isinstance(found, Workload)
    return Task(found, job, batch, 0, "cpu", folder, f"{folder}/{name}.onnx")

"""Writing programs and models to `.mge` files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from ...core.errors import ArgumentError
from ...core.values import Spec
from ..atomic import StrPath, atomic_write
from ..model import Model
from . import optimize
from .export.resizing import export_function
from .operators.table import make
from .program import Program
from .writer import Writer


def tidied(program: Program) -> Program:
    return optimize.merge_repeats(optimize.fold_constants(program))


def with_output_names(program: Program, names: Sequence[str]) -> Program:
    """A file names values, so each output must be one of its own."""
    program = optimize.as_the_original_builds(program)
    everything = [var.name for var in program.inputs] + list(names)
    if len(names) != len(program.outputs):
        raise ArgumentError(f"there are {len(program.outputs)} outputs, but {len(names)} names for them")
    taken, outputs = set(program.inputs), []
    for var, name in zip(program.outputs, names, strict=True):
        if var in program.inputs and var.name == name:
            everything.remove(name)
        elif var in taken or var.constant is not None:
            (var,) = make("Identity", var).outputs
        taken.add(var)
        outputs.append(var)
    if not all(isinstance(name, str) and name for name in everything) or len(set(everything)) < len(
        everything
    ):
        raise ArgumentError(f"inputs and outputs need names that differ, not {everything}")
    return replace(program, outputs=tuple(outputs), output_names=tuple(names))


def write(writer: Writer, file: StrPath | BinaryIO, append: bool = False) -> None:
    """Write to an open file, or replace a path atomically. With `append`, its old content stays in front."""
    if not isinstance(file, str | os.PathLike):
        for piece in writer.pieces:
            file.write(piece)
        return
    with atomic_write(file) as target:
        if append and os.path.isfile(file):
            with open(file, "rb") as old:
                while block := old.read(1 << 20):
                    target.write(block)
        target.writelines(writer.pieces)


def save_model(model: Model, file: StrPath | BinaryIO, specs: Sequence[Spec] | None = None) -> None:
    """Write a model of any format. `specs` become the default shapes of its inputs."""
    examples = [np.zeros(spec.shape, spec.dtype) for spec in (model.specs() if specs is None else specs)]
    program = export_function(model.function, examples, model.input_names, may_read_inputs=False)
    write(Writer(with_output_names(optimize.fold_batch_norms(tidied(program)), model.outputs)), file)

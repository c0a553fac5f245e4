"""`tensorkiln run`: a model's outputs for arrays in files."""

import argparse
import statistics
import sys
import time
import zipfile
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError
from ..core.values import Array, spec_of
from ..formats.atomic import atomic_write
from ..formats.errors import FileFormatError
from ..formats.model import Model, ModelInput
from ..runtime.session import Session
from ..runtime.threads import set_num_threads
from .models import add_model_arguments, given_shapes, input_name, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[INPUT=]FILE",
        help="a .npy file, or a .npz with inputs by name (default: random floats, and zeros for integers)",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="a .npz file for the outputs, or a .npy for the only one"
    )
    parser.add_argument(
        "--repeat", type=int, default=0, metavar="N", help="run N more times, and print the median time"
    )
    parser.add_argument("--threads", type=int, help="how many to use (default: one per core)")


def run(arguments: argparse.Namespace) -> int:
    if arguments.threads is not None:
        set_num_threads(arguments.threads)
    model = open_model(arguments)
    target = arguments.output
    if target and (
        target.suffix not in (".npy", ".npz") or (target.suffix == ".npy" and len(model.outputs) > 1)
    ):
        raise ArgumentError(f"{target} must be a .npz file, or for a single output a .npy")
    inputs = _inputs(model, arguments)
    session = Session(model)
    outputs = dict(zip(model.outputs, session.run(inputs), strict=True))
    for name, array in outputs.items():
        print(f"{name}: {spec_of(array)}{_summary(array)}")
    if target:
        _save(target, outputs)
    if arguments.repeat > 0:
        seconds = _median_seconds(session, inputs, arguments.repeat)
        print(f"median of {arguments.repeat} runs: {seconds * 1e3:.3f} ms")
    return 0


def _inputs(model: Model, arguments: argparse.Namespace) -> list[Array]:
    given: dict[str, Array] = {}
    for text in arguments.input:
        name, _, path = ("", "", text) if Path(text).is_file() or "=" not in text else text.partition("=")
        found = _read(model, name, path)
        if repeated := [key for key in found if key in given]:
            raise ArgumentError(f"input {repeated[0]!r} is given twice; a run takes one array for each input")
        given |= found
    if given and (missing := [name for name in model.input_names if name not in given]):
        raise ArgumentError(f"no --input gives {missing}")
    shapes = given_shapes(model, arguments)
    if given:
        if wrong := [name for name, shape in shapes.items() if given[name].shape != shape]:
            raise ArgumentError(f"input {wrong[0]!r} has shape {given[wrong[0]].shape}, not that of --shape")
        return [_converted(entry, given[entry.name]) for entry in model.inputs]
    specs, generator = model.specs(shapes), np.random.default_rng(0)
    for name, spec in zip(model.input_names, specs, strict=True):
        print(f"no --input: {name} is a made-up {spec}", file=sys.stderr)
    return [
        np.asarray(generator.random(shape) * (dtype in dtypes.FLOATS)).astype(dtype) for shape, dtype in specs
    ]


def _read(model: Model, name: str, path: str) -> dict[str, Array]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {input_name(model, name): content}
        with content:
            if len(content) == 1 and (name or content.files[0] not in model.input_names):
                return {input_name(model, name): content[content.files[0]]}
            wanted = [input_name(model, name)] if name else model.input_names
            if found := {key: content[key] for key in wanted if key in content}:
                return found
            raise ArgumentError(f"{path} holds {content.files}, and none of the inputs {list(wanted)}")
    except ArgumentError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise FileFormatError(f"{path} is not a .npy or .npz file of numbers, or is cut short") from None


def _converted(entry: ModelInput, array: Array) -> Array:
    """Floats may change their precision, and integers their width if they fit. The model refuses the rest."""
    if array.dtype.kind == "f" and entry.dtype in dtypes.FLOATS:
        return array.astype(entry.dtype)
    if (
        array.dtype.kind in "iu"
        and entry.dtype in dtypes.INTEGERS
        and np.array_equal(array.astype(entry.dtype), array)
    ):
        return array.astype(entry.dtype)
    return array


def _summary(array: Array) -> str:
    if not array.size:
        return ""
    numbers = array.astype(float)
    with np.errstate(all="ignore"):
        return f"  min {numbers.min():.6g}  mean {numbers.mean():.6g}  max {numbers.max():.6g}"


def _save(path: Path, outputs: dict[str, Array]) -> None:
    # NumPy's files have no bfloat16.
    arrays = {
        name: x.astype(dtypes.float32) if x.dtype == dtypes.bfloat16 else x for name, x in outputs.items()
    }
    with atomic_write(path) as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(arrays.values())))
            return
        # `np.savez` would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def _median_seconds(session: Session, inputs: list[Array], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        session.run(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)

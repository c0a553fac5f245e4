"""`tensorkiln quantize`: a trained model with int8 weights and arithmetic."""

import argparse
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..core.errors import ArgumentError
from ..core.values import Array, spec_of
from ..formats.model import Model, load_model
from ..runtime.quantization import Batch, LayerReport, Quantizer
from ..runtime.session import Session
from .calibration import read_batches
from .models import add_model_arguments, given_shapes, open_model

_TIMED_SECONDS, _REPORTED_BATCHES = 0.5, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--calibrate",
        type=Path,
        required=True,
        metavar="DATA",
        help="sample inputs: a .npy file, a .npz file with an array per input, or a folder of those",
    )
    parser.add_argument(
        "-o", "--output", type=Path, help="NAME.mge or NAME.onnx (default: the model's name with .int8 in it)"
    )
    parser.add_argument(
        "--keep-float",
        type=int,
        nargs="+",
        default=[],
        metavar="LAYER",
        help="layers to leave alone, by number",
    )


def run(arguments: argparse.Namespace) -> int:
    source: Path = arguments.model
    suffix = ".onnx" if source.suffix.lower() == ".onnx" else ".mge"
    target: Path = arguments.output or source.with_suffix(f".int8{suffix}")
    if target.suffix.lower() not in (".mge", ".onnx"):
        raise ArgumentError(f"the output's name must end in .mge or .onnx, unlike {target}")
    if target.exists() and target.samefile(source):
        raise ArgumentError(f"the output would replace {source}; give it another name")
    model, is_onnx = open_model(arguments), target.suffix.lower() == ".onnx"
    batches = read_batches(arguments.calibrate, model, given_shapes(model, arguments))
    quantizer = Quantizer(model, batches, "even" if is_onnx else "away", arguments.keep_float)
    _save(quantizer.quantized, target, batches[0], is_onnx)
    _print_layers(quantizer.report(batches[:_REPORTED_BATCHES]))
    sessions = Session(model), Session(load_model(target))
    _print_outputs(model, sessions, batches)
    before, after = (arguments.weights or source).stat().st_size, target.stat().st_size
    print(f"size   {before / 1e6:.2f} MB -> {after / 1e6:.2f} MB ({after / before:.2f}x)")
    slow, fast = _times(sessions, batches[0])
    print(f"time   {slow * 1e3:.2f} ms -> {fast * 1e3:.2f} ms ({slow / fast:.2f}x the speed)")
    print(f"wrote  {target}")
    return 0


def _save(model: Model, target: Path, example: Batch, is_onnx: bool) -> None:
    if is_onnx:
        from ..formats import onnx

        onnx.save_model(
            model, target, {name: x.shape for name, x in zip(model.input_names, example, strict=True)}
        )
    else:
        from ..formats.mge import save

        save.save_model(model, target, list(map(spec_of, example)))


def _print_layers(layers: Sequence[LayerReport]) -> None:
    print(f"{'layer':>5}  {'kind':<14}  {'weight':<18}  {'own error':>9}  {'total error':>11}")
    for number, (kind, shape, is_quantized, own, total) in enumerate(layers):
        note = "" if is_quantized else "  (kept float)"
        print(f"{number:>5}  {kind:<14}  {'x'.join(map(str, shape)):<18}  {own:>9.2%}  {total:>11.2%}{note}")


def _print_outputs(model: Model, sessions: Sequence[Session], batches: Sequence[Batch]) -> None:
    cosines: list[list[float]] = [[] for _ in model.outputs]
    for batch in batches:
        for found, exact, rounded in zip(cosines, *[session.run(batch) for session in sessions], strict=True):
            found.append(_cosine(exact, rounded))
    for name, found in zip(model.outputs, cosines, strict=True):
        print(f"output {name}: cosine to float {statistics.mean(found):.4f}, at least {min(found):.4f}")


def _cosine(x: Array, y: Array) -> float:
    if x.shape != y.shape:
        return float("nan")
    x, y = x.astype(np.float64).ravel(), y.astype(np.float64).ravel()
    lengths = float(np.linalg.norm(x) * np.linalg.norm(y))
    return float(x @ y) / lengths if lengths else float(np.array_equal(x, y))


def _times(sessions: Sequence[Session], batch: Batch) -> list[float]:
    """Medians of calls that take turns, so that a busy machine slows both alike."""
    times: list[list[float]] = [[] for _ in sessions]
    while len(times[0]) < 5 or sum(map(sum, times)) < _TIMED_SECONDS:
        for session, found in zip(sessions, times, strict=True):
            session(*batch)
            start = time.perf_counter()
            session(*batch)
            found.append(time.perf_counter() - start)
    return list(map(statistics.median, times))

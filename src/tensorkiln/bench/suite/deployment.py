"""The memory of a process that only runs a model, and the accuracy of int8 on a trained one."""

from __future__ import annotations

import importlib
import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..contestants import export
from ..dialects import MegEngine
from ..meters import MIB, peak_bytes, turn
from ..registry import Case, Figure, measurement, task_for
from .onnx_files import download

if TYPE_CHECKING:
    from ..lab import Lab

_PRETRAINED = "timm/resnet18.a1_in1k"


def _dump(d: MegEngine, case: Case, path: str) -> None:
    for layer in d.layers:
        layer.eval()
    traced = d.package.jit.trace(case.function, capture_as_const=True)
    traced(*map(d.tensor, case.inputs))
    traced.dump(path)


def _write_model(name: str, batch: int, folder: str) -> None:
    task = task_for(name, "eval", batch, folder)
    _dump(d := MegEngine(True), task.build(d), f"{folder}/{name}.mge")
    export(task, with_torch=False)


def _lite_peak(path: str) -> int:
    network = importlib.import_module("megenginelite").LiteNetwork()
    network.load(path)
    turn(network.forward, calls=3)
    return peak_bytes()


def _onnxruntime_peak(path: str) -> int:
    session = importlib.import_module("onnxruntime").InferenceSession(path)
    feed = {entry.name: np.zeros(entry.shape, np.float32) for entry in session.get_inputs()}
    turn(lambda: session.run(None, feed), calls=3)
    return peak_bytes()


@measurement("deployment")
def lite_memory(lab: Lab) -> Iterator[Figure]:
    for name in "resnet18", "resnet50", "mobilenetv2", "encoder":
        lab.call(_write_model, name, lab.batch or 1, lab.folder)
        stem = f"{lab.folder}/{name}"
        for who in "Lite's first run", "Lite":
            yield Figure(
                f"{name}, {who}", lab.call(_lite_peak, f"{stem}.mge", TENSORKILN_CACHE=stem) / MIB, "MiB"
            )
        if lab.has("onnxruntime"):
            peak = lab.call(_onnxruntime_peak, f"{stem}.onnx", peer="onnxruntime")
            yield Figure(f"{name}, ONNX Runtime", peak / MIB, "MiB")


def _pretrained(d: MegEngine) -> Case:
    """The suite's resnet18, whose layers are made in the order of these names."""
    case, names = task_for("resnet18", "eval", 1).build(d), ["conv1", "bn1"]
    for stage, block in itertools.product((1, 2, 3, 4), (0, 1)):
        shortcut = ["downsample.0", "downsample.1"] if stage > 1 and not block else []
        names += [f"layer{stage}.{block}.{part}" for part in ["conv1", "bn1", "conv2", "bn2", *shortcut]]
    weights = importlib.import_module("safetensors.numpy").load_file(
        download(_PRETRAINED, "model.safetensors")
    )
    for name, layer in zip([*names, "fc"], d.layers, strict=True):
        state = layer.state_dict(keep_var=True)
        layer.load_state_dict({key: weights[f"{name}.{key}"].reshape(x.shape) for key, x in state.items()})
    return case


def _sample_photos() -> list[Path]:
    """Those that scikit-learn and Matplotlib ship."""
    sets, matplotlib = map(importlib.import_module, ("sklearn.datasets", "matplotlib"))
    portrait = Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")
    return [*sorted(Path(str(sets.__file__)).with_name("images").glob("*.jpg")), portrait]


def _crops(paths: list[Path]) -> Iterator[Any]:
    """The middle of each photo, and four overlapping corners."""
    cv2 = importlib.import_module("cv2")
    settings = json.loads(Path(download(_PRETRAINED, "config.json")).read_bytes())["pretrained_cfg"]
    for image in (cv2.imread(str(path)) for path in paths):
        side = min(image.shape[:2])
        ends = np.s_[: 2 * side // 3], np.s_[-(2 * side // 3) :]
        top, left = ((length - side) // 2 for length in image.shape[:2])
        corners = [image[rows, columns] for rows in ends for columns in ends]
        for part in image[top : top + side, left : left + side], *corners:
            rgb = cv2.resize(part, (224, 224), interpolation=cv2.INTER_AREA)[..., ::-1] / 255
            yield ((rgb - settings["mean"]) / settings["std"]).transpose(2, 0, 1)[None].astype(np.float32)


def _quantize(folder: str) -> list[Figure]:
    from ...formats.model import load_model
    from ...runtime.session import Session

    calibration, held_out = (list(_crops(_sample_photos()[start::2])) for start in (1, 0))
    source, target, data = (Path(folder, name) for name in ("resnet18.mge", "resnet18.int8.mge", "x.npy"))
    _dump(d := MegEngine(True), _pretrained(d), str(source))
    np.save(data, np.concatenate(calibration))
    command = [sys.executable, "-c", "from tensorkiln.cli import main; raise SystemExit(main())", "quantize"]
    subprocess.run([*command, source, "--calibrate", data], check=True)
    sessions = [Session(load_model(path)) for path in (source, target)]
    exact, rounded = (np.concatenate([session.run([x])[0] for x in held_out]) for session in sessions)
    cosines = (exact * rounded).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(rounded, axis=1)
    return [
        Figure("held-out crops", len(held_out)),
        Figure("mean cosine to float", cosines.mean()),
        Figure("least cosine to float", cosines.min()),
        Figure("crops given the same class", 100 * (exact.argmax(1) == rounded.argmax(1)).mean(), "%"),
        Figure("size of the file", target.stat().st_size / source.stat().st_size, "x"),
    ]


@measurement("deployment")
def int8_accuracy(lab: Lab) -> Iterator[Figure]:
    """`tensorkiln quantize` on a pretrained resnet18: one photo calibrates, and two are held out."""
    return (Figure(*figure) for figure in lab.call(_quantize, lab.folder))

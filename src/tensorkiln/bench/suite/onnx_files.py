"""Models that come as ONNX files."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..contestants import BUILDERS
from ..registry import Task, custom_workload


def onnx_workload(
    name: str,
    path: str | os.PathLike[str] | Callable[[], str],
    lengths: Mapping[str, int] | None = None,
    group: str = "onnx",
) -> None:
    """Register a race on an ONNX file, or on the one that the function `path` fetches.

    `lengths` are those of its named axes. Any other open axis takes the batch size.
    """

    def setup(task: Task) -> dict[str, str]:
        file, rng = path() if callable(path) else os.fspath(path), np.random.default_rng(0)
        feed: dict[str, Any] = {}
        for entry in importlib.import_module("tensorkiln.onnx").load(file).model.inputs:
            shape = [
                n if isinstance(n, int) else (lengths or {}).get(n, task.batch) for n in entry.shape or ()
            ]
            numbers = rng.random(shape) if entry.dtype.kind == "f" else rng.integers(0, 2, shape)
            feed[entry.name] = np.asarray(numbers, entry.dtype)
        np.savez(f"{task.folder}/inputs.npz", **feed)
        return {"model": file}

    builders = {who: BUILDERS[who] for who in ("onnxruntime", "openvino", "onnx")}
    custom_workload(name, group, builders, setup=setup)


def download(repository: str, name: str) -> str:
    from ...core.extras import import_extra

    return str(
        import_extra("huggingface_hub", "examples", "This benchmark").hf_hub_download(repository, name)
    )


onnx_workload(
    "minilm", lambda: download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), {"sequence_length": 128}
)

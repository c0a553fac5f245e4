"""Table-batched embeddings beside FBGEMM, and how they grow.

Traffic counts a row's bytes once for each look-up, the results, and in a step each touched row read and
written. Rows that the caches serve count too, so a share of the bandwidth may pass 100%.
"""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..meters import MIB, peak_bytes, reset_peak, turn
from ..registry import Figure, Runner, Task, custom_workload, measurement

if TYPE_CHECKING:
    from ..lab import Lab

_ROWS, _BATCH, _BAG, _RATE = 200_000, 2048, 20, 0.01
_WIDTHS = [64, 128] * 13


def _batches(spread: str, bags: int, rows: int = _ROWS, count: int = 4) -> tuple[Any, Any]:
    """Several batches of indices, so that none finds its rows left in the cache; and their offsets."""
    rng, shape = np.random.RandomState(0), (count, bags * _BAG)
    if spread == "uniform":
        indices = rng.randint(0, rows, shape)
    else:
        shares = np.cumsum(np.arange(1, rows + 1) ** -1.05)
        indices = rng.permutation(rows)[np.searchsorted(shares, rng.rand(*shape) * shares[-1])]
    return indices.astype(np.int32), np.arange(0, shape[1] + 1, _BAG, dtype=np.int32)


def _in_rotation(function: Callable[..., Any], convert: Any, indices: Any, offsets: Any) -> Runner:
    batches, offsets = itertools.cycle(list(map(convert, indices))), convert(offsets)
    return lambda: function(next(batches), offsets)


def _gradient(batch: int, widths: Sequence[int]) -> Any:
    return np.random.RandomState(1).standard_normal((batch, sum(widths))).astype(np.float32) / 100


def _pattern(width: int) -> Any:
    return np.random.RandomState(width).uniform(-0.01, 0.01, (1000, width)).astype(np.float32)


def _table(pattern: Any) -> Any:
    return np.tile(pattern, (_ROWS // len(pattern), 1))


def _our_step(module: Any, batch: int, widths: Sequence[int]) -> Callable[..., Any]:
    mge = importlib.import_module("megengine")
    manager, grad = (
        mge.autodiff.GradManager().attach(module.parameters()),
        mge.Tensor(_gradient(batch, widths)),
    )

    def step(indices: Any, offsets: Any) -> Any:
        with manager:
            manager.backward(out := module(indices, offsets), grad)
        return out

    return step


def _setup(kind: str, spread: str, task: Task) -> dict[str, int]:
    """Save the quantized rows in FBGEMM's layout, and count the traffic."""
    quantize = importlib.import_module("tensorkiln.embeddings").quantize_rows
    for width in set(_WIDTHS):
        np.save(f"{task.folder}/{width}.npy", quantize(_pattern(width), "int4", scale_first=True))
    sizes = np.array([width // 2 + 4 if kind == "int4" else 4 * width for width in _WIDTHS])
    results = 4 * task.batch * sum(_WIDTHS)
    traffic = task.batch * _BAG * sizes.sum() + results
    if kind == "step":
        parts = _batches(spread, len(_WIDTHS) * task.batch, count=1)[0].reshape(len(_WIDTHS), -1)
        traffic += results + 2 * ([len(np.unique(part)) for part in parts] * (sizes + 4)).sum()
    return {"bytes": int(traffic)}


def _ours(kind: str, spread: str, task: Task) -> Runner:
    mge, embeddings = map(importlib.import_module, ("megengine", "tensorkiln.embeddings"))
    specs = [(_ROWS, width) for width in _WIDTHS]
    if kind == "int4":
        module = embeddings.QuantizedTableBatchedEmbedding(specs, "int4")
        for table, width in enumerate(_WIDTHS):
            module.set_rows(table, _table(embeddings.quantize_rows(_pattern(width), "int4")))
    else:
        module = embeddings.TableBatchedEmbedding(specs, optimizer="rowwise_adagrad", lr=_RATE)
        for table, width in enumerate(_WIDTHS):
            module.set_weights(table, _table(_pattern(width)))
    function = _our_step(module, task.batch, _WIDTHS) if kind == "step" else module
    return _in_rotation(function, mge.Tensor, *_batches(spread, len(_WIDTHS) * task.batch))


def _fbgemm(kind: str, spread: str, task: Task) -> Runner:
    torch, kinds = map(importlib.import_module, ("torch", "fbgemm_gpu.split_embedding_configs"))
    use = "inference" if kind == "int4" else "training"
    tables = importlib.import_module(f"fbgemm_gpu.split_table_batched_embeddings_ops_{use}")
    host, batches = tables.EmbeddingLocation.HOST, _batches(spread, len(_WIDTHS) * task.batch)
    if kind == "int4":
        module = tables.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", _ROWS, width, kinds.SparseType.INT4, host) for width in _WIDTHS],
            device="cpu",
            output_dtype=kinds.SparseType.FP32,
        )
        module.initialize_weights()
        for (raw, _), width in zip(module.split_embedding_weights(False), _WIDTHS, strict=True):
            raw.copy_(torch.from_numpy(_table(np.load(f"{task.folder}/{width}.npy"))))
        return _in_rotation(module, torch.from_numpy, *batches)
    module = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(_ROWS, width, host, tables.ComputeDevice.CPU) for width in _WIDTHS],
        optimizer=kinds.EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=_RATE,
    )
    for weights, width in zip(module.split_embedding_weights(), _WIDTHS, strict=True):
        weights.copy_(torch.from_numpy(_table(_pattern(width))))
    grad = torch.from_numpy(_gradient(task.batch, _WIDTHS))

    def step(indices: Any, offsets: Any) -> Any:
        (out := module(indices, offsets)).backward(grad)
        return out

    # It would otherwise convert the integers in each call.
    function = step if kind == "step" else torch.no_grad()(module.forward)
    return _in_rotation(function, lambda array: torch.from_numpy(array).long(), *batches)


for _kind, _spread in itertools.product(("float32", "int4", "step"), ("uniform", "zipf")):
    custom_workload(
        f"tables_{_kind}_{_spread}",
        "embeddings",
        {who: functools.partial(f, _kind, _spread) for who, f in (("fbgemm", _fbgemm), ("eager", _ours))},
        job="train" if _kind == "step" else "eval",
        batch=_BATCH,
        setup=functools.partial(_setup, _kind, _spread),
    )


def _warm_up(batch: int, widths: Sequence[int]) -> Any:
    """Compile the kernels, as the compiler's memory is not what is measured. Returns the package."""
    embeddings, bags = importlib.import_module("tensorkiln.embeddings"), batch * len(widths)
    small = embeddings.TableBatchedEmbedding([(1, width) for width in widths], optimizer="rowwise_adagrad")
    _our_step(small, batch, widths)(np.zeros(bags, np.int32), np.arange(bags + 1, dtype=np.int32))
    return embeddings


def _steps_on(rows: int, batch: int) -> tuple[float, float, int]:
    """Four tables, so that the larger ones fit in memory."""
    mge, widths = importlib.import_module("megengine"), _WIDTHS[:4]
    specs, batches = [(rows, width) for width in widths], _batches("uniform", 4 * batch, rows, 20)
    module = _warm_up(batch, widths).TableBatchedEmbedding(specs, optimizer="rowwise_adagrad")
    step = _our_step(module, batch, widths)
    runs = [_in_rotation(function, mge.Tensor, *batches) for function in (step, mge.jit.trace(step))]
    before = reset_peak()
    return turn(runs[0], calls=20), turn(runs[1], calls=20), peak_bytes() - before


@measurement("embeddings")
def tables_scaling(lab: Lab) -> Iterator[Figure]:
    found = {rows: lab.call(_steps_on, rows, lab.batch or _BATCH) for rows in (_ROWS, 10 * _ROWS)}
    for rows, (eager, traced, rise) in found.items():
        yield Figure(f"a step on four tables of {rows:,} rows", eager * 1e3, "ms")
        yield Figure(f"the same traced, {rows:,} rows", traced * 1e3, "ms")
        yield Figure(f"memory beyond the tables, {rows:,} rows", rise / MIB, "MiB")
    yield Figure("time with ten times the rows", found[10 * _ROWS][0] / found[_ROWS][0], "x")


def _cached_steps(size: int, batch: int, folder: str) -> tuple[int, float, float]:
    rows, rng = 4 * size // (4 * 64 + 4), np.random.default_rng(0)
    embeddings, offsets = _warm_up(batch, [64]), np.arange(0, batch * _BAG + 1, _BAG, dtype=np.int32)
    options, before = {"path": folder, "cache_bytes": size, "optimizer": "rowwise_adagrad"}, reset_peak()
    with embeddings.CachedTableBatchedEmbedding([(rows, 64)], **options) as module:
        step = _our_step(module, batch, [64])

        def run() -> None:
            step(rng.integers(0, rows, batch * _BAG), offsets)

        turn(run, calls=rows // (3 * batch * _BAG) + 1)  # Fills the cache.
        seconds, hits = turn(run, calls=5), module.cache_stats().hit_rate
    return peak_bytes() - before, seconds, hits


@measurement("embeddings")
def tables_cache(lab: Lab) -> Iterator[Figure]:
    """A table four times the size of its cache."""
    rise, seconds, hits = lab.call(_cached_steps, size := 128 * MIB, lab.batch or _BATCH, lab.folder)
    yield Figure("memory over that of the cache, 128 MiB", rise / size, "x")
    yield Figure("a step with the cache full", seconds * 1e3, "ms")
    yield Figure("hits among all look-ups", 100 * hits, "%")

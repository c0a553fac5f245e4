"""Training tables that are larger than memory."""

import bisect
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from ..core import dtypes, host_state
from ..core.errors import ArgumentError, TensorkilnError
from ..core.values import Array, Handle, Spec, Value, concrete, spec_of
from ..formats.atomic import StrPath
from ..prims.effects import host_call
from ..prims.embedding.bags import LookUpBags, SampleWeightGrad
from ..prims.embedding.layout import Bags, Table
from ..prims.embedding.optimizers import RULES
from .row_cache import ROW_BYTES, SLOT_BYTES, RowCache, record_size
from .row_file import RowFile
from .tables import Request, choice, chunks, laid_out, new_storage
from .training import TrainedTables, copied_moments


class CacheStats(NamedTuple):
    """Look-ups that found their row in memory or did not, and rows that moved, since the tables opened."""

    hits: int
    misses: int
    rows_read: int
    rows_written: int

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.hits + self.misses, 1)


def _slot_counts(tables: Sequence[Table], budget: int) -> list[int]:
    """As many slots for each table, since batches ask as much of each; small tables fit whole."""
    budget -= min(ROW_BYTES * sum(table.rows for table in tables), budget // 2)

    def cost(level: int) -> int:
        return sum(min(table.rows, level) * (record_size(table) + SLOT_BYTES) for table in tables)

    level = bisect.bisect_right(range(1, max(table.rows for table in tables) + 1), budget, key=cost)
    if level < 1:
        raise ArgumentError("CachedTableBatchedEmbedding: cache_bytes leaves no room for a row of each table")
    return [min(table.rows, level) for table in tables]


class CachedTableBatchedEmbedding(TrainedTables):
    """A `TableBatchedEmbedding` whose rows and moments are in the folder `path`, behind a cache.

    The folder is made if need be, and otherwise opens as it was at the last `flush`. `cache_policy` is
    "lru" or "lfu". The rows that one batch touches must fit in the cache.
    """

    def __init__(
        self,
        specs: Sequence[Sequence[int]],
        pooling: str | None = "sum",
        optimizer: str = "sgd",
        lr: float = 0.01,
        *,
        path: StrPath,
        cache_bytes: int,
        cache_policy: str = "lru",
        **options: Any,
    ) -> None:
        super().__init__(specs, pooling, optimizer, lr, **options)
        op, tables = type(self).__name__, self._bags.tables
        lfu = choice(op, "cache_policy", cache_policy, ("lru", "lfu")) == "lfu"
        shapes = list(zip(_slot_counts(tables, int(cache_bytes)), [t.format for t in tables], strict=True))
        self._slots = laid_out(op, shapes, [table.name for table in tables], RULES[self.optimizer])
        self._storage = Handle(new_storage(self._slots).value)
        layout = {"tables": list(map(list, self.specs)), "dtype": tables[0].format.precision}
        sizes = [(table.rows, record_size(table)) for table in tables]
        self._file = RowFile(path, sizes, layout | {"optimizer": self.optimizer})
        self._caches = [
            RowCache(self._file, number, table.rows, self._slots[number], self._storage, lfu)
            for number, table in enumerate(tables)
        ]
        self._reader = ThreadPoolExecutor(1)
        self._prefetching: Future[Any] | None = None
        notes = self._file.notes or self._create()
        self._steps, self._seed = int(notes["steps"]), int(notes["seed"])

    def _create(self) -> dict[str, int]:
        for number, table in enumerate(self._bags.tables):
            for part, raw in self._first_rows(number):
                records = np.pad(raw, [(0, 0), (0, record_size(table) - raw.shape[1])])
                self._file.write(number, np.arange(part.start, part.stop), records)
        self._file.commit(notes := {"steps": 0, "seed": self._seed})
        return notes

    def _ready(self) -> list[RowCache]:
        """The caches, once nothing else is using them."""
        pending, self._prefetching = self._prefetching, None
        if pending is not None:
            pending.result()
        if self._file.closed:
            raise TensorkilnError(f"the tables in {self._file.folder} are closed")
        return self._caches

    def prefetch(self, indices: Any, offsets: Any, batch_size_per_feature_per_rank: Any = None) -> None:
        """Start reading the rows of a batch to come, in the background."""
        request = self._request(indices, offsets, None, batch_size_per_feature_per_rank)

        def start(indices: Array, offsets: Array) -> list[Array]:
            self._ready()
            request.bags.check(indices, offsets)
            self._prefetching = self._reader.submit(self._admit, request.bags, indices, offsets)
            return []

        host_call("prefetch_rows", start, request[1:3], [])

    def flush(self) -> None:
        """Make the present state the one that the folder opens with, whatever happens afterwards."""

        def commit() -> list[Array]:
            for cache in self._ready():
                cache.write_back(np.flatnonzero(cache.dirty))
            self._file.commit({"steps": self._steps, "seed": self._seed})
            return []

        host_call("flush_rows", commit, [], [])

    def close(self, flush: bool = True) -> None:
        """Let go of the folder."""
        try:
            if flush and not self._file.closed:
                self.flush()
        finally:
            self._reader.shutdown()
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close(flush=kind is None)

    def __getstate__(self) -> Any:
        raise TypeError(f"tables on disk cannot be pickled; flush() saves them in {self._file.folder}")

    def cache_stats(self, table: int | None = None) -> CacheStats:
        """For one table, or for all together."""
        caches = self._ready() if table is None else [self._ready()[table]]
        return CacheStats(*[sum(getattr(cache, field) for cache in caches) for field in CacheStats._fields])

    def optimizer_state(self, table: int) -> list[Array]:
        """Copies of a table's moments: (rows, width) each, or (rows,) for a row-wise one."""
        found, cache = self._table(table), self._ready()[table]
        parts = [np.arange(part.start, part.stop) for part in chunks(found.rows, found.format.width)]
        moments = np.concatenate([cache.read(rows)[:, found.format.size :].copy() for rows in parts])
        edges = np.cumsum([count for _, count in found.moments], dtype=int)
        return copied_moments(self.optimizer, np.split(moments.view(np.float32), edges, 1)[:-1])

    def _read_rows(self, table: int, part: slice) -> Array:
        format, rows = self._table(table).format, np.arange(part.start, part.stop)
        return format.decode(self._ready()[table].read(rows)[:, : format.size])

    def _write_rows(self, table: int, part: slice, raw: Array) -> None:
        cache, rows = self._ready()[table], np.arange(part.start, part.stop)
        cache.write(rows, np.concatenate([raw, cache.read(rows)[:, raw.shape[1] :]], 1))

    def _admit(
        self, bags: Bags, indices: Array, offsets: Array, counted: bool = False, dirty: bool = False
    ) -> Array:
        """The slot of each index."""
        spans: dict[int, list[slice]] = {}
        for run in bags.runs(len(offsets)):
            spans.setdefault(run.table, []).append(run.span(offsets))
        slots = np.empty(len(indices), np.int32)
        for table, own in spans.items():
            positions, cache = np.r_[tuple(own)].astype(np.intp), self._caches[table]
            slots[positions] = found = cache.admit(indices[positions], counted)
            if dirty:
                cache.dirty[found] = True
        return slots

    def _in_slots(
        self, bags: Bags, arrays: Sequence[Array], counted: bool = False, dirty: bool = False
    ) -> Request:
        """The same call on the cache. `arrays` are its indices, offsets and weights."""
        indices, offsets, *weights = arrays
        self._ready()
        bags.check(indices, offsets)
        slots = self._admit(bags, indices, offsets, counted, dirty)
        return Request(bags._replace(tables=self._slots), slots, offsets, tuple(weights), ())

    def _read(self, request: Request) -> Value:
        bags = request.bags

        def look_up(*arrays: Array) -> list[Array]:
            own = self._in_slots(bags, arrays, counted=True)
            return [concrete(LookUpBags(own.bags)(self._storage.value, *own[1:3], *own.weights))]

        operands = [request.indices, request.offsets, *request.weights]
        return host_call("look_up_cached_rows", look_up, operands, [Spec(request.shape, dtypes.float32)])[0]

    def _learn(self, request: Request, grad: Value, out: Value, train: bool, weighed: bool) -> Value | None:
        bags = request.bags

        def learn(settings: Array, grad: Array, *arrays: Array) -> list[Array]:
            # Other calls may have evicted these rows since the look-up.
            own, found = self._in_slots(bags, arrays, dirty=train), []
            if weighed:
                found.append(concrete(SampleWeightGrad(own.bags)(self._storage.value, *own[1:3], grad)))
            if train:
                self._steps += 1
                self._step(self._storage, own, grad, settings, np.array(self._steps, np.int32))
            return found

        settings = host_state.fetch_setting(self._current_settings)
        operands = [*settings, grad, request.indices, request.offsets, *request.weights]
        results = [spec_of(request.weights[0])] if weighed else []
        return next(iter(host_call("step_cached_rows", learn, operands, results)), None)

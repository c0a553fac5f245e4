"""Tables spread over ranks.

Every rank has a batch of its own. It sends each index to the rank that holds its row, where the bags of
all ranks are looked up in one call. Pooled parts of bags come back and are added. Gradients take the
same way in reverse, so a row still takes one step on the sum of them all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from megengine.tensor import Tensor, wrap

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError, TensorkilnError
from ..core.values import Array, Value, concrete
from ..distributed import Group, MismatchError, all_gather_rows, all_to_all_rows, world
from ..distributed.collectives import move_rows
from ..prims.elementwise import add, mul
from ..prims.embedding.layout import Bags
from ..prims.embedding.rows import RowFormat
from ..prims.gather import gather
from ..prims.shape import reshape
from ..prims.slicing import Concat, Split
from .sparse import ranges
from .tables import Request, Tables, as_array, laid_out, table_sizes
from .training import TableBatchedEmbedding


def _shards(sizes: Sequence[tuple[int, int]], sharding: Any, ranks: int) -> list[dict[int, range]]:
    """For each rank, its rows of each table that it has any of."""
    choices: list[Any] = [sharding] * len(sizes) if isinstance(sharding, str) else list(sharding)
    if len(choices) != len(sizes) or any(each not in ("table", "row", *range(ranks)) for each in choices):
        raise ArgumentError(
            f"sharding must be 'table' or 'row', or for each table one of those or a rank, not {sharding!r}"
        )
    shards: list[dict[int, range]] = [{} for _ in range(ranks)]
    loads = [0] * ranks
    # Free tables come last and largest first, each to the rank that holds least.
    for table in sorted(range(len(sizes)), key=lambda t: (choices[t] == "table", -sizes[t][0] * sizes[t][1])):
        (rows, width), where = sizes[table], choices[table]
        parts = {loads.index(min(loads)) if where == "table" else where: range(rows)}
        if where == "row":
            parts = {rank: range(rows * rank // ranks, rows * (rank + 1) // ranks) for rank in range(ranks)}
        for rank, part in parts.items():
            if part:
                shards[rank][table] = part
                loads[rank] += len(part) * width
    return [dict(sorted(shard.items())) for shard in shards]


class _Message(NamedTuple):
    """What goes to one rank: the length of its part of each bag, and the rows there."""

    lengths: Array
    rows: Array
    # Where these rows were among the indices.
    positions: Array


class ShardedTableBatchedEmbedding(Tables):
    """A `TableBatchedEmbedding` whose tables are spread over the ranks of `group`, all of them by default.

    `sharding` is "table" or "row", or for each table one of those or a rank. All ranks make the module and
    call it together. It trains as one module would on all their batches, with the sum of their losses.
    """

    def __init__(
        self,
        specs: Sequence[Sequence[int]],
        pooling: str | None = "sum",
        optimizer: str = "sgd",
        lr: float = 0.01,
        *,
        sharding: str | Sequence[str | int] = "table",
        group: Group | None = None,
        feature_table_map: Sequence[int] | None = None,
        table_names: Sequence[str] | None = None,
        bounds_check: str = "fatal",
        **options: Any,
    ) -> None:
        op = type(self).__name__
        sizes = table_sizes(op, specs)
        tables = laid_out(op, [(rows, RowFormat("float32", width)) for rows, width in sizes], table_names)
        super().__init__(tables, feature_table_map, pooling, bounds_check)
        self._group = group or world()
        self._shards = _shards(sizes, sharding, self._group.size)
        self._served = [
            [f for f, t in enumerate(self._bags.features) if t in shard] for shard in self._shards
        ]
        if not all(self._served):
            raise ArgumentError(f"{op}: rank {self._served.index([])} would serve no feature; shard by row")
        own, rank = self._shards[self._group.rank], self._group.rank
        self.local = _Shard(
            [sizes[table][0] for table in own],
            rank,
            [(len(part), sizes[table][1]) for table, part in own.items()],
            # A mean is taken where the whole bag is known.
            "none" if self.pooling == "none" else "sum",
            optimizer,
            lr,
            feature_table_map=[list(own).index(self._bags.features[f]) for f in self._served[rank]],
            table_names=[tables[table].name for table in own],
            **options,
        )

    @property
    def shards(self) -> list[dict[int, range]]:
        """For each rank, the rows that it holds of each table."""
        return [dict(shard) for shard in self._shards]

    @property
    def lr(self) -> float:
        return self.local.lr

    @lr.setter
    def lr(self, lr: float) -> None:
        self.local.lr = lr

    def weights(self, table: int) -> Array:
        """A whole table, which all ranks must ask for together."""
        table, own = range(len(self.specs))[table], list(self._shards[self._group.rank])
        nothing = np.zeros((0, self.specs[table][1]), np.float32)
        part = self.local.weights(own.index(table)) if table in own else nothing
        return concrete(all_gather_rows(part, self._group)[0])

    def set_weights(self, table: int, weights: Any) -> None:
        """Take this rank's rows from a whole table."""
        table, own, given = range(len(self.specs))[table], self._shards[self._group.rank], as_array(weights)
        if given.shape != self.specs[table]:
            raise ShapeError(f"set_weights: table {table} has shape {self.specs[table]}, not {given.shape}")
        if table in own:
            self.local.set_weights(list(own).index(table), given[own[table].start : own[table].stop])

    def forward(
        self,
        indices: Any,
        offsets: Any,
        per_sample_weights: Any = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int] | int] | None = None,
    ) -> Tensor:
        """As for `TableBatchedEmbedding`, on this rank's bags. Bad input on one rank raises on all."""
        outcome: Any
        try:
            request = self._request(indices, offsets, per_sample_weights, batch_size_per_feature_per_rank)
            request.bags.check(concrete(request.indices), concrete(request.offsets))
            outcome = len(request.weights), _batch_sizes(request.bags, request.offsets.size)
        except TensorkilnError as error:
            outcome = type(error)(f"rank {self._group.rank}: {error}")
        outcomes = self._group.all_gather_objects(outcome, type(self).__name__)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        if len({weighted for weighted, _ in outcomes}) > 1:
            raise MismatchError(f"{type(self).__name__}: only some ranks gave per-sample weights")
        return wrap(self._exchange(request, np.array([sizes for _, sizes in outcomes])))

    def _message(self, rank: int, indices: Array, offsets: Array, batches: Array) -> _Message:
        parts, firsts = [], np.r_[0, batches.cumsum()]
        for feature in self._served[rank]:
            edges = offsets[firsts[feature] : firsts[feature + 1] + 1]
            rows, held = indices[edges[0] : edges[-1]], self._shards[rank][self._bags.features[feature]]
            kept = np.flatnonzero((rows >= held.start) & (rows < held.stop))
            lengths = np.diff(np.searchsorted(kept, edges - edges[0]))
            parts.append((lengths, rows[kept] - held.start, kept + edges[0]))
        return _Message(*[np.concatenate(column).astype(np.int64) for column in zip(*parts, strict=True)])

    def _exchange(self, request: Request, batches: Array) -> Value:
        """`batches` has the batch size by rank and feature."""
        group, offsets = self._group, concrete(request.offsets)
        own, served = batches[group.rank], batches[:, self._served[group.rank]]
        messages = [self._message(r, concrete(request.indices), offsets, own) for r in range(group.size)]
        lengths, rows, positions = map(np.concatenate, zip(*messages, strict=True))
        bags_sent, sent = [len(m.lengths) for m in messages], [len(m.rows) for m in messages]
        lengths = concrete(move_rows("bag lengths", lengths, bags_sent, served.sum(1).tolist(), group))
        arrived, received = all_to_all_rows(rows, sent, group)
        # Bags arrive by rank and then feature, and are looked up by feature and then rank.
        bags = ranges((served.cumsum().reshape(served.shape) - served).T.ravel(), served.T.ravel())
        order = ranges((lengths.cumsum() - lengths)[bags], lengths[bags])
        weights = [
            wrap(gather(move_rows("sample weights", gather(w, positions), sent, received, group), order))
            for w in request.weights
        ]
        edges = np.r_[0, lengths[bags].cumsum()]
        out = self.local(concrete(arrived)[order], edges, next(iter(weights), None), served.T.tolist()).value
        if self.pooling == "none":
            answers = move_rows("rows", gather(out, np.argsort(order)), received, sent, group)
            return gather(answers, np.argsort(positions))
        sizes = batches * self._bags.widths
        going = sizes[:, self._served[group.rank]].sum(1).tolist()
        coming = [int(sizes[group.rank, features].sum()) for features in self._served]
        return self._assembled(request, move_rows("pooled bags", out, going, coming, group), own)

    def _assembled(self, request: Request, answers: Value, batches: Array) -> Value:
        """The result, from each rank's sums for the features that it serves."""
        bags, widths, offsets = request.bags, self._bags.widths, concrete(request.offsets)
        features = [feature for served in self._served for feature in served]
        sums: dict[int, Value] = {}
        parts = Split(0, tuple(int(batches[f]) * widths[f] for f in features))(answers)
        for feature, flat in zip(features, parts, strict=True):
            part = reshape(flat, (int(batches[feature]), widths[feature]))
            sums[feature] = add(sums[feature], part) if feature in sums else part
        if self.pooling == "mean":
            shares = (1 / np.maximum(np.diff(offsets), 1)).astype(dtypes.float32)[:, None]
            for feature, share in enumerate(np.split(shares, batches.cumsum()[:-1])):
                sums[feature] = mul(sums[feature], share)
        if bags.batches is None:
            return Concat(1)(*[sums[feature] for feature in range(len(widths))])
        blocks = [block for f, sizes in enumerate(bags.batches) for block in Split(0, sizes)(sums[f])]
        pairs = sorted(zip(bags.runs(len(offsets)), blocks, strict=True), key=lambda pair: pair[0].at)
        return Concat(0)(*[reshape(block, (block.size,)) for _, block in pairs])


def _batch_sizes(bags: Bags, offset_count: int) -> list[int]:
    count = len(bags.features)
    return [(offset_count - 1) // count] * count if bags.batches is None else list(map(sum, bags.batches))


class _Shard(TableBatchedEmbedding):
    """One rank's rows. They start within the bounds of their whole tables, and unlike other ranks' rows."""

    def __init__(self, whole_rows: Sequence[int], rank: int, *args: Any, **options: Any) -> None:
        self._whole_rows, self._rank = tuple(whole_rows), rank
        super().__init__(*args, **options)

    def _first_draw(self, table: int) -> tuple[int, list[int]]:
        return self._whole_rows[table], [self._seed, table, self._rank]

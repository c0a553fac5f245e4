"""Quantized and pruned tables for serving."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..core.errors import ArgumentError, DTypeError, ShapeError
from ..core.values import Array, Value, concrete
from ..prims.embedding.bags import LookUpBags
from ..prims.embedding.rows import BITS, RowFormat
from .tables import (
    Request,
    Tables,
    as_array,
    choice,
    chunks,
    laid_out,
    new_storage,
    read_bytes,
    settle,
    table_sizes,
    write_bytes,
)
from .training import TrainedTables


def _matrix(op: str, data: Any) -> Array:
    array = as_array(data)
    if array.ndim != 2:
        raise ShapeError(f"{op}: expected a matrix of rows, not shape {array.shape}")
    return array


def _bytes(op: str, data: Any) -> Array:
    raw = _matrix(op, data)
    if raw.dtype != np.uint8:
        raise DTypeError(f"{op}: quantized rows are uint8, not {raw.dtype}")
    return raw


def quantize_rows(weights: Any, precision: str, scale_first: bool = False) -> Array:
    """Rows of bytes in FBGEMM's fused row-wise layout, or with `scale_first` in that of its inference tables.

    `precision` is "int8", "int4", "int2", "fp8", "float16" or "float32".
    """
    rows = _matrix("quantize_rows", weights)
    format = RowFormat(precision, rows.shape[1], scale_first)
    format.check("quantize_rows")
    raw = np.empty((len(rows), format.size), np.uint8)
    for part in chunks(*rows.shape):
        raw[part] = format.encode(rows[part].astype(np.float32))
    return raw


def dequantize_rows(rows: Any, precision: str, scale_first: bool = False) -> Array:
    """The float32 numbers that the result of `quantize_rows` stands for."""
    op, raw = "dequantize_rows", _bytes("dequantize_rows", rows)
    bare = RowFormat(choice(op, "precision", precision, list(BITS)), 0, scale_first)
    format = bare._replace(width=(raw.shape[1] - bare.size) * 8 // bare.bits)
    if format.width < 1 or format.size != raw.shape[1]:
        raise ShapeError(f"{op}: no {precision} row has {raw.shape[1]} bytes")
    out = np.empty((len(raw), format.width), np.float32)
    for part in chunks(*out.shape):
        out[part] = format.decode(raw[part])
    return out


def _for_each(op: str, what: str, given: Any, count: int) -> list[Any]:
    items = [given] * count if given is None or isinstance(given, str) else list(given)
    if len(items) != count:
        raise ArgumentError(f"{op}: {what} has {len(items)} entries for {count} tables")
    return items


def _remapping(op: str, number: int, given: Any, rows: int) -> Array:
    found = as_array(given)
    if found.ndim != 1 or not found.size or found.dtype.kind not in "iu":
        raise ArgumentError(f"{op}: the remapping of table {number} must be a vector of integers")
    if found.min() < -1 or found.max() >= rows:
        raise ArgumentError(f"{op}: the remapping of table {number} must hold -1 or rows 0 to {rows - 1}")
    return found.astype(np.int32)


class QuantizedTableBatchedEmbedding(Tables):
    """Tables of the given stored (rows, width), each of its own `precision`, for inference. They start as 0.

    `index_remapping` may have, for each table, the row that each index reads, or -1 for one that is pruned
    and adds nothing to its bag. `scale_first` is as in `quantize_rows`.
    """

    def __init__(
        self,
        specs: Sequence[Sequence[int]],
        precision: str | Sequence[str] = "int8",
        pooling: str | None = "sum",
        *,
        feature_table_map: Sequence[int] | None = None,
        table_names: Sequence[str] | None = None,
        index_remapping: Sequence[Any] | None = None,
        scale_first: bool = False,
        bounds_check: str = "fatal",
    ) -> None:
        op = type(self).__name__
        sizes = table_sizes(op, specs)
        precisions = _for_each(op, "precision", precision, len(sizes))
        shapes = [
            (n, RowFormat(p, width, scale_first)) for (n, width), p in zip(sizes, precisions, strict=True)
        ]
        maps = [
            None if given is None else _remapping(op, number, given, sizes[number][0])
            for number, given in enumerate(_for_each(op, "index_remapping", index_remapping, len(sizes)))
        ]
        tables = laid_out(op, shapes, table_names, None, [None if m is None else len(m) for m in maps])
        super().__init__(tables, feature_table_map, pooling, bounds_check)
        self.storage = new_storage(tables)
        for table, remapping in zip(tables, maps, strict=True):
            if table.remapping is not None and remapping is not None:
                write_bytes(self.storage, table.remapping[0], remapping.view(np.uint8))
        settle(self.storage)

    @classmethod
    def from_trained(
        cls,
        module: TrainedTables,
        precision: str | Sequence[str] = "int8",
        keep: Sequence[Any] | None = None,
        scale_first: bool = False,
    ) -> Self:
        """A quantized copy. `keep` may have, for each table, a mask of the rows that are not pruned."""
        op, specs, tables = "from_trained", module.specs, module._bags.tables
        masks = [m if m is None else as_array(m) for m in _for_each(op, "keep", keep, len(specs))]
        for table, mask in zip(tables, masks, strict=True):
            if mask is not None and (mask.dtype != np.bool_ or mask.shape != (table.rows,)):
                raise ShapeError(f"{op}: the mask of table {table.name} must be {table.rows} bools")
        served = cls(
            [
                (n if m is None else max(m.sum(), 1), width)
                for (n, width), m in zip(specs, masks, strict=True)
            ],
            precision,
            module.pooling,
            feature_table_map=module.feature_table_map,
            table_names=[table.name for table in tables],
            index_remapping=[m if m is None else np.where(m, m.cumsum() - 1, -1) for m in masks],
            scale_first=scale_first,
            bounds_check=module._bounds_check,
        )
        for number, (table, mask) in enumerate(zip(served._bags.tables, masks, strict=True)):
            done = 0
            for part in chunks(*specs[number]):
                rows = module._read_rows(number, part)[slice(None) if mask is None else mask[part]]
                write_bytes(served.storage, table.start + done * table.format.size, table.format.encode(rows))
                done += len(rows)
        return served

    def rows(self, table: int) -> Array:
        """A copy of a table's bytes."""
        found = self._table(table)
        return (
            read_bytes(self.storage, found.start, found.rows * found.format.size)
            .reshape(found.rows, -1)
            .copy()
        )

    def set_rows(self, table: int, rows: Any) -> None:
        """Replace a table's bytes by those from `quantize_rows` or FBGEMM."""
        found, raw = self._table(table), _bytes("set_rows", rows)
        if raw.shape != (shape := (found.rows, found.format.size)):
            raise ShapeError(f"set_rows: table {found.name} has {shape} bytes, not {raw.shape}")
        write_bytes(self.storage, found.start, raw)

    def weights(self, table: int) -> Array:
        """The float32 row that each index reads."""
        found = self._table(table)
        return found.read(concrete(self.storage.value), np.arange(found.limit))

    def set_weights(self, table: int, weights: Any) -> None:
        """Quantize the stored rows of a table from floats."""
        format = self._table(table).format
        self.set_rows(table, quantize_rows(weights, format.precision, format.scale_first))

    def _look_up(self, request: Request) -> Value:
        return LookUpBags(request.bags)(
            self.storage.value, request.indices, request.offsets, *request.weights
        )

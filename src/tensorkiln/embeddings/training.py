"""Tables that their own backward pass trains."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from megengine import Parameter
from megengine.autodiff.grad_manager import recordings
from megengine.random import rng
from megengine.tensor import wrap

from ..core import host_state
from ..core.errors import ArgumentError, ShapeError, TransformError
from ..core.interpreter import stack
from ..core.primitive import Derivatives, overwrite
from ..core.values import Array, Handle, Value
from ..prims.elementwise import add, maximum, minimum
from ..prims.embedding.bags import LookUpBags, SampleWeightGrad, StepRows
from ..prims.embedding.optimizers import RULES, Settings
from ..prims.embedding.rows import RowFormat
from ..prims.shape import stop_gradient
from ..transforms.custom import Pullback, call_with_derivative
from ..transforms.forward import Dual
from ..transforms.tape import Tracked, settled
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

# FBGEMM's names for the same rules.
_ALIASES = {
    "exact_sgd": "sgd",
    "exact_adagrad": "adagrad",
    "exact_rowwise_adagrad": "rowwise_adagrad",
    "exact_row_wise_adagrad": "rowwise_adagrad",
    "partial_row_wise_adam": "partial_rowwise_adam",
    "partial_row_wise_lamb": "partial_rowwise_lamb",
    "lars_sgd": "lars",
}


def _checked(op: str, name: str, number: float, below: float = math.inf) -> float:
    if not 0 <= number < below:
        raise ArgumentError(f"{op}: {name} must be at least 0 and below {below}, not {number}")
    return float(number)


class TrainedTables(Tables):
    """The optimizer of a training module, wherever it keeps its rows. See `TableBatchedEmbedding`."""

    def __init__(
        self,
        specs: Sequence[Sequence[int]],
        pooling: str | None = "sum",
        optimizer: str = "sgd",
        lr: float = 0.01,
        *,
        feature_table_map: Sequence[int] | None = None,
        table_names: Sequence[str] | None = None,
        dtype: DTypeLike = "float32",
        stochastic_rounding: bool = True,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        momentum: float = 0.9,
        eta: float = 0.001,
        weight_decay: float = 0.0,
        weight_decay_mode: str | None = None,
        max_gradient: float | None = None,
        bounds_check: str = "fatal",
        seed: int | None = None,
    ) -> None:
        op = type(self).__name__
        optimizer = choice(op, "optimizer", _ALIASES.get(str(optimizer).lower(), optimizer), list(RULES))
        rule, precision = RULES[optimizer], choice(op, "dtype", np.dtype(dtype).name, ("float32", "float16"))
        shapes = [(rows, RowFormat(precision, width)) for rows, width in table_sizes(op, specs)]
        super().__init__(laid_out(op, shapes, table_names, rule), feature_table_map, pooling, bounds_check)
        modes = ("decoupled", "l2") if rule.family in ("adam", "lamb") else ("l2", "decoupled")
        modes_allowed = modes[:1] if rule.family == "lars" else modes
        coupled = choice(op, "weight_decay_mode", weight_decay_mode or modes[0], modes_allowed) == "l2"
        decay = _checked(op, "weight_decay", weight_decay)
        self._optimizer, self._stochastic = optimizer, bool(stochastic_rounding)
        self._settings = Settings(
            _checked(op, "lr", lr),
            _checked(op, "eps", eps),
            _checked(op, "betas[0]", betas[0], 1),
            _checked(op, "betas[1]", betas[1], 1),
            decay if coupled else 0.0,
            0.0 if coupled else decay,
            _checked(op, "momentum", momentum),
            _checked(op, "eta", eta),
        )
        self._max_gradient = None if max_gradient is None else _checked(op, "max_gradient", max_gradient)
        self._seed = (rng._stream.next_bits() if seed is None else seed) % (1 << 31)
        # Attaching this stands for attaching the rows. It never gets a gradient, so optimizers skip it.
        self.anchor = Parameter(np.zeros(1, np.float32))

    @property
    def optimizer(self) -> str:
        return self._optimizer

    @property
    def lr(self) -> float:
        """The learning rate, which may be set at any time, also between calls of a traced function."""
        return float(self._settings.lr)

    @lr.setter
    def lr(self, lr: float) -> None:
        host_state.needs_python()
        self._settings = self._settings._replace(lr=_checked(type(self).__name__, "lr", lr))

    def weights(self, table: int) -> Array:
        """A copy of a table, as float32."""
        found = self._table(table)
        out = np.empty((found.rows, found.format.width), np.float32)
        for part in chunks(*out.shape):
            out[part] = self._read_rows(table, part)
        return out

    def set_weights(self, table: int, weights: Any) -> None:
        """Replace the rows of a table. The optimizer's state stays."""
        found, given = self._table(table), as_array(weights)
        if given.shape != (shape := (found.rows, found.format.width)):
            raise ShapeError(f"set_weights: table {found.name} has shape {shape}, not {given.shape}")
        for part in chunks(*shape):
            self._write_rows(table, part, found.format.encode(given[part]))

    def _first_draw(self, table: int) -> tuple[int, list[int]]:
        """The number of rows that bounds a table's first weights, and their seed."""
        return self._table(table).rows, [self._seed, table]

    def _first_rows(self, number: int) -> Iterator[tuple[slice, Array]]:
        """The bytes that a table starts with: uniform within 1 / sqrt(rows), as in DLRM."""
        table, (count, seed) = self._bags.tables[number], self._first_draw(number)
        generator = np.random.default_rng(seed)
        for part in chunks(table.rows, table.format.width):
            rows = generator.random((part.stop - part.start, table.format.width), np.float32)
            rows -= 0.5
            rows *= 2 / math.sqrt(count)
            yield part, table.format.encode(rows)

    def _read_rows(self, table: int, part: slice) -> Array:
        raise NotImplementedError

    def _write_rows(self, table: int, part: slice, raw: Array) -> None:
        raise NotImplementedError

    def _read(self, request: Request) -> Value:
        """The result of a call."""
        raise NotImplementedError

    def _learn(self, request: Request, grad: Value, out: Value, train: bool, weighed: bool) -> Value | None:
        """Step the rows if `train`. If `weighed`, return the gradient of the per-sample weights."""
        raise NotImplementedError

    def _look_up(self, request: Request) -> Value:
        anchor = self.anchor.value
        if recordings.follow(anchor):
            return self._read_with_pullback(request, True)
        recorded = type(anchor) is Tracked and any(each.recording for each in anchor.node.recorders)
        if recorded or isinstance(anchor, Dual):
            raise TransformError(
                f"{type(self).__name__} has no gradient to return: it trains itself under a GradManager"
            )
        return self._read_frozen(request)

    def _read_frozen(self, request: Request) -> Value:
        return self._read_with_pullback(request, False) if request.weights else self._read(request)

    def _read_with_pullback(self, request: Request, train: bool) -> Value:
        weighed = any(type(settled(weights)) is Tracked for weights in request.weights)

        def look_up(anchor: Value, *weights: Value) -> tuple[list[Value], Pullback]:
            bare = request._replace(weights=weights)
            out = self._read(bare)

            def pullback(grads: Derivatives) -> Derivatives:
                by_weights = None if grads[0] is None else self._learn(bare, grads[0], out, train, weighed)
                return [None, *[by_weights] * len(weights)]

            return [out], pullback

        return call_with_derivative(type(self).__name__, look_up, [self.anchor.value, *request.weights])[0]

    def _current_settings(self) -> list[Value]:
        return [np.array(self._settings, np.float32)]

    def _step(
        self, storage: Handle, request: Request, grad: Value, *numbers: Value, earlier: Sequence[Value] = ()
    ) -> None:
        """`numbers` are the settings and the step count."""
        grad, weights = stop_gradient(grad), map(stop_gradient, request.weights)
        if self._max_gradient is not None:
            grad = minimum(maximum(grad, -self._max_gradient), self._max_gradient)
        prim = StepRows(request.bags, self._optimizer, bool(request.weights), self._stochastic)
        seed = np.array(self._seed, np.int32)
        overwrite(prim, [storage], grad, request.indices, request.offsets, *numbers, seed, *weights, *earlier)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_settings": self._settings._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_settings": Settings(**state["_settings"])})

    def _module_info_string(self) -> str:
        return f"{super()._module_info_string()}, optimizer={self._optimizer!r}, lr={self.lr}"


class TableBatchedEmbedding(TrainedTables):
    """Tables of the given (rows, width), looked up in one call and trained inside `GradManager.backward`.

    Attach `parameters()`. Each row that was looked up then takes one step on the sum of its gradients,
    and no dense gradient is made. docs/embeddings.md describes the options.
    """

    def __init__(
        self,
        specs: Sequence[Sequence[int]],
        pooling: str | None = "sum",
        optimizer: str = "sgd",
        lr: float = 0.01,
        **options: Any,
    ) -> None:
        super().__init__(specs, pooling, optimizer, lr, **options)
        # The bytes of all rows and moments.
        self.storage = new_storage(self._bags.tables)
        self.steps = wrap(np.zeros((), np.int32))
        for table in range(len(self._bags.tables)):
            for part, raw in self._first_rows(table):
                self._write_rows(table, part, raw)
        settle(self.storage)

    def optimizer_state(self, table: int) -> list[Array]:
        """Copies of a table's moments: (rows, width) each, or (rows,) for a row-wise one."""
        found = self._table(table)
        views = [
            read_bytes(self.storage, start, 4 * count * found.rows).view(np.float32).reshape(-1, count)
            for start, count in found.moments
        ]
        return copied_moments(self._optimizer, views)

    def _read_rows(self, table: int, part: slice) -> Array:
        found = self._table(table)
        size, (first, stop, _) = found.format.size, part.indices(found.rows)
        raw = read_bytes(self.storage, found.start + first * size, (stop - first) * size)
        return found.format.decode(raw.reshape(-1, size))

    def _write_rows(self, table: int, part: slice, raw: Array) -> None:
        found = self._table(table)
        write_bytes(self.storage, found.start + part.indices(found.rows)[0] * found.format.size, raw)

    def _read(self, request: Request) -> Value:
        return LookUpBags(request.bags)(
            self.storage.value, request.indices, request.offsets, *request.weights
        )

    _read_frozen = _read

    def _learn(self, request: Request, grad: Value, out: Value, train: bool, weighed: bool) -> Value | None:
        earlier = [out]
        if weighed:
            earlier += [SampleWeightGrad(request.bags)(self.storage.value, *request[1:3], grad)]
        self.steps.value = add(self.steps.value, 1)
        self.storage.value = settled(self.storage.value)
        numbers = *host_state.fetch_setting(self._current_settings), self.steps.value
        self._step(self.storage, request, grad, *numbers, earlier=list(map(stop_gradient, earlier)))
        if active := stack.get():
            active[0].keep_state([self.storage, self.steps])
        return earlier[1] if weighed else None


def copied_moments(optimizer: str, moments: Sequence[Array]) -> list[Array]:
    pairs = zip(moments, RULES[optimizer].rowwise, strict=True)
    return [np.array(moment[:, 0] if rowwise else moment) for moment, rowwise in pairs]

"""Sparse storage, and the operators that keep to it. Any other operator sees a dense copy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.core.dtypes import DType
from tensorkiln.core.errors import ShapeError
from tensorkiln.core.primitive import overwrite
from tensorkiln.core.values import Array, Handle, Shape, Value, concrete
from tensorkiln.formats.mxnet.arrays import SparseArray
from tensorkiln.mxnet_ops import Attributes, Operator, lookup, sparse
from tensorkiln.mxnet_ops.selection import bounded
from tensorkiln.prims.broadcast import broadcast_to, full
from tensorkiln.prims.elementwise import div, mul, neg
from tensorkiln.prims.gather import gather, scatter_set
from tensorkiln.prims.pointwise import cast
from tensorkiln.prims.shape import reshape

from ..context import Context
from .cell import Cell
from .dispatch import SPECIAL, current_run, deliver, invoke, results, step_of
from .ndarray import NDArray
from .recording import Rows, Step, modes, tracked

# By storage type. `sparse` fills it.
CLASSES: dict[str, type[NDArray]] = {}


class SparseCell(Cell):
    """Its `value` is a dense copy. Assigning one stores whatever is not zero."""

    __slots__ = ("entries", "indices", "lengths", "stype")

    def __init__(self, stored: SparseArray, ctx: Context) -> None:
        self.stype, self.lengths, self.ctx = stored.stype, stored.shape, ctx
        self.store(stored)

    def store(self, stored: SparseArray) -> None:
        self.entries, self.indices = Handle(stored.values), stored.indices

    @property
    def stored(self) -> SparseArray:
        return SparseArray(self.stype, self.lengths, concrete(self.entries.value), self.indices)

    @property
    def shape(self) -> Shape:
        return self.lengths

    @property
    def dtype(self) -> DType:
        return self.entries.value.dtype

    @property
    def value(self) -> Value:
        return sparse.to_dense(self.stored)

    @value.setter
    def value(self, new: Value) -> None:
        blank = not any(concrete(new).strides) and new.size and not concrete(new).flat[0]
        self.store(
            sparse.zeros(self.stype, new.shape, new.dtype)
            if blank
            else sparse.from_dense(self.stype, concrete(new))
        )


def wrap(stored: SparseArray, ctx: Context) -> Any:
    return CLASSES[stored.stype]._on(SparseCell(stored, ctx))


def _is_followed(array: NDArray) -> bool:
    return modes.recording and array._entry is not None and array._entry[2] is not None


def _finish(op: Operator, found: SparseArray, inputs: Sequence[Any], out: Any) -> Any:
    if out is None:
        return wrap(found, inputs[0].context)
    if out.stype == found.stype and out.shape == found.shape:
        out._check_writable()
        out._cell.store(sparse.with_values(found, cast(found.values, out._dtype)))
    else:
        deliver(op.name, (sparse.to_dense(found),), None, out)
    return out


def _dense_result(
    op: Operator, value: Value, step: Step | None, like: NDArray, out: Any, stype: str = "default"
) -> Any:
    if out is not None:
        deliver(op.name, (value,), step, out)
        return out
    return _stored_as(
        results(type(like) if like.stype == "default" else NDArray, (value,), step, like.context)[0], stype
    )


def _stored_as(dense: NDArray, stype: str) -> Any:
    if stype == "default":
        return dense
    made = wrap(sparse.from_dense(stype, concrete(dense._read())), dense.context)
    made._entry = dense._entry
    return made


def _densified(array: NDArray) -> NDArray:
    if array.stype == "default":
        return array
    made = NDArray._wrap(array._read(), array.context)
    made._entry = array._entry
    return made


def _rows(array: NDArray, numbers: Array) -> Value:
    if array.stype == "row_sparse":
        return sparse.entries_at(array._record(), numbers)
    return gather(array._read(), numbers)


def _followed_rows(array: NDArray, numbers: Array, others: Sequence[NDArray]) -> tuple[Value, Step | None]:
    """Rows of `array`, and the step of an operator on them. A sparse gradient gets just these rows."""
    if not modes.recording:
        return _rows(array, numbers), None
    variable, step = array._variable, step_of([*others, array])
    if (
        variable is None
        or array._entry is None
        or variable.node is None
        or variable.grad.stype != "row_sparse"
    ):
        return gather(array._operand(), numbers) if _is_followed(array) else _rows(array, numbers), step
    source = Rows(array._entry, variable, numbers)
    step.inputs = [*(step.inputs or ()), entry := (source, 0, source.node, 0)]
    return tracked(_rows(array, numbers), entry), step


def _embed(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    if len(inputs) != 2 or inputs[1].shape != (attributes["input_dim"], attributes["output_dim"]):
        return NotImplemented
    data, weight = inputs
    if weight.stype == "default" and (weight.grad is None or weight.grad.stype == "default"):
        return NotImplemented
    rows, step = _followed_rows(weight, concrete(bounded(data._read(), len(weight))), [data])
    return _dense_result(op, rows, step, data, out)


def _dot(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    (lhs, rhs), flip, wanted = inputs, attributes["transpose_a"], attributes["forward_stype"]
    if lhs.stype == "default" and rhs.stype == "csr":
        stype = wanted or ("default" if flip else "csr")
        if lhs.ndim != 2:
            return NotImplemented
        found = _dot(
            op,
            [rhs, lhs if flip else lhs.T],
            op.parse({"transpose_a": not attributes["transpose_b"], "forward_stype": "default"}),
            None,
        )
        if found is NotImplemented:
            return found
        return _stored_as(found.T, stype) if out is None else found.T.copyto(out)
    if lhs.stype != "csr" or rhs.stype == "csr" or attributes["transpose_b"] or _is_followed(lhs):
        return NotImplemented
    matrix = lhs._record()
    if rhs.shape[:1] != (matrix.shape[0 if flip else 1],) or rhs._dtype != lhs._dtype:
        raise ShapeError(f"dot: {lhs._dtype}{list(lhs.shape)} and {rhs._dtype}{list(rhs.shape)} do not fit")
    targets, sources = (sparse.row_numbers(matrix), matrix.indices[1])[:: -1 if flip else 1]
    (rows, step), count = _followed_rows(rhs, sources, [lhs]), matrix.shape[1 if flip else 0]
    stype = wanted or ("row_sparse" if flip else "default")
    if stype == "row_sparse" and not _is_followed(rhs):
        keys, places = np.unique(targets, return_inverse=True)
        values = sparse.weighted_sums(matrix.values, rows, places, len(keys))
        return _finish(op, sparse.from_keys(stype, (count, *rhs.shape[1:]), keys, values), inputs, out)
    return _dense_result(op, sparse.weighted_sums(matrix.values, rows, targets, count), step, rhs, out, stype)


def _put_rows(array: Any, numbers: Array, rows: Value) -> None:
    if array.stype == "default":
        array._modify(lambda handle: overwrite(scatter_set, (handle,), rows, numbers))
        return
    places, stored = sparse.locate(array._cell.indices[0], numbers)
    if stored.all():
        overwrite(scatter_set, (array._cell.entries,), rows, places)
    else:
        array._cell.store(sparse.with_rows(array._record(), numbers, rows))


def _update_lazily(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    """Advance only the rows that the gradient stores."""
    op.check_count(len(inputs), attributes)
    weight, grad, *states = inputs
    if (
        grad.stype != "row_sparse"
        or not attributes.get("lazy_update", True)
        or any(x.stype == "csr" for x in inputs)
    ):
        return NotImplemented
    if grad.shape != weight.shape or any(len(state) != len(weight) for state in states):
        raise ShapeError(f"{op.name}: shapes {[x.shape for x in inputs]} do not fit")
    numbers = grad._cell.indices[0]
    (new,), updates = op.apply([_rows(x, numbers) for x in inputs], attributes, current_run())
    out = weight.copy() if out is None else out if out._cell is weight._cell else weight.copyto(out)
    for array, rows in (out, new), *[(inputs[at], value) for at, value in updates.items()]:
        _put_rows(array, numbers, rows)
    return out


def _cast_storage(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    if out is not None or len(inputs) != 1:
        return NotImplemented
    if inputs[0].stype == attributes["stype"]:
        return inputs[0].copy()
    return _stored_as(_densified(inputs[0]).copy(), attributes["stype"])


# A rule gets (op, attributes, *inputs as they are stored). It gives a sparse array, a dense value, or None.
Rule = Callable[..., SparseArray | Value | None]


def _on_entries(op: Operator, attributes: Attributes, x: SparseArray) -> SparseArray | None:
    if concrete(op.call([full((1,), 0, x.values.dtype)], attributes))[0] != 0:
        return None
    return sparse.with_values(x, op.call([x.values], attributes))


def _added(op: Operator, attributes: Attributes, *parts: Any) -> SparseArray | None:
    if len({(getattr(part, "stype", None), part.shape) for part in parts}) > 1:
        return None
    if op.name == "add_n" and parts[0].stype == "csr":
        return None
    if op.name.endswith("sub"):
        parts = parts[0], sparse.with_values(parts[1], neg(parts[1].values))
    return sparse.add(parts)


def _scaled(op: Operator, attributes: Attributes, x: Any, other: Any) -> SparseArray | None:
    dividing, broadcasting = op.name.endswith("div"), op.name.startswith("broadcast")
    if not isinstance(x, SparseArray) and not dividing and not broadcasting:
        x, other = other, x
    if not isinstance(x, SparseArray) or (broadcasting and x.stype != "csr"):
        return None
    if isinstance(other, SparseArray):
        if dividing or (other.stype, other.shape) != (x.stype, x.shape):
            return None
        factors = sparse.entries_at(other, sparse.keys_of(x))
    elif other.shape == x.shape or (broadcasting and np.broadcast_shapes(other.shape, x.shape) == x.shape):
        factors = gather(broadcast_to(other, x.shape), sparse.row_numbers(x), *x.indices[1:])
    else:
        return None
    return sparse.with_values(x, (div if dividing else mul)(x.values, factors))


def _sliced(op: Operator, attributes: Attributes, x: SparseArray) -> SparseArray | None:
    if x.stype != "csr" or set(attributes["step"]) - {None, 1} or len(attributes["begin"]) not in (1, 2):
        return None
    rows, *columns = (
        range(n)[a:b] for n, a, b in zip(x.shape, attributes["begin"], attributes["end"], strict=False)
    )
    found = sparse.take_rows(x, np.arange(rows.start, rows.stop))
    return (
        sparse.take_columns(found, columns[0].start, columns[0].start + len(columns[0])) if columns else found
    )


def _taken(op: Operator, attributes: Attributes, x: Any, indices: Any) -> SparseArray | None:
    if (
        getattr(x, "stype", None) != "csr"
        or attributes["axis"]
        or attributes["mode"] == "raise"
        or len(indices.shape) != 1
    ):
        return None
    return sparse.take_rows(x, concrete(bounded(indices, x.shape[0], attributes["mode"])))


def _joined(op: Operator, attributes: Attributes, *parts: Any) -> SparseArray | None:
    return (
        sparse.stack_rows(parts)
        if not attributes["dim"] and all(getattr(x, "stype", "") == "csr" for x in parts)
        else None
    )


def _reduced(op: Operator, attributes: Attributes, x: SparseArray) -> SparseArray | Value | None:
    axes, keep = attributes["axis"], attributes["keepdims"]
    if op.name != "mean" and not axes and not keep:
        return op.call([x.values], attributes)  # type: ignore[no-any-return]
    if op.name == "_square_sum" and x.stype == "row_sparse" and len(x.shape) == 2 and axes == (1,) and keep:
        return sparse.from_keys(x.stype, (x.shape[0], 1), x.indices[0], op.call([x.values], attributes))
    if (
        op.name not in ("sum", "mean")
        or x.stype != "csr"
        or axes not in ((0,), (1,))
        or attributes["exclude"]
    ):
        return None
    targets, count = (sparse.row_numbers(x) if axes[0] else x.indices[1]), x.shape[1 - axes[0]]
    share = 1 / x.shape[axes[0]] if op.name == "mean" else 1
    found = sparse.weighted_sums(x.values, full(x.values.shape, share, x.values.dtype), targets, count)
    return reshape(found, (count, 1)[:: 1 if axes[0] else -1]) if keep else found


def _retained(op: Operator, attributes: Attributes, x: Any, rows: Any) -> SparseArray | None:
    return sparse.retain(x, concrete(rows)) if getattr(x, "stype", None) == "row_sparse" else None


def _counted(op: Operator, attributes: Attributes, x: SparseArray) -> Value | None:
    if x.stype != "csr" or attributes["axis"] == 0:
        return None
    return np.array([x.values.size]) if attributes["axis"] is None else np.diff(x.indices[0])


_ELEMENTWISE = (
    "abs sign negative square relu ceil floor trunc fix round rint sqrt cbrt expm1 log1p sin tan "
    "arcsin arctan sinh _div_scalar _contrib_round_ste "
    "tanh arcsinh arctanh degrees radians clip Cast _copy _copyto BlockGrad _mul_scalar "
    "_contrib_sign_ste _contrib_quadratic _greater_scalar _lesser_scalar _not_equal_scalar _equal_scalar "
    "_greater_equal_scalar _lesser_equal_scalar"
)
_RULES: dict[Operator, Rule] = {
    lookup(name): rule
    for names, rule in (
        (_ELEMENTWISE, _on_entries),
        ("zeros_like", lambda op, attributes, x: sparse.zeros(x.stype, x.shape, x.values.dtype)),
        ("elemwise_add elemwise_sub add_n", _added),
        ("elemwise_mul broadcast_mul broadcast_div", _scaled),
        ("slice", _sliced),
        ("take", _taken),
        ("Concat", _joined),
        ("sum mean norm _square_sum", _reduced),
        ("_sparse_retain", _retained),
        ("_contrib_getnnz", _counted),
    )
    for name in names.split()
}
_UPDATES = (
    "sgd_update sgd_mom_update adam_update ftrl_update _sparse_adagrad_update _contrib_group_adagrad_update"
)
_OWN_FORMS = {lookup("dot"): _dot} | dict.fromkeys(map(lookup, _UPDATES.split()), _update_lazily)
SPECIAL[lookup("cast_storage")] = _cast_storage
SPECIAL[lookup("Embedding")] = SPECIAL[lookup("_contrib_SparseEmbedding")] = _embed


def apply_sparsely(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any) -> Any:
    """What `invoke` asks first when an input is sparse."""
    op.check_count(len(inputs), attributes)
    if (own := _OWN_FORMS.get(op) or SPECIAL.get(op)) is not None:
        return own(op, inputs, attributes, out)
    rule = _RULES.get(op)
    found = None if rule is None else rule(op, attributes, *[x._record() for x in inputs])
    if found is None:
        return NotImplemented
    if any(map(_is_followed, inputs)):  # The tape follows dense values only.
        dense = invoke(NDArray, op, list(map(_densified, inputs)), attributes, out)
        return _stored_as(dense, found.stype) if out is None and isinstance(found, SparseArray) else dense
    if isinstance(found, SparseArray):
        return _finish(op, found, inputs, out)
    return _dense_result(op, found, None, inputs[0], out)

"""Single statements: small ones beside NumPy, and `mx.nd` operators beside the original.

The batch is the number of times that the statement runs in one call.
"""

from __future__ import annotations

import ast
import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..registry import Runner, Task, custom_workload

Names = dict[str, Any]

_OVERHEAD = {
    "add": "x + y",
    "scale": "x * 2.0",
    "less": "x < y",
    "add_in_place": "x += y",
    "exp": "F.exp(x)",
    "sum": "x.sum()",
    "product": "x @ y",
    "row": "x[1]",
    "set_row": "x[1] = 0.0",
}
_SMALL = {
    **{name: _OVERHEAD[name] for name in ("add", "scale", "less", "add_in_place", "sum", "row", "set_row")},
    "relu": "nd.relu(x)",
    "exp_into": "nd.exp(x, out=y)",
    "sum_rows": "x.sum(axis=1)",
    "dot": "nd.dot(x, y)",
    "softmax": "nd.softmax(x)",
    "transpose": "x.T",
    "reshape": "x.reshape(2, 8)",
    "columns": "x[:, 1:3]",
    "concat": "nd.concat(x, y, dim=0)",
    "zeros": "nd.zeros((4, 4))",
    "array": "nd.array(host)",
    "asnumpy": "x.asnumpy()",
    "dense": "nd.FullyConnected(x, y, b, num_hidden=4)",
    "take": "nd.take(x, b)",
    # The streams differ, so only the range can be checked.
    "uniform": "nd.random.uniform(0.9999, 1, shape=(4, 4))",
    "momentum": "nd.sgd_mom_update(x, y, m, lr=0.1, momentum=0.9, out=x)",
    "gradient": "gradient(lambda: (w * y).sum(), w)",
    "np_add": "a + a",
    "np_sum": "a.sum(1)",
}
_LARGE = {
    "pooling": "gradient(lambda: nd.Pooling(images, (3, 3), stride=(2, 2), pad=(1, 1)), images)",
    "upsampling": "nd.UpSampling(images, scale=2, sample_type='nearest')",
    "resize": "nd.contrib.BilinearResize2D(images, height=100, width=100)",
    "roi_align": "nd.contrib.ROIAlign(images, rois, (7, 7), 1, 2)",
    "roi_align_adaptive": "nd.contrib.ROIAlign(images, rois, (7, 7), 1)",
    "roi_pooling": "nd.ROIPooling(images, rois, (7, 7), 1)",
    "nms": "nd.contrib.box_nms(found, 0.45, 0.01, 400, id_index=0)",
    "topk": "nd.topk(table, k=5, ret_typ='value')",
    "sort": "nd.sort(table)",
    "sparse_dot": "nd.dot(csr, table)",
    "sparse_dot_transposed": "nd.dot(csr, table[:256], transpose_a=True)",
    "sparse_embedding": "gradient(lambda: nd.Embedding(words, table, *table.shape, sparse_grad=True), table)",
    "lazy_adam": "nd.adam_update(weight, rows, *moments, lr=0.1, out=weight)",
    "adam": "nd.adam_update(weight, table, *moments, lr=0.1, out=weight)",
}


def _small_matrices(make: Callable[[Any], Any]) -> Names:
    host = np.random.RandomState(0).rand(4, 4).astype(np.float32)
    return {"host": host, "wait": lambda: None, **{name: make(host * n) for n, name in enumerate("xymw", 1)}}


def _numpy() -> Names:
    return {"F": np, **_small_matrices(np.array)}


def _megengine() -> Names:
    mge = importlib.import_module("megengine")
    return {"F": mge.functional, **_small_matrices(mge.Tensor)}


def _small_nd() -> Names:
    mx = importlib.import_module("mxnet")

    def gradient(function: Runner, variable: Any) -> Any:
        with mx.autograd.record():
            out = function()
        out.backward()
        return variable.grad

    names: Names = _small_matrices(mx.nd.array) | {"nd": mx.nd, "wait": mx.nd.waitall, "gradient": gradient}
    names["w"].attach_grad()
    return names | {"b": mx.nd.ones(4), "a": mx.np.array(names["host"])}


def _large_nd() -> Names:
    names, rng, count = _small_nd(), np.random.RandomState(0), 50_000
    nd = names["nd"]
    images, table = nd.array(rng.rand(4, 64, 56, 56)), nd.array(rng.rand(count, 64))
    images.attach_grad()
    table.attach_grad(stype="row_sparse")
    low, words = rng.rand(count, 2), rng.randint(0, count, (256, 20))
    boxes = np.hstack([low, low + rng.rand(count, 2) / 3])
    bags = rng.rand(5120), np.sort(words).ravel(), np.arange(257) * 20
    return names | {
        "images": images,
        "table": table,
        "weight": table + 0,
        "moments": (table * 0, table * 0),
        "words": nd.array(words),
        "rois": nd.array(np.hstack([rng.randint(0, 4, (300, 1)), boxes[:300] * 42])),
        "found": nd.array(np.hstack([rng.randint(0, 20, (count, 1)), rng.rand(count, 1), boxes])[None]),
        "csr": nd.sparse.csr_matrix(bags, (256, count), dtype="float32"),
        "rows": nd.sparse.row_sparse_array(
            (rng.rand(500, 64), np.arange(500) * 9), table.shape, dtype="float32"
        ),
    }


def _loop(operands: Callable[[], Names], text: str, task: Task) -> Runner:
    """It returns the last value of an expression, and otherwise `x`. A call for each would cost too much."""
    statement = f"out = {text}" if isinstance(ast.parse(text).body[0], ast.Expr) else text
    names = operands()
    exec(f"def run(x=x):\n out = x\n for _ in range({task.batch}): {statement}\n wait()\n return out", names)
    return names["run"]  # type: ignore[no-any-return]


for _prefix, _group, _statements, _batch, _operands in (
    ("small", "overhead", _OVERHEAD, 1000, {"numpy": _numpy, "eager": _megengine}),
    ("nd", "nd-small", _SMALL, 100, {"mxnet": _small_nd, "eager": _small_nd}),
    ("nd", "nd-large", _LARGE, 1, {"mxnet": _large_nd, "eager": _large_nd}),
):
    for _name, _text in _statements.items():
        _builders = {who: functools.partial(_loop, make, _text) for who, make in _operands.items()}
        custom_workload(f"{_prefix}_{_name}", _group, _builders, batch=_batch)

"""Inputs on which we are compared with FBGEMM.

Run this file with a Python that has torch==2.13.0 and fbgemm-gpu-cpu==1.8.0 to record its results again.
"""

from pathlib import Path

import numpy as np

RECORDED = Path(__file__).with_name("fbgemm_results.npz")
_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape, np.float32)


def cotangent(shape):
    return np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


SPECS, FEATURES = [(6, 8), (4, 12)], [0, 1, 1]
TABLES = [_normal(*shape) for shape in SPECS]
INDICES, OFFSETS = np.int64([5, 1, 5, 0, 3, 3, 2, 3, 0, 1]), np.int64([0, 3, 4, 4, 7, 9, 10])
WEIGHTS = _normal(10)
# Optimizer, pooling and whether there are per-sample weights. FBGEMM has no other optimizer on a CPU,
# and its gradient of a weighted mean lacks the division.
TRAINING = [
    ("exact_sgd", "sum", False),
    ("exact_adagrad", "mean", False),
    ("exact_rowwise_adagrad", "sum", True),
]
# Rows of many sizes, with a constant one and one of zeros.
ROWS = np.vstack(
    [_normal(24, 16) * np.logspace(-7, 2, 24, dtype="f")[:, None], np.full((2, 16), [[0.3], [0]], "f")]
)

_ROWS, _OUTER = np.int64([0, 2, 2, 7, 8]), np.int64([0, 3, 4])
_LENGTHS = np.int32([[2, 0], [1, 3], [0, 2]])
# Every float argument gets a gradient, except where FBGEMM gives none.
OPERATORS = {
    "jagged_to_padded_dense": (_normal(8, 3), [_ROWS], [4], -1.0),
    "jagged_to_padded_dense nested": (_normal(8, 3), [_OUTER, _ROWS], [2, 3]),
    "dense_to_jagged": (_normal(4, 5, 3), [_ROWS]),
    "dense_to_jagged nested": (_normal(2, 3, 5, 2), [_OUTER, _ROWS]),
    "jagged_dense_elementwise_add": (_normal(8, 3), [_ROWS], _normal(4, 4, 3)),
    "jagged_dense_elementwise_add_jagged_output": (_normal(8, 3), [_ROWS], _normal(4, 5, 3)),
    "jagged_dense_elementwise_mul": (_normal(8, 3), [_ROWS], _normal(4, 6, 3)),
    "jagged_softmax": (_normal(8, 3), _ROWS, 5),
    "jagged_jagged_bmm": (_normal(8, 3), _normal(8, 2), _ROWS, 5),
    "jagged_dense_bmm": (_normal(8, 3), _ROWS, _normal(4, 3, 2), 5),
    "batched_dense_vec_jagged_2d_mul": (_normal(8, 4), _normal(8, 6), _ROWS),
    "jagged_index_select": (_normal(8, 3), np.diff(_ROWS), np.int64([2, 1, 0, 2])),
    "permute_pooled_embs": (
        _normal(2, 6),
        *map(np.int64, ([0, 1, 3, 6], [2, 0, 1], [0, 3, 4, 6], [1, 2, 0])),
    ),
    "permute_2D_sparse_data": (np.int32([2, 0, 1, 1]), _LENGTHS, np.arange(8) << 33, _normal(8)),
    "block_bucketize_sparse_features": (
        _LENGTHS.ravel(),
        np.int32([1, 7, 3, 20, 13, 8, 0, 5]),
        *(True, True, np.int32([4, 3, 0]), 3, _normal(8)),
    ),
    "asynchronous_complete_cumsum": (_LENGTHS,),
}
WITHOUT_GRADIENTS = (
    "permute_2D_sparse_data",
    "block_bucketize_sparse_features",
    "asynchronous_complete_cumsum",
)
AUC = _normal(2, 30), (_normal(2, 30) > 0).astype("f"), abs(_normal(2, 30))


def remapping(precision):
    """FBGEMM gives only zeros for an FP8 table once it meets a pruned row."""
    pruned = 3 if precision == "fp8" else -1
    return [np.int32([2, pruned, 0, 1, pruned, 3]), np.int32([pruned, 0, 1, 2])]


def flattened(results):
    if isinstance(results, list | tuple):
        return [leaf for part in results for leaf in flattened(part)]
    return [results]


def _training(torch):
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fb

    for optimizer, pooling, weighted in TRAINING:
        module = fb.SplitTableBatchedEmbeddingBagsCodegen(
            [(*shape, fb.EmbeddingLocation.HOST, fb.ComputeDevice.CPU) for shape in SPECS],
            FEATURES,
            optimizer=fb.OptimType[optimizer.upper()],
            pooling_mode=fb.PoolingMode[pooling.upper()],
            learning_rate=0.1,
        )
        for table, given in zip(module.split_embedding_weights(), TABLES, strict=True):
            table.copy_(torch.tensor(given))
        weights = torch.tensor(WEIGHTS, requires_grad=True) if weighted else None
        for _ in range(3):
            out = module(torch.tensor(INDICES), torch.tensor(OFFSETS), weights)
            out.backward(torch.tensor(cotangent(out.shape)))
        yield optimizer, [out, *module.split_embedding_weights(), *([weights.grad] if weighted else [])]


def _inference(torch):
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as fb

    ops, rows = torch.ops.fbgemm, torch.tensor(ROWS)
    raw = ops.FloatToFused8BitRowwiseQuantized(rows)
    yield "rows int8", [raw, ops.Fused8BitRowwiseQuantizedToFloat(raw)]
    for bits in 4, 2:
        raw = ops.FloatToFusedNBitRowwiseQuantizedSBHalf(rows, bits)
        yield f"rows int{bits}", [raw, ops.FusedNBitRowwiseQuantizedSBHalfToFloat(raw, bits)]
    raw = ops.FloatToHFP8Quantized(rows, 4, 7, 240.0)
    yield "rows fp8", [raw, ops.HFP8QuantizedToFloat(raw, 4, 7)]
    for precision in "int8", "int4", "int2", "fp8", "float16":
        kind = fb.SparseType[precision.upper().replace("FLOAT", "FP")]
        module = fb.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", 4, 16, kind, fb.EmbeddingLocation.HOST)] * 2,
            FEATURES,
            list(map(torch.tensor, remapping(precision))),
            fb.PoolingMode.MEAN,
            "cpu",
            output_dtype=fb.SparseType.FP32,
        )
        module.fill_random_weights()
        for numbers, scales in module.split_embedding_weights():
            if scales is not None:
                scales.copy_(torch.randn(4, 2).half().view(torch.uint8))
            elif precision == "float16":
                numbers.copy_(torch.randn(4, 16).half().view(torch.uint8))
        tables = [table for table, _ in module.split_embedding_weights(False)]
        out = module(torch.tensor(INDICES).int(), torch.tensor(OFFSETS).int(), torch.tensor(WEIGHTS))
        yield f"served {precision}", [out, *tables]


def _operators(torch):
    from fbgemm_gpu.metrics import Auc

    def convert(arg):
        if isinstance(arg, np.ndarray):
            return torch.tensor(arg, requires_grad=arg.dtype == np.float32 and case not in WITHOUT_GRADIENTS)
        return list(map(convert, arg)) if isinstance(arg, list) else arg

    for case, given in OPERATORS.items():
        args, name = list(map(convert, given)), case.split()[0].replace("embs", "embs_auto_grad")
        results = flattened(getattr(torch.ops.fbgemm, name)(*args))
        if case not in WITHOUT_GRADIENTS:
            results[0].backward(torch.tensor(cotangent(results[0].shape)))
        yield case, results + [arg.grad for arg in args if getattr(arg, "requires_grad", False)]
    yield "auc", [Auc()(2, *map(torch.tensor, AUC))]


def recorded(case):
    with np.load(RECORDED) as file:
        return [file[key] for key in file if key.rpartition("/")[0] == case]


if __name__ == "__main__":
    import torch

    torch.manual_seed(0)
    cases = [*_training(torch), *_inference(torch), *_operators(torch)]
    arrays = {f"{case}/{i}": x.detach().numpy() for case, results in cases for i, x in enumerate(results)}
    np.savez_compressed(RECORDED, **arrays)

"""Table-batched embeddings beside FBGEMM, on all cores.

    python benchmarks/embeddings.py PEERS/bin/python     # with torch==2.13.0 and fbgemm-gpu-cpu==1.8.0
    python benchmarks/embeddings.py --scaling            # tables ten times larger
    python benchmarks/embeddings.py --cache              # a table four times the size of its cache

Each side runs in a process of its own, and they take turns on the same batches. Bandwidth counts a row's
bytes once for each look-up, the results, and in a step each touched row read and written. Rows that the
caches serve count too, so a share may pass 100%.
"""

import argparse
import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

TABLES, ROWS, BATCH, BAG = 26, 200_000, 2048, 20
WIDTHS = [(64, 128)[table % 2] for table in range(TABLES)]
TARGETS = {"float32": 1.0, "int4": 1.0, "step": 1.3}
DISTRIBUTIONS = ("uniform", "zipf")
# Several batches in rotation, so that none finds its rows left in the cache.
BATCHES = 4


def batches(distribution, tables=TABLES, rows=ROWS, count=BATCHES):
    rng, shape = np.random.default_rng(0), (count, tables * BATCH * BAG)
    if distribution == "uniform":
        indices = rng.integers(0, rows, shape)
    else:
        shares = np.cumsum(np.arange(1, rows + 1) ** -1.05)
        indices = rng.permutation(rows)[np.searchsorted(shares, rng.random(shape) * shares[-1])]
    return indices.astype(np.int32), np.arange(0, shape[1] + 1, BAG, dtype=np.int32)


def gradient(widths):
    return np.random.default_rng(1).standard_normal((BATCH, sum(widths)), np.float32) / 100


def our_step(module, widths):
    import megengine as mge
    from megengine.autodiff import GradManager

    manager, grad = GradManager().attach(module.parameters()), mge.tensor(gradient(widths))

    def step(indices, offsets):
        with manager:
            manager.backward(module(indices, offsets), grad)

    return step


def ours(cases):
    import megengine as mge
    from tensorkiln import embeddings

    specs, found = [(ROWS, width) for width in WIDTHS], {}
    if "int4" in cases:
        found["int4"] = served = embeddings.QuantizedTableBatchedEmbedding(specs, "int4")
        rng = np.random.default_rng(0)
        for table, width in enumerate(WIDTHS):
            rows = embeddings.quantize_rows(rng.standard_normal((1000, width)), "int4")
            served.set_rows(table, np.tile(rows, (ROWS // 1000, 1)))
    if cases != ["int4"]:
        found["float32"] = embeddings.TableBatchedEmbedding(specs, optimizer="rowwise_adagrad")
        found["step"] = our_step(found["float32"], WIDTHS)
    return found, lambda case, array: mge.tensor(array)


def theirs(cases):
    import torch
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
    from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType

    host, found = training.EmbeddingLocation.HOST, {}
    if "int4" in cases:
        found["int4"] = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", ROWS, width, SparseType.INT4, host) for width in WIDTHS],
            device="cpu",
            output_dtype=SparseType.FP32,
        )
        found["int4"].fill_random_weights()
        for _, scales in found["int4"].split_embedding_weights():
            scales.copy_(torch.tensor([0.25, -2], dtype=torch.float16).view(torch.uint8))
    if cases != ["int4"]:
        module = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(ROWS, width, host, training.ComputeDevice.CPU) for width in WIDTHS],
            optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        )
        module.init_embedding_weights_uniform(-0.01, 0.01)
        grad = torch.from_numpy(gradient(WIDTHS))
        found["float32"] = torch.no_grad()(module.forward)
        found["step"] = lambda indices, offsets: module(indices, offsets).backward(grad)
    # Each module gets the integers that it would otherwise convert to.
    return found, lambda case, array: torch.from_numpy(array.astype("int32" if case == "int4" else "int64"))


def timings(function, indices, offsets):
    found = []
    for batch in indices:
        start = time.perf_counter()
        function(batch, offsets)
        found.append(time.perf_counter() - start)
    return found


def serve(side, cases):
    """Answer each line, a case and a distribution, with the seconds of a call on each batch."""
    functions, convert = (ours if side == "ours" else theirs)(cases)
    data = {distribution: batches(distribution) for distribution in DISTRIBUTIONS}
    for line in sys.stdin:
        case, distribution = line.split()
        indices, offsets = data[distribution]
        found = timings(functions[case], [convert(case, batch) for batch in indices], convert(case, offsets))
        time.sleep(0.03)  # Threads that spin must be asleep before the other side starts.
        print(*found, flush=True)


def bytes_moved(case, distribution):
    sizes = np.array([width // 2 + 4 if case == "int4" else 4 * width for width in WIDTHS])
    results = 4 * BATCH * sum(WIDTHS)
    forward = BATCH * BAG * sizes.sum() + results
    if case != "step":
        return forward
    touched = [len(np.unique(part)) for part in batches(distribution, count=1)[0].reshape(TABLES, -1)]
    return forward + results + 2 * (touched * (sizes + 4)).sum()


def race(peer, cases, rounds):
    from tensorkiln.runtime.peaks import memory_bandwidth

    peak, pipes = memory_bandwidth(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    sides = [
        subprocess.Popen([python, __file__, "--serve", side, "--cases", *cases], **pipes)
        for side, python in [("ours", sys.executable), ("theirs", peer)]
    ]

    def ask(side, question):
        print(*question, file=side.stdin, flush=True)
        return [float(word) for word in side.stdout.readline().split()]

    print(f"Memory bandwidth: {peak / 1e9:.1f} GB/s")
    for question in itertools.product(cases, DISTRIBUTIONS):
        answers = np.array([[ask(side, question) for side in sides] for _ in range(rounds + 1)])
        mine, other = np.median(answers[1:], (0, 2))
        share = bytes_moved(*question) / peak
        print(
            f"{' '.join(question):16} {mine * 1e3:6.1f} ms ({share / mine:4.0%} of bandwidth)   FBGEMM "
            f"{other * 1e3:6.1f} ms ({share / other:4.0%})   "
            f"{other / mine:.2f}x, target {TARGETS[question[0]]}x",
            flush=True,
        )
    for side in sides:
        side.communicate()


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def warm_up(widths):
    """Compile the kernels, whose compiler's memory is not what is measured."""
    from tensorkiln.embeddings import TableBatchedEmbedding

    small = TableBatchedEmbedding([(1, width) for width in widths], optimizer="rowwise_adagrad")
    small_offsets = np.arange(BATCH * len(widths) + 1, dtype=np.int32)
    our_step(small, widths)(np.zeros(BATCH * len(widths), np.int32), small_offsets)


def steps_on(rows):
    """Four tables, so that the larger ones fit in memory."""
    import megengine as mge
    from megengine import jit
    from tensorkiln.embeddings import TableBatchedEmbedding

    widths = WIDTHS[:4]
    indices, offsets = batches("uniform", len(widths), rows, 20)
    indices, offsets = list(map(mge.tensor, indices)), mge.tensor(offsets)
    warm_up(widths)
    module = TableBatchedEmbedding([(rows, width) for width in widths], optimizer="rowwise_adagrad")
    step, before = our_step(module, widths), peak_megabytes()
    eager, traced = (1e3 * statistics.median(timings(f, indices, offsets)) for f in (step, jit.trace(step)))
    print(
        f"{rows:9,} rows: {eager:.1f} ms a step, {traced:.1f} traced, {peak_megabytes() - before:.0f} MB more"
    )


def scaling():
    for rows in ROWS, 10 * ROWS:
        subprocess.run([sys.executable, __file__, "--rows", str(rows)], check=True)


def cache(megabytes=128):
    from tensorkiln.embeddings import CachedTableBatchedEmbedding

    rows, rng = 4 * (megabytes << 20) // (4 * 64 + 4), np.random.default_rng(0)
    offsets = np.arange(0, BATCH * BAG + 1, BAG, dtype=np.int32)
    with tempfile.TemporaryDirectory() as folder:
        warm_up([64])
        before = peak_megabytes()
        options = {"path": folder, "cache_bytes": megabytes << 20, "optimizer": "rowwise_adagrad"}
        with CachedTableBatchedEmbedding([(rows, 64)], **options) as module:
            indices = (rng.integers(0, rows, BATCH * BAG) for _ in range(megabytes // 8 + 5))
            seconds = statistics.median(timings(our_step(module, [64]), indices, offsets)[-5:])
            rate = module.cache_stats().hit_rate
        used = peak_megabytes() - before
    print(f"{used:.0f} MB for a cache of {megabytes} MB ({used / megabytes:.2f}x, target 1.2x)")
    print(f"{seconds * 1e3:.0f} ms a step with the cache full; {rate:.0%} of all look-ups were hits")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", nargs="?", help="a Python that has FBGEMM")
    parser.add_argument("--cases", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--cache", action="store_true")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    parser.add_argument("--rows", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve, args.cases)
    elif args.rows:
        steps_on(args.rows)
    elif args.scaling:
        scaling()
    elif args.cache:
        cache()
    elif args.peer:
        race(args.peer, args.cases, args.rounds)
    else:
        parser.error("give a Python that has FBGEMM, --scaling or --cache")


if __name__ == "__main__":
    main()

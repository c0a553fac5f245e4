"""Time `mx.nd` operators beside the original.

    python benchmarks/mxnet_operators.py ORIGINAL_PYTHON [small|large]

Each side runs in its own process and waits for every result. A ratio above 1 means that we are faster.
"""

import json
import subprocess
import sys
import time

SMALL = """
x + y; x * 2; x.__iadd__(y); x > 0; nd.relu(x); nd.exp(x, out=y); x.sum(); x.sum(axis=1); nd.dot(x, y);
nd.softmax(x); x.T; x.reshape(2, 8); x[1]; x[:, 1:3]; x.__setitem__(1, 0.5); nd.concat(x, y, dim=0);
nd.zeros((4, 4)); nd.array(host); x.asnumpy(); nd.FullyConnected(x, y, b, num_hidden=4); nd.take(x, b);
nd.random.uniform(shape=(4, 4)); nd.sgd_mom_update(x, y, m, lr=0.1, momentum=0.9, out=x);
gradient(lambda: (w * y).sum()); a + a; a.sum(1)
"""
LARGE = """
gradient(lambda: nd.Pooling(images, (3, 3), stride=(2, 2), pad=(1, 1)));
nd.UpSampling(images, scale=2, sample_type='nearest');
nd.contrib.BilinearResize2D(images, height=100, width=100);
nd.contrib.ROIAlign(images, rois, (7, 7), 1, 2); nd.contrib.ROIAlign(images, rois, (7, 7), 1);
nd.ROIPooling(images, rois, (7, 7), 1); nd.contrib.box_nms(found, 0.45, 0.01, 400, id_index=0);
nd.topk(table, k=5); nd.sort(table); nd.dot(csr, table); nd.dot(csr, table[:256], transpose_a=True);
gradient(lambda: nd.Embedding(words, table, *table.shape, sparse_grad=True));
nd.adam_update(weight, rows, *moments, lr=0.1, out=weight);
nd.adam_update(weight, table, *moments, lr=0.1, out=weight)
"""


def operands(large):
    import numpy as np

    import mxnet as mx
    from mxnet import autograd, nd

    def gradient(function):
        with autograd.record():
            out = function()
        out.backward()

    rng = np.random.RandomState(0)
    host = rng.rand(4, 4).astype("float32")
    x, y, m, w = (nd.array(host) for _ in range(4))
    w.attach_grad()
    found = {"nd": nd, "gradient": gradient, "host": host, "x": x, "y": y, "m": m, "w": w}
    found |= {"b": nd.ones(4), "a": mx.np.array(host)}
    if large:
        images, table = nd.array(rng.rand(4, 64, 56, 56)), nd.array(rng.rand(50000, 64))
        images.attach_grad()
        table.attach_grad(stype="row_sparse")
        low, words = rng.rand(50000, 2), rng.randint(0, 50000, (256, 20))
        boxes = np.hstack([low, low + rng.rand(50000, 2) / 3])
        found |= {
            "images": images,
            "table": table,
            "weight": table + 0,
            "moments": (table * 0, table * 0),
            "words": nd.array(words),
            "rois": nd.array(np.hstack([rng.randint(0, 4, (300, 1)), boxes[:300] * 42])),
            "found": nd.array(np.hstack([rng.randint(0, 20, (50000, 1)), rng.rand(50000, 1), boxes])[None]),
            "csr": nd.sparse.csr_matrix(
                (rng.rand(5120), np.sort(words).ravel(), np.arange(257) * 20), (256, 50000), dtype="float32"
            ),
            "rows": nd.sparse.row_sparse_array(
                (rng.rand(500, 64), np.arange(500) * 9), table.shape, dtype="float32"
            ),
        }
    return found


def measure(size):
    names, times = operands(size == "large"), {}
    for text in map(str.strip, (LARGE if size == "large" else SMALL).split(";")):
        call, count, best = eval(f"lambda: {text}", names), 1 if size == "large" else 100, float("inf")
        for _ in range(5):
            start = time.perf_counter()
            for _ in range(count):
                call()
            names["nd"].waitall()
            best = min(best, (time.perf_counter() - start) / count)
        times[text] = best
    return times


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    size = sys.argv[2] if len(sys.argv) > 2 else "small"
    if sys.argv[1] == "--worker":
        print(json.dumps(measure(size)))
        return
    ours, theirs = (
        json.loads(subprocess.check_output([python, __file__, "--worker", size]))
        for python in (sys.executable, sys.argv[1])
    )
    print(f"{'':78}{'ours, µs':>10}{'original':>10}{'ratio':>8}")
    for text, seconds in ours.items():
        print(f"{text[:76]:78}{seconds * 1e6:10.1f}{theirs[text] * 1e6:10.1f}{theirs[text] / seconds:8.1f}")


if __name__ == "__main__":
    main()

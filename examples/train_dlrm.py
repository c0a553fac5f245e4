"""Train a DLRM on click logs in Criteo's format, report its AUC, and serve it with 4-bit tables.

A line has a label, 13 counts and 26 hexadecimal categories between tabs; all but the label may be empty.
With no file, a small one is generated in which a few features decide the chance of a click.
"""

import argparse
import array
import itertools
import math
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.autodiff import GradManager
from megengine.optimizer import Adam
from tensorkiln.embeddings import QuantizedTableBatchedEmbedding, TableBatchedEmbedding, batch_auc

COUNTS, CATEGORIES = 13, 26
HELD_OUT = 0.1


class Clicks(NamedTuple):
    labels: np.ndarray
    counts: np.ndarray
    # The row of each category, or -1 where it is missing.
    rows: np.ndarray

    def take(self, chosen):
        return Clicks(*[part[chosen] for part in self])

    def inputs(self):
        """Dense features, indices and offsets. A missing category is an empty bag."""
        by_feature = self.rows.T.ravel()
        offsets = np.r_[0, np.cumsum(by_feature >= 0)]
        return mge.tensor(self.counts), mge.tensor(by_feature[by_feature >= 0]), mge.tensor(offsets)


def generate(path, lines, rng):
    """Clicks follow one count, three categories, and the product of two more."""
    counts = rng.geometric(0.1, (lines, COUNTS)) - 1
    sizes = np.r_[[30] * 5, rng.integers(3, 500, CATEGORIES - 5)]
    picks = (rng.random((lines, CATEGORIES)) ** 2 * sizes).astype(int)
    a, b, c, d, e = (rng.standard_normal(30)[picks[:, feature]] for feature in range(5))
    odds = np.exp(np.log1p(counts[:, 0]) - 3 + a + b + c + d * e)
    names = np.char.mod("%08x", rng.integers(0, 1 << 32, (CATEGORIES, 500)))
    fields = np.hstack([counts.astype("U8"), names[np.arange(CATEGORIES), picks]])
    fields[rng.random(fields.shape) < 0.03] = ""
    with path.open("w", encoding="utf-8") as file:
        for clicked, row in zip(rng.random(lines) < odds / (1 + odds), fields.tolist(), strict=True):
            file.write("\t".join([str(int(clicked)), *row]) + "\n")


def parse(fields, table_rows):
    if len(fields) != 1 + COUNTS + CATEGORIES:
        raise ValueError(f"expected {1 + COUNTS + CATEGORIES} fields, but found {len(fields)}")
    if fields[0] not in ("0", "1", "0.0", "1.0"):
        raise ValueError(f"the label must be 0 or 1, not {fields[0]!r}")
    counts = [float(field or 0) for field in fields[1 : 1 + COUNTS]]
    if not all(map(math.isfinite, counts)):
        raise ValueError("counts must be finite; leave a missing one empty")
    rows = [int(field, 16) % table_rows if field else -1 for field in fields[1 + COUNTS :]]
    return float(fields[0]), counts, rows


def read(path, table_rows, limit):
    labels, counts, rows = array.array("f"), array.array("f"), array.array("i")
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(itertools.islice(file, limit), 1):
            fields = [field.strip().strip('"') for field in re.split("\t" if "\t" in line else "[,;]", line)]
            if not any(fields) or (not labels and fields[0].lower() == "label"):
                continue
            try:
                label, own_counts, own_rows = parse(fields, table_rows)
            except ValueError as error:
                sys.exit(f"{path}, line {number}: {error}")
            labels.append(label)
            counts.extend(own_counts)
            rows.extend(own_rows)
    if len(labels) * HELD_OUT < 1:
        sys.exit(f"{path} has {len(labels)} samples, too few to hold some out")
    dense = np.log1p(np.reshape(counts, (-1, COUNTS)).clip(0))
    return Clicks(np.array(labels), dense, np.reshape(rows, (-1, CATEGORIES)))


class DLRM(M.Module):
    """The counts become one more vector beside the categories', and all pairs of vectors meet."""

    def __init__(self, table_rows, width):
        super().__init__()
        self.width = width
        self.tables = TableBatchedEmbedding(
            [(table_rows, width)] * CATEGORIES, optimizer="rowwise_adagrad", lr=0.05
        )
        self.bottom = M.Sequential(M.Linear(COUNTS, 64), M.ReLU(), M.Linear(64, width), M.ReLU())
        self.pairs = mge.tensor(np.flatnonzero(np.tri(CATEGORIES + 1, k=-1)))
        self.top = M.Sequential(M.Linear(width + self.pairs.size, 64), M.ReLU(), M.Linear(64, 1))

    def forward(self, counts, indices, offsets):
        summary = self.bottom(counts)
        vectors = F.concat([summary, self.tables(indices, offsets)], 1).reshape(
            -1, CATEGORIES + 1, self.width
        )
        products = F.flatten(F.matmul(vectors, vectors, transpose_b=True), 1)
        return self.top(F.concat([summary, products[:, self.pairs]], 1)).reshape(-1)


def evaluate(model, clicks, batch):
    starts = range(0, len(clicks.labels), batch)
    scores = [model(*clicks.take(slice(start, start + batch)).inputs()).numpy() for start in starts]
    return batch_auc(np.concatenate(scores), clicks.labels).item()


def train(model, clicks, held_out, args, rng):
    # The tables are among the parameters: backward steps their rows, and Adam steps the rest.
    manager, optimizer = GradManager().attach(model.parameters()), Adam(model.parameters(), 3e-3)
    for epoch in range(1, args.epochs + 1):
        order, losses = rng.permutation(len(clicks.labels)), []
        for start in range(0, len(order), args.batch_size):
            batch = clicks.take(order[start : start + args.batch_size])
            with manager:
                loss = F.nn.binary_cross_entropy(model(*batch.inputs()), mge.tensor(batch.labels))
                manager.backward(loss)
            optimizer.step().clear_grad()
            losses.append(loss.item())
        auc = evaluate(model, held_out, args.batch_size)
        print(f"Epoch {epoch}: loss {np.mean(losses):.4f}, held-out AUC {auc:.4f}")


def serve(model, held_out, batch):
    before = model.tables.storage.size
    model.tables = QuantizedTableBatchedEmbedding.from_trained(model.tables, "int4")
    model.eval()
    auc, start = evaluate(model, held_out, batch), time.perf_counter()
    evaluate(model, held_out, batch)
    rate = len(held_out.labels) / (time.perf_counter() - start)
    sizes = f"{model.tables.storage.size / 1e6:.1f} MB instead of {before / 1e6:.1f} MB"
    print(f"4-bit tables: held-out AUC {auc:.4f}, {sizes}, {rate:,.0f} predictions a second")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="click logs, of which the last tenth is held out")
    parser.add_argument("--lines", type=positive, help="how many to read (all) or to generate (40,000)")
    parser.add_argument("--rows", type=positive, default=20_000, help="of each table; categories are hashed")
    parser.add_argument("--width", type=int, choices=(8, 16, 32, 64, 128), default=16)
    parser.add_argument("--epochs", type=positive, default=2)
    parser.add_argument("--batch-size", type=positive, default=256)
    args, rng = parser.parse_args(argv), np.random.default_rng(0)
    mge.random.seed(0)
    if args.data is None:
        args.data = Path("runs/dlrm/generated.tsv")
        args.data.parent.mkdir(parents=True, exist_ok=True)
        generate(args.data, args.lines or 40_000, np.random.default_rng(1))
    try:
        clicks = read(args.data, args.rows, args.lines)
    except OSError as error:
        sys.exit(f"{args.data}: {error.strerror}")
    except UnicodeError:
        sys.exit(f"{args.data} is not UTF-8 text; unpack it, or save it as UTF-8")
    cut = len(clicks.labels) - int(len(clicks.labels) * HELD_OUT)
    print(f"{args.data}: {len(clicks.labels):,} samples, {clicks.labels.mean():.1%} of them clicks")
    model, held_out = DLRM(args.rows, args.width), clicks.take(slice(cut, None))
    train(model, clicks.take(slice(cut)), held_out, args, rng)
    serve(model, held_out, args.batch_size)


if __name__ == "__main__":
    main()

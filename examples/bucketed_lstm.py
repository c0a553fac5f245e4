"""Train a language model on sentences of many lengths, with a graph for each bucket of lengths.

    python examples/bucketed_lstm.py [--text FILE]

The file has a sentence on each line. Without one, the model learns from made-up sentences.
"""

import argparse
import logging
import random
from pathlib import Path

import numpy as np

import mxnet as mx

PADDING = 0


def made_up_sentences(count):
    """A verb agrees with a subject several words before it, so the model has something to remember."""
    for _ in range(count):
        subject, verb = random.choice(
            [("cat", "sleeps"), ("cats", "sleep"), ("dog", "barks"), ("dogs", "bark")]
        )
        yield [
            "the",
            subject,
            *random.choice([[], ["next", "door"], ["in", "the", "old", "barn"]]),
            verb,
            ".",
        ]


def network_maker(words, hidden, layers):
    cell = mx.rnn.FusedRNNCell(hidden, layers, mode="lstm")

    def make(length):
        vectors = mx.sym.Embedding(mx.sym.var("data"), input_dim=words, output_dim=hidden, name="embed")
        outputs, _ = cell.unroll(length, vectors, merge_outputs=True)
        scores = mx.sym.FullyConnected(outputs.reshape((-1, hidden)), num_hidden=words, name="next")
        labels = mx.sym.var("softmax_label").reshape((-1,))
        loss = mx.sym.SoftmaxOutput(scores, labels, use_ignore=True, ignore_label=PADDING, name="softmax")
        return loss, ["data"], ["softmax_label"]

    return cell, make


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path)
    parser.add_argument("--buckets", type=int, nargs="+", default=[5, 10, 20, 40])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--prefix", default="lstm", help="the start of the checkpoints' names")
    options = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for generator in (random, np.random, mx.random):
        generator.seed(0)

    if options.text:
        sentences = [
            line.split() for line in options.text.read_text("utf-8-sig").splitlines() if line.strip()
        ]
    else:
        sentences = list(made_up_sentences(600))
    encoded, vocabulary = mx.rnn.encode_sentences(sentences, invalid_label=PADDING)
    random.shuffle(encoded)
    cut = len(encoded) // 5
    held_out, training = (
        mx.rnn.BucketSentenceIter(part, options.batch_size, options.buckets, PADDING)
        for part in (encoded[:cut], encoded[cut:])
    )
    if not (held_out.idx and training.idx):
        parser.error("no bucket fills a batch; give more text, or a smaller --batch-size")

    cell, make = network_maker(len(vocabulary), options.hidden, options.layers)
    model = mx.mod.BucketingModule(make, training.default_bucket_key)
    model.fit(
        training,
        held_out,
        eval_metric=mx.metric.Perplexity(PADDING),
        optimizer="adam",
        optimizer_params={"learning_rate": options.lr},
        initializer=mx.init.Xavier(),
        num_epoch=options.epochs,
        epoch_end_callback=mx.rnn.do_rnn_checkpoint(cell, options.prefix, options.epochs),
    )
    ((_, perplexity),) = model.score(held_out, mx.metric.Perplexity(PADDING))
    print(f"held-out perplexity {perplexity:.2f}, with {len(vocabulary)} words")
    return perplexity


if __name__ == "__main__":
    main()

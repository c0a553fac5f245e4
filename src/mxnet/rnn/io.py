"""Sentences as numbers, in batches of like length."""

import bisect
import random
import warnings
from collections import Counter
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError

from .. import ndarray as nd
from ..io import DataBatch, DataDesc, DataIter

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Any,
    vocab: Any = None,
    invalid_label: int = -1,
    invalid_key: str = "\n",
    start_label: int = 0,
    unknown_token: str | None = None,
) -> tuple[list[list[int]], dict[str, int]]:
    """Lists of words as lists of numbers, and the vocabulary, which is built unless it is given."""
    building, vocab = vocab is None, {invalid_key: invalid_label} if vocab is None else vocab
    taken = set(vocab.values())

    def number(word: str) -> int:
        nonlocal start_label
        if word not in vocab and not building and (word := unknown_token or word) != unknown_token:
            raise ArgumentError(f"Unknown token {word}")
        if word not in vocab:
            while start_label in taken:
                start_label += 1
            taken.add(vocab.setdefault(word, start_label))
        return int(vocab[word])

    return [[number(word) for word in sentence] for sentence in sentences], vocab


class BucketSentenceIter(DataIter):
    """Shuffled batches of sentences, each padded to its bucket's length. A word's label is the next word."""

    def __init__(
        self,
        sentences: Any,
        batch_size: int,
        buckets: Any = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout not in ("NT", "TN"):
            raise ArgumentError(f"layout must be 'NT' or 'TN', not {layout!r}")
        lengths = sorted(
            buckets or (n for n, count in Counter(map(len, sentences)).items() if n and count >= batch_size)
        )
        rows: dict[int, list[Any]] = {length: [] for length in lengths}
        for sentence in sentences:
            if (at := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
                rows[lengths[at]].append([*sentence, *[invalid_label] * (lengths[at] - len(sentence))])
        self.buckets = [length for length, kept in rows.items() if kept]
        if not self.buckets:
            raise ArgumentError("no sentence fits a bucket; give buckets, or a smaller batch_size")
        self.data = [np.array(rows[length], dtype) for length in self.buckets]
        if dropped := len(sentences) - sum(map(len, self.data)):
            warnings.warn(f"discarded {dropped} sentences longer than the largest bucket", stacklevel=2)
        self.data_name, self.label_name, self.dtype, self.layout = data_name, label_name, dtype, layout
        self.invalid_label, self.default_bucket_key = invalid_label, max(self.buckets)
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.idx = [
            (at, row)
            for at, x in enumerate(self.data)
            for row in range(0, len(x) - batch_size + 1, batch_size)
        ]
        self.reset()

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        (bucket, row), self.curr_idx = self.idx[self.curr_idx], self.curr_idx + 1
        words = self.data[bucket][row : row + self.batch_size]
        following = np.pad(words[:, 1:], [(0, 0), (0, 1)], constant_values=self.invalid_label)
        data, label = (
            [nd.array(x if self.layout == "NT" else x.T, dtype=self.dtype)] for x in (words, following)
        )
        return DataBatch(data, label, 0, None, words.shape[1], *self._described(words.shape[1]))

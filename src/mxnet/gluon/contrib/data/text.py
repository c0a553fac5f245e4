"""The WikiText corpora of Merity and others, as runs of words and the words that follow those."""

import os
import zipfile
from collections import Counter
from typing import Any

import numpy as np

from tensorkiln.formats.atomic import atomic_write
from tensorkiln.formats.locations import text_lines

from ...._host_arrays import from_host
from ....base import data_dir
from ....contrib.text.vocab import Vocabulary
from ...data import Dataset
from ...utils import _get_repo_file_url, download

_SEGMENTS = {"train": "train", "validation": "valid", "val": "valid", "test": "test"}
_SMALL, _LARGE = (os.path.join(data_dir(), "datasets", f"wikitext-{size}") for size in (2, 103))


class WikiText2(Dataset):
    """Each line ends in `<eos>`. Without `vocab`, one is built from this segment."""

    _name = "wikitext-2"

    def __init__(
        self, root: Any = _SMALL, segment: str = "train", vocab: Any = None, seq_len: int = 35
    ) -> None:
        root, name = os.path.expanduser(root), f"wiki.{_SEGMENTS[segment]}.tokens"
        if not os.path.exists(path := os.path.join(root, name)):
            packed = f"{self._name}-v1.zip"
            packed = download(
                _get_repo_file_url(f"gluon/dataset/{self._name}", packed), os.path.join(root, packed)
            )
            with zipfile.ZipFile(packed) as archive, atomic_write(path) as file:
                file.writelines(archive.open(f"{self._name}/{name}"))
        self.frequencies = Counter(word for _, line in text_lines(path) for word in line.split())
        self.vocabulary = vocab or Vocabulary(self.frequencies, reserved_tokens=["<eos>"])
        lines = (self.vocabulary.to_indices([*line.split(), "<eos>"]) for _, line in text_lines(path))
        words = np.fromiter((index for line in lines for index in line), np.int32)
        count = (len(words) - 1) // seq_len * seq_len
        self._data, self._label = (from_host(words[at : at + count].reshape(-1, seq_len)) for at in (0, 1))

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx], self._label[idx]

    def __len__(self) -> int:
        return len(self._label)


class WikiText103(WikiText2):
    _name = "wikitext-103"

    def __init__(
        self, root: Any = _LARGE, segment: str = "train", vocab: Any = None, seq_len: int = 35
    ) -> None:
        super().__init__(root, segment, vocab, seq_len)

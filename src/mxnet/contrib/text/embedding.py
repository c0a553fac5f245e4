"""Vocabularies with a vector for each token."""

import json
import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.data import archives
from tensorkiln.formats.mxnet.tables import read_vectors

from ... import ndarray as nd
from ... import registry
from ..._host_arrays import as_list, from_host, to_host
from ...base import data_dir
from ...gluon.utils import _get_repo_file_url, download
from .vocab import Vocabulary

# The names and SHA-1 digests of the published files.
_PUBLISHED = json.loads(Path(__file__).with_name("pretrained.json").read_bytes())
_ROOT = os.path.join(data_dir(), "embeddings")


class _TokenEmbedding(Vocabulary):
    pretrained_archive_name_sha1: ClassVar[dict[str, str]] = {}
    pretrained_file_name_sha1: ClassVar[dict[str, str]] = {}
    _idx_to_vec: Any

    def _load(self, path: Any, separator: str, encoding: str, make_unknown: Any, vocabulary: Any) -> None:
        vectors = read_vectors(os.path.expanduser(path), separator, encoding)
        width = len(next(iter(vectors.values())))
        vectors.setdefault(self.unknown_token, to_host(make_unknown(shape=width)))
        self._index(list(dict.fromkeys([*self.idx_to_token, *vectors])))
        self._idx_to_vec = from_host(
            [vectors.get(token, np.zeros(width)) for token in self.idx_to_token], np.float32
        )
        if vocabulary is not None:
            self._follow(vocabulary, [self])

    def _follow(self, vocabulary: Vocabulary, embeddings: list["_TokenEmbedding"]) -> None:
        """Take the vocabulary's tokens, each with its vectors from all the embeddings joined."""
        table = np.hstack([x.get_vecs_by_tokens(vocabulary.idx_to_token).asnumpy() for x in embeddings])
        table[0] = np.hstack([x.idx_to_vec[0].asnumpy() for x in embeddings])
        self._idx_to_vec = from_host(table)
        self._index(list(vocabulary.idx_to_token))
        self._unknown_token, self._reserved_tokens = vocabulary.unknown_token, vocabulary.reserved_tokens

    def _published(self, name: str, root: Any) -> str:
        kind = type(self).__name__.lower()
        if name not in self.pretrained_file_name_sha1:
            raise KeyError(f"{kind} has no file {name!r}; see get_pretrained_file_names({kind!r})")
        folder = os.path.join(os.path.expanduser(root), kind)
        if not os.path.exists(path := os.path.join(folder, name)):
            archive = max(
                (x for x in self.pretrained_archive_name_sha1 if name.startswith(x.removesuffix("zip"))),
                key=len,
            )
            url = _get_repo_file_url(f"gluon/embeddings/{kind}", archive)
            archives.extract(
                download(
                    url, os.path.join(folder, archive), sha1_hash=self.pretrained_archive_name_sha1[archive]
                ),
                folder,
            )
        return path

    @property
    def vec_len(self) -> int:
        return int(self._idx_to_vec.shape[1])

    @property
    def idx_to_vec(self) -> Any:
        return self._idx_to_vec

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> Any:
        """A token's vector, or a row for each of a list."""
        known = [
            x.lower() if lower_case_backup and x not in self.token_to_idx else x for x in as_list(tokens)
        ]
        rows = self._idx_to_vec._record()[self.to_indices(known)]
        return from_host(rows if isinstance(tokens, list) else rows[0])

    def update_token_vectors(self, tokens: Any, new_vectors: Any) -> None:
        tokens, rows = as_list(tokens), np.atleast_2d(to_host(new_vectors))
        if rows.shape != (len(tokens), self.vec_len):
            raise ShapeError(
                f"{len(tokens)} tokens need vectors of length {self.vec_len}, not shape {rows.shape}"
            )
        if unknown := [token for token in tokens if token not in self.token_to_idx]:
            raise ArgumentError(
                f"Token {unknown[0]} is unknown; to set that vector, name {self.unknown_token}"
            )
        for token, row in zip(tokens, rows, strict=True):
            self._idx_to_vec[self.token_to_idx[token]] = row


def register(embedding_cls: Any) -> Any:
    return registry.get_register_func(_TokenEmbedding, "token embedding")(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> Any:
    return registry.get_create_func(_TokenEmbedding, "token embedding")(embedding_name, **kwargs)


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """The files of one kind of embedding, or a dict of them by kind."""
    kinds: dict[str, Any] = registry.get_registry(_TokenEmbedding)
    names = {name: list(kind.pretrained_file_name_sha1) for name, kind in kinds.items()}
    return names if embedding_name is None else names[embedding_name.lower()]


@register
class GloVe(_TokenEmbedding):
    """The vectors of Pennington, Socher and Manning, downloaded unless they are under `embedding_root`."""

    pretrained_archive_name_sha1, pretrained_file_name_sha1 = _PUBLISHED["glove"].values()

    def __init__(
        self,
        pretrained_file_name: str = "glove.840B.300d.txt",
        embedding_root: Any = _ROOT,
        init_unknown_vec: Any = nd.zeros,
        vocabulary: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load(
            self._published(pretrained_file_name, embedding_root), " ", "utf8", init_unknown_vec, vocabulary
        )


@register
class FastText(_TokenEmbedding):
    """The vectors of Bojanowski and others, downloaded unless they are under `embedding_root`."""

    pretrained_archive_name_sha1, pretrained_file_name_sha1 = _PUBLISHED["fasttext"].values()

    def __init__(
        self,
        pretrained_file_name: str = "wiki.simple.vec",
        embedding_root: Any = _ROOT,
        init_unknown_vec: Any = nd.zeros,
        vocabulary: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load(
            self._published(pretrained_file_name, embedding_root), " ", "utf8", init_unknown_vec, vocabulary
        )


class CustomEmbedding(_TokenEmbedding):
    """Vectors from a text file with a token and its numbers on each line."""

    def __init__(
        self,
        pretrained_file_path: Any,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Any = nd.zeros,
        vocabulary: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load(pretrained_file_path, elem_delim, encoding, init_unknown_vec, vocabulary)


class CompositeEmbedding(_TokenEmbedding):
    """A vocabulary's tokens, with their vectors from several embeddings joined."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        self._follow(vocabulary, as_list(token_embeddings))

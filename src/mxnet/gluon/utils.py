"""Splitting batches, clipping gradients and fetching files."""

from __future__ import annotations

import math
import os
import urllib.parse
import warnings
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError

from .. import ndarray as nd
from ..context import Context
from ..ndarray import NDArray
from ..util import is_np_array, is_np_shape

__all__ = ["check_sha1", "clip_global_norm", "download", "replace_file", "split_and_load", "split_data"]

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Any]:
    """`data` in `num_slice` pieces along `batch_axis`; the first are longer if it does not divide evenly."""
    length, extra = divmod(data.shape[batch_axis], num_slice)
    if extra and even_split:
        raise ValueError(
            f"data with shape {data.shape} cannot be evenly split into {num_slice} slices along axis "
            f"{batch_axis}; use a batch size that is a multiple of {num_slice}, or even_split=False"
        )
    edges = [i * length + min(i, extra) for i in range(num_slice + 1)]
    pieces = [
        nd.slice_axis(data.as_nd_ndarray(), batch_axis, edges[i], edges[i + 1]) for i in range(num_slice)
    ]
    return [piece.as_np_ndarray() for piece in pieces] if is_np_array() else pieces


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    """One piece of `data` on each context."""
    if not isinstance(data, NDArray):
        data = nd.array(data, ctx_list[0], getattr(data, "dtype", None) if is_np_array() else None)
        data = data.as_np_ndarray() if is_np_array() else data
    pieces = [data] if len(ctx_list) == 1 else split_data(data, len(ctx_list), batch_axis, even_split)
    return [piece.as_in_context(ctx) for piece, ctx in zip(pieces, ctx_list, strict=True)]


def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale `arrays` in place so that their joint norm is at most `max_norm`, and return the norm before.

    It is a float if `check_isfinite` is set, and otherwise an array.
    """
    if not arrays:
        raise ArgumentError("clip_global_norm needs at least one array")
    home = arrays[0].context
    stored = [array.as_nd_ndarray() if array.stype == "default" else array.data for array in arrays]
    norms = [part.astype("float32", copy=False).norm().as_in_context(home) for part in stored if part.size]
    total = nd.concat(*norms, dim=0).norm() if norms else nd.zeros((1,), home)
    size = float(total.asscalar())
    if check_isfinite and not math.isfinite(size):
        warnings.warn("nan or inf is among the arrays, so the clipped values are undefined", stacklevel=2)
    if (scale := max_norm / (size + 1e-8)) < 1:
        for array in arrays:
            array *= scale
    return size if check_isfinite else total


def check_sha1(filename: Any, sha1_hash: str) -> bool:
    """Whether the file's SHA-1 digest begins with `sha1_hash`."""
    from tensorkiln.data.download import file_digest

    return file_digest(filename, "sha1").startswith(sha1_hash.lower())


def replace_file(src: Any, dst: Any) -> None:
    """Rename `src` to `dst` in one step."""
    os.replace(src, dst)


def download(
    url: str, path: Any = None, overwrite: bool = False, sha1_hash: str | None = None, retries: int = 5,
    verify_ssl: bool = True,
) -> str:  # fmt: skip
    """Fetch `url` to the file or folder `path`, unless a sound copy is there, and return the file's path."""
    from tensorkiln.data import download as fetching

    if retries < 0:
        raise ArgumentError(f"retries must not be negative, but is {retries}")
    target = os.path.expanduser("" if path is None else os.fspath(path))
    if not target or os.path.isdir(target):
        name = urllib.parse.urlsplit(url).path.rpartition("/")[2]
        if not name:
            raise ArgumentError(f"{url} does not end in a file name; give one in `path`")
        target = os.path.join(target, name)
    if not overwrite and os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target
    if not verify_ssl:
        raise ArgumentError("certificates are always verified; name your own authority in SSL_CERT_FILE")
    for attempts_left in range(retries, -1, -1):
        try:
            fetching.download(url, target, checksum=("sha1", sha1_hash) if sha1_hash else None)
            break
        except fetching.DownloadError:
            if not attempts_left:
                raise
    return target


def _get_repo_url() -> str:
    return os.environ.get("MXNET_GLUON_REPO", _REPOSITORY).removesuffix("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether no part of `shape` is left to be inferred."""
    if shape is None:
        return False
    return -1 not in shape if is_np_shape() else len(shape) > 0 and 0 not in shape


def _indent(text: str, width: int) -> str:
    return text.replace("\n", "\n" + " " * width)


def _brief_print_list(lst: Iterable[Any], limit: int = 7) -> str:
    items = [f"'{item}'" for item in lst]
    return ", ".join(items if len(items) <= limit else [*items[: limit // 2], "...", *items[-limit // 2 :]])


class HookHandle:
    """Removes a hook from its block, by `detach` or at the end of a `with` block."""

    def __init__(self) -> None:
        self._hooks: MutableMapping[Any, Callable[..., Any]] | None = None

    def attach(self, hooks_dict: MutableMapping[Any, Callable[..., Any]], hook: Callable[..., Any]) -> None:
        if self._hooks is not None:
            raise ArgumentError("a handle can be attached only once")
        self._hooks = hooks_dict
        hooks_dict[self] = hook

    def detach(self) -> None:
        if self._hooks is not None:
            self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, ptype: object, value: object, trace: object) -> None:
        self.detach()

"""Fetching, checking and unpacking the files of datasets.

The modules that do the work are imported late, because they are slow to load.
"""

import os

from tensorkiln.formats.atomic import StrPath

IMG_EXT = (".jpg", ".png", ".jpeg", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def is_img(filename: StrPath) -> bool:
    """Say whether a file's name ends like an image's, in any letter case."""
    return os.fspath(filename).lower().endswith(IMG_EXT)


def calculate_md5(filename: StrPath) -> str:
    """Return the MD5 digest of a file."""
    from tensorkiln.data.download import file_digest

    return file_digest(filename, "md5")


def load_raw_data_from_url(url: str, filename: str, target_md5: str, raw_data_dir: StrPath) -> None:
    """Download `url` to `filename` in `raw_data_dir` unless it is there already, and check its digest."""
    _fetch_checked(url, os.path.join(raw_data_dir, filename), target_md5)


def untar(path: StrPath, to: StrPath | None = None, remove: bool = False) -> None:
    """Unpack a tar file into `to` (by default, beside it), and then delete it if `remove`."""
    from tensorkiln.data.archives import extract

    extract(path, os.path.dirname(os.path.abspath(path)) if to is None else to)
    if remove:
        os.remove(path)


def untargz(path: StrPath, to: StrPath | None = None, remove: bool = False) -> None:
    """Like `untar`, for a name that ends in .tar.gz."""
    if not os.fspath(path).endswith(".tar.gz"):
        raise ValueError(f"untargz: {os.fspath(path)} does not end in .tar.gz")
    untar(path, to, remove)


def _fetch_checked(url: str, path: str, md5: str, timeout: float = 120) -> None:
    from tensorkiln.data.download import download

    if os.path.exists(path):
        _check_md5(path, md5)
    else:
        download(url, path, checksum=("md5", md5), timeout=timeout)


def _check_md5(path: str, md5: str) -> None:
    from tensorkiln.data.download import ChecksumError

    if (found := calculate_md5(path)) != md5:
        raise ChecksumError(f"{path} has md5 {found}, not {md5}; delete it and fetch it again")

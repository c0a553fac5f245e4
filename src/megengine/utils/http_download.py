"""Downloading a file."""

from tensorkiln.data.download import DownloadError, download
from tensorkiln.formats.atomic import StrPath

HTTPDownloadError = DownloadError


def download_from_url(url: str, dst: StrPath) -> None:
    """Fetch `url` to `dst` with a progress bar, carrying on from an interrupted attempt."""
    download(url, dst)

import os
from concurrent.futures import ThreadPoolExecutor

import file_server
import pytest

from tensorkiln.data.download import ChecksumError, DownloadError, download

server = file_server.server
BODY = bytes(range(250)) * 4


@pytest.fixture
def url(server):
    server.files["/a%20b"] = BODY
    return server.url + "/a b"


def interrupt(server, url, path):
    server.limits = [300, 0, 0, 0]
    with pytest.raises(DownloadError, match="300 of 1000"):
        download(url, path)


def test_dropped_connections_are_resumed_with_a_progress_bar(server, url, tmp_path, capsys):
    server.limits = [100] * 4
    download(url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == BODY
    assert server.ranges == [None, *(f"bytes={n}00-" for n in range(1, 5))]
    assert os.listdir(tmp_path) == ["file"]
    assert "100%" in capsys.readouterr().err


def test_a_failed_download_keeps_the_old_file_and_resumes_later(server, url, tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    interrupt(server, url, path)
    assert path.read_bytes() == b"old"
    download(url, path)
    assert (path.read_bytes(), server.ranges[-1]) == (BODY, "bytes=300-")


@pytest.mark.parametrize("change", ["contents", "no ranges", "overlong part"])
def test_a_download_starts_again_when_it_cannot_resume(server, url, tmp_path, change):
    interrupt(server, url, tmp_path / "file")
    if change == "contents":
        server.files["/a%20b"] = BODY[::-1]
    elif change == "no ranges":
        server.honours_ranges = False
    else:
        (tmp_path / "file.part").write_bytes(bytes(2000))
    download(url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == server.files["/a%20b"]


def test_failures_leave_no_file(server, url, tmp_path):
    with pytest.raises(DownloadError, match="404"):
        download(server.url + "/absent", tmp_path / "file")
    assert len(server.ranges) == 1
    with pytest.raises(ChecksumError, match="md5"):
        download(url, tmp_path / "file", checksum=("md5", "0" * 32))
    with pytest.raises(DownloadError, match="neither"):
        download(str(tmp_path / "absent"), tmp_path / "file")
    assert os.listdir(tmp_path) == []


def test_simultaneous_downloads_do_not_mix(server, url, tmp_path):
    server.limits = [50] * 10
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download, [url] * 4, [tmp_path / "file"] * 4))
    assert (tmp_path / "file").read_bytes() == BODY
    assert os.listdir(tmp_path) == ["file"]

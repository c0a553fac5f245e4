import os
import stat

import pytest

from tensorkiln.formats.atomic import atomic_write


def save(path, contents=b"new"):
    with atomic_write(path) as file:
        file.write(contents)


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_whole(tmp_path, error):
    save(tmp_path / "file", b"old")
    with pytest.raises(error), atomic_write(tmp_path / "file") as file:
        file.write(b"half")
        raise error
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("file", b"old")]


def test_links_are_followed_and_permissions_kept(tmp_path):
    real, link = tmp_path / ("long" * 63), tmp_path / "link"
    link.symlink_to(real.name)
    save(link, b"old")
    (tmp_path / "ordinary").touch()
    assert real.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    real.chmod(0o640)
    save(link)
    assert (link.is_symlink(), real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (True, b"new", 0o640)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(tmp_path / "pipe")
        assert reader.read() == b"new"


def test_errors_name_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/file'$"):
        save(tmp_path / "absent/file")
    with pytest.raises(IsADirectoryError):
        save(tmp_path)

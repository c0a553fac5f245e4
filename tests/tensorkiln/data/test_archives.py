import os
import tarfile
import zipfile

import pytest
from data_parity.files import pixels, tar, write

from tensorkiln.data.archives import ArchiveError, extract


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in members.items():
                archive.writestr(name, contents)
    else:
        write(path, tar(members, "w:gz" if path.suffix == ".tgz" else "w"))
    return path


@pytest.fixture(params=["a.zip", "a.tar", "a.tgz"])
def archive(request, tmp_path):
    return tmp_path / request.param


def test_members_are_merged_into_the_folder(archive, tmp_path):
    write(tmp_path / "out/d/kept", "0")
    write(tmp_path / "out/d/a", "old")
    extract(pack(archive, {"./d/a": b"1", "e/f/b": b"2"}), tmp_path / "out")
    found = {p.name: p.read_text() for p in (tmp_path / "out").rglob("*") if p.is_file()}
    assert found == {"kept": "0", "a": "1", "b": "2"}
    assert sorted(os.listdir(tmp_path / "out")) == ["d", "e"]


@pytest.mark.parametrize("name", ["../../../escaped", "d/../../x", "..\\x", "{tmp}/escaped"])
def test_members_outside_the_folder_are_refused(archive, tmp_path, name):
    with pytest.raises(ArchiveError, match="outside"):
        extract(pack(archive, {"fine": b"1", name.format(tmp=tmp_path): b"2"}), tmp_path / "out")
    assert sorted(p.name for p in tmp_path.rglob("*")) == [archive.name, "out"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_links_and_devices_are_refused(tmp_path, kind):
    member = tarfile.TarInfo("link")
    member.type, member.linkname = kind, ".."
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(member)
    with pytest.raises(ArchiveError, match="neither a file"):
        extract(tmp_path / "a.tar", tmp_path / "out")


def test_a_truncated_archive_unpacks_nothing(archive, tmp_path):
    pack(archive, {"a": b"1", "b": pixels(0, 50_000).tobytes()})
    os.truncate(archive, 30_000)
    with pytest.raises(ArchiveError, match=archive.name):
        extract(archive, tmp_path / "out")
    assert os.listdir(tmp_path / "out") == []

"""The doctor, in a folder of made-up distributions that stands first on the path."""

import importlib.metadata
import importlib.util
import subprocess
import sys

import pytest

from tensorkiln.cli import main
from tensorkiln.cli.stand_ins import record_hash
from tensorkiln.runtime import clashes


def distribute(site, name, version, files=(), requires=()):
    folder = site / f"{name}-{version}.dist-info"
    folder.mkdir()
    lines = [f"Name: {name}", f"Version: {version}", *[f"Requires-Dist: {line}" for line in requires]]
    (folder / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines]))
    (folder / "RECORD").write_text("".join(f"{path},sha256={record_hash(b'')},0\n" for path in files))


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    distribute(tmp_path, "tensorkiln", "0.1.0", ["ours.py"])
    (tmp_path / "ours.py").touch()
    return tmp_path


def test_a_healthy_installation(site, capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert all(word in report for word in ("CPU target:", "Threads:", "Cache:", "No problems"))


@pytest.mark.parametrize("name", ["MegEngine", "basecls"])
def test_another_owner_of_our_files(site, capsys, name):
    distribute(site, name, "1.2", ["megengine/__init__.py"])
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert f"{name} 1.2 has files in megengine" in report
    assert report.index(f"uninstall -y {name}") < report.index("--force-reinstall")


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("theirs")])
def test_files_that_an_uninstaller_took_or_changed(site, capsys, damage):
    damage(site / "ours.py")
    assert main(["doctor"]) == 1
    assert "such as ours.py" in capsys.readouterr().out


def test_a_package_that_hides_ours(site, capsys, monkeypatch):
    (site / "megenginelite").mkdir()
    (site / "megenginelite" / "__init__.py").touch()
    monkeypatch.delitem(sys.modules, "megenginelite", raising=False)
    assert main(["doctor"]) == 1
    assert f"finds {site}" in capsys.readouterr().out


def test_stand_ins_meet_a_requirement(site, capsys):
    distribute(
        site, "zoo", "1", requires=["mxnet-cu112 (==1.8.0)", "mxnet-model-server", "mxnet; extra == 'x'"]
    )
    assert main(["doctor"]) == 0
    assert capsys.readouterr().out.count("--stand-ins") == 1
    assert main(["doctor", "--stand-ins", "mxnet-cu112"]) == 0
    assert main(["doctor", "--stand-ins", "mxnet-cu112==1.8.0"]) == 0
    assert [folder.name for folder in site.glob("mxnet*")] == ["mxnet_cu112-1.8.0+tensorkiln.dist-info"]
    assert main(["doctor"]) == 0
    assert "--stand-ins" not in capsys.readouterr().out
    assert clashes.originals_in(site) == []


def test_stand_ins_are_only_for_absent_originals(site, capsys):
    distribute(site, "mxnet", "1.9.1", ["mxnet/__init__.py"])
    for name, cause in ("mxnet", "itself is installed"), ("numpy", "not a build"):
        assert main(["doctor", "--stand-ins", name]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.skipif(importlib.util.find_spec("pip") is None, reason="needs pip")
def test_pip_takes_the_wheels_for_the_originals(tmp_path):
    assert main(["doctor", "--wheels", str(tmp_path)]) == 0
    options = ["--no-index", "--find-links", tmp_path, "--target", tmp_path / "site"]
    wanted = ["MegEngine>=1.9", "mxnet==1.9.1"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *wanted], check=True, timeout=120)
    found = importlib.metadata.distributions(path=[str(tmp_path / "site")])
    assert sorted(distribution.name for distribution in found) == ["megengine", "mxnet"]


def test_the_check_at_import_names_only_originals(tmp_path):
    for name in "MegEngine", "mxnet_cu112", "mxnet_model_server":
        distribute(tmp_path, name, "1.0")
    with pytest.warns(RuntimeWarning, match=r"^MegEngine 1\.0 and mxnet_cu112 1\.0 and Tensorkiln"):
        clashes.warn_of_originals(str(tmp_path))

import hashlib
import io
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import file_server
import pytest

from megengine import hub
from megengine.hub import exceptions
from megengine.hub.fetcher import GitHTTPSFetcher
from megengine.utils.http_download import HTTPDownloadError

server = file_server.server
HOST = "127.0.0.1"
HUBCONF = '''
from hub_test_sibling import WIDTH
dependencies = ["numpy"]
def net(*args, **kwargs):
    """A network."""
    return WIDTH, args, kwargs
'''


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, server):
    monkeypatch.setenv("MGE_HOME", str(tmp_path / "home"))
    link = GitHTTPSFetcher._git_archive_link
    monkeypatch.setattr(
        GitHTTPSFetcher,
        "_git_archive_link",
        lambda *parts: link(*parts).replace(f"https://{HOST}", server.url),
    )
    yield tmp_path / "home"
    sys.modules.pop("hub_test_sibling", None)


def publish(server, revision, hubconf=HUBCONF):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("models-x/hubconf.py", hubconf)
        archive.writestr("models-x/hub_test_sibling.py", "WIDTH = 7")
    server.files[f"/me/models/archive/{revision}.zip"] = buffer.getvalue()


def test_entry_points_come_from_one_download(server):
    publish(server, "master")
    path = list(sys.path)
    assert hub.list("me/models", HOST) == ["net"]
    assert hub.help("me/models", "net", HOST) == "A network."
    assert hub.load("me/models", "net", 1, git_host=HOST, depth=2) == (7, (1,), {"depth": 2})
    with pytest.raises(RuntimeError, match="WIDTH"):
        hub.load("me/models", "WIDTH", git_host=HOST)
    assert (len(server.ranges), sys.path) == (1, path)


def test_branches_commits_and_refreshing(server):
    publish(server, "dev/x", "a = 1")
    publish(server, "abc", "a = 2")
    assert [hub.import_module("me/models:dev/x", HOST, commit=commit).a for commit in (None, "abc")] == [1, 2]
    server.files.clear()
    with pytest.raises(HTTPDownloadError, match="404"):
        hub.list("me/models:dev/x", HOST, use_cache=False)
    publish(server, "dev/x", "a = 3")
    assert [hub.import_module("me/models:dev/x", HOST, cached).a for cached in (True, False)] == [1, 3]


def test_missing_dependencies_are_named(server):
    publish(server, "master", HUBCONF.replace('"numpy"', '"numpy", "not_there.inner"'))
    with pytest.raises(RuntimeError, match=r"dependencies: not_there\.inner"):
        hub.load("me/models", "net", git_host=HOST)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        *[({"repo_info": r}, exceptions.InvalidRepo) for r in ("me", "a/b/c", "a/b:c:d", "../b", "a/b:-x")],
        ({"git_host": "a b"}, exceptions.InvalidGitHost),
        ({"protocol": "FTP"}, exceptions.InvalidProtocol),
        ({"commit": "--force"}, exceptions.GitCheckoutError),
    ],
)
def test_malformed_arguments(arguments, error):
    with pytest.raises(error):
        hub.list(**{"repo_info": "me/models", "git_host": HOST, **arguments})


@pytest.mark.skipif(not shutil.which("git"), reason="needs Git")
def test_cloning(tmp_path, monkeypatch):
    # Git is told to find the host's repositories in a local folder, and may use nothing else.
    config = (
        f'[url "{tmp_path.as_uri()}/"]\ninsteadOf = git@{HOST}:me/\n[user]\nname = t\nemail = t@example.com\n'
    )
    (tmp_path / "config").write_text(config)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    (repo := tmp_path / "models.git").mkdir()

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repo, text=True).strip()

    def version(name="me/models", **options):
        return hub.import_module(name, HOST, protocol="SSH", **options).a

    git("init", "-b", "master")
    for number in (1, 2):
        (repo / "hubconf.py").write_text(f"a = {number}")
        git("add", "hubconf.py")
        git("commit", "-m", "change")
    assert (version(), version(commit=git("rev-parse", "HEAD~"))) == (2, 1)
    with pytest.raises(exceptions.GitCheckoutError):
        version(commit="absent")
    with pytest.raises(exceptions.GitPullError):
        version("me/absent")


def test_pretrained_weights_are_fetched_once_and_only_on_request(server, home):
    url = server.url + "/w.pkl?v=1"
    server.files["/w.pkl?v=1"] = pickle.dumps({"weight": 3})

    class Model(dict):
        load_state_dict = dict.update

    build = hub.pretrained(url)(lambda depth=1: Model(depth=depth))
    assert (build(), server.ranges) == ({"depth": 1}, [])
    assert build(True, depth=2) == build(pretrained=True, depth=2) == {"depth": 2, "weight": 3}
    assert len(server.ranges) == 1
    assert os.listdir(home / "serialized") == [hashlib.sha256(url.encode()).hexdigest()[:6] + "_w.pkl"]

"""Getting a copy of a repository, over HTTPS or SSH."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

from megengine.hub.const import DEFAULT_BRANCH_NAME, HTTP_READ_TIMEOUT
from megengine.hub.exceptions import GitCheckoutError, GitPullError, InvalidGitHost, InvalidRepo

# These reach URLs and Git's command line, so none may start with a dash or climb with "..".
_NAME = r"(?!\.+(?:/|:|$))[\w.][\w.-]*"
_REVISION = r"(?!.*\.\.)\w[\w./+@-]*"
_HOST = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?"


class _Source(NamedTuple):
    host: str
    owner: str
    name: str
    branch: str
    commit: str | None

    @classmethod
    def parse(cls, git_host: str, repo_info: str, commit: str | None) -> "_Source":
        if not re.fullmatch(_HOST, git_host):
            raise InvalidGitHost(f"git_host must be a domain name or an IPv4 address, but got {git_host!r}")
        parts = re.fullmatch(f"({_NAME})/({_NAME})(?::({_REVISION}))?", repo_info)
        if parts is None:
            raise InvalidRepo(f"repo_info must be 'owner/name' or 'owner/name:branch', but got {repo_info!r}")
        if commit and not re.fullmatch(_REVISION, commit):
            raise GitCheckoutError(f"{commit!r} is not the name of a commit")
        return cls(git_host, parts[1], parts[2], parts[3] or DEFAULT_BRANCH_NAME, commit or None)

    @property
    def folder_name(self) -> str:
        # The host counts too: the same name elsewhere is somebody else's code.
        return f"{self.name}_{hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:16]}"


class RepoFetcherBase(ABC):
    """Keeps copies of repositories. A subclass says how to get one."""

    @classmethod
    def fetch(
        cls,
        git_host: str,
        repo_info: str,
        use_cache: bool = False,
        commit: str | None = None,
        *,
        cache_dir: str = os.curdir,
    ) -> str:
        """Return the folder of a copy in `cache_dir`. An older copy stays until the new one is whole."""
        from tensorkiln.data.archives import staging_folder

        source = _Source.parse(git_host, repo_info, commit)
        target = Path(cache_dir, source.folder_name)
        if not (use_cache and target.is_dir()):
            with staging_folder(cache_dir) as staging:
                fresh = cls._copy(source, staging, target)
                # Several processes may have fetched at once, and any one's copy will do.
                try:
                    if not use_cache and target.exists():
                        target.rename(staging.with_name("outdated"))
                    fresh.rename(target)
                except OSError:
                    if not target.is_dir():
                        raise
        return os.fspath(target)

    @classmethod
    @abstractmethod
    def _copy(cls, source: _Source, staging: Path, target: Path) -> Path:
        """Put the files that are meant for `target` somewhere in `staging`, and return where."""


class GitHTTPSFetcher(RepoFetcherBase):
    """Downloads the zip file that GitHub and similar hosts offer for each revision."""

    @classmethod
    def _copy(cls, source: _Source, staging: Path, target: Path) -> Path:
        from tensorkiln.data.archives import extract
        from tensorkiln.data.download import download

        # Outside the staging folder and under a lasting name, so that another run can resume it.
        archive = target.with_name(target.name + ".zip")
        download(cls._git_archive_link(*source), archive, timeout=HTTP_READ_TIMEOUT)
        extract(archive, staging)
        entries = list(staging.iterdir())
        return entries[0] if len(entries) == 1 and entries[0].is_dir() else staging

    @classmethod
    def _git_archive_link(cls, git_host: str, owner: str, name: str, branch: str, commit: str | None) -> str:
        return f"https://{git_host}/{owner}/{name}/archive/{commit or branch}.zip"


class GitSSHFetcher(RepoFetcherBase):
    """Clones with Git, which reaches private repositories through the user's SSH keys."""

    @classmethod
    def _copy(cls, source: _Source, staging: Path, target: Path) -> Path:
        url = f"git@{source.host}:{source.owner}/{source.name}.git"
        shallow = [] if source.commit else ["--branch", source.branch, "--depth=1"]
        _git(["clone", *shallow, "--", url, "."], staging, GitPullError)
        if source.commit:
            _git(["checkout", source.commit, "--"], staging, GitCheckoutError)
        return staging


def _git(arguments: list[str], folder: Path, failure: type[Exception]) -> None:
    import subprocess

    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except FileNotFoundError:
        raise failure("the SSH protocol needs Git, which is not installed") from None
    if done.returncode:
        raise failure(f"git {' '.join(arguments)} failed: {done.stderr.strip()}")

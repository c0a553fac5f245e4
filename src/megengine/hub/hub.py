"""Running a repository's hubconf.py, and loading weights from a URL."""

import builtins
import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from megengine.hub.const import (
    DEFAULT_CACHE_DIR,
    DEFAULT_GIT_HOST,
    DEFAULT_PROTOCOL,
    ENV_MGE_HOME,
    ENV_XDG_CACHE_HOME,
    HTTP_READ_TIMEOUT,
    HUBCONF,
    HUBDEPENDENCY,
)
from megengine.hub.exceptions import InvalidProtocol
from megengine.hub.fetcher import GitHTTPSFetcher, GitSSHFetcher, RepoFetcherBase
from tensorkiln.formats.atomic import StrPath

PROTOCOLS: dict[str, type[RepoFetcherBase]] = {"HTTPS": GitHTTPSFetcher, "SSH": GitSSHFetcher}


def import_module(
    repo_info: str,
    git_host: str = DEFAULT_GIT_HOST,
    use_cache: bool = True,
    commit: str | None = None,
    protocol: str = DEFAULT_PROTOCOL,
) -> ModuleType:
    """Fetch the repository "owner/name[:branch]", then run its hubconf.py and return that module.

    This runs the repository's code, as do `list`, `help` and `load`.
    """
    if protocol not in PROTOCOLS:
        raise InvalidProtocol(f"protocol must be one of {', '.join(PROTOCOLS)}, but got {protocol!r}")
    cache_dir = os.path.abspath(os.path.join(_get_megengine_home(), "hub"))
    folder = PROTOCOLS[protocol].fetch(git_host, repo_info, use_cache, commit, cache_dir=cache_dir)
    path = os.path.join(folder, HUBCONF)
    spec = importlib.util.spec_from_file_location("hubconf", path)
    if spec is None or spec.loader is None or not os.path.isfile(path):
        raise FileNotFoundError(f"the repository {repo_info} has no {HUBCONF}")
    module = importlib.util.module_from_spec(spec)
    importlib.invalidate_caches()
    sys.path.insert(0, folder)
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(folder)
    return module


def list(
    repo_info: str,
    git_host: str = DEFAULT_GIT_HOST,
    use_cache: bool = True,
    commit: str | None = None,
    protocol: str = DEFAULT_PROTOCOL,
) -> builtins.list[str]:
    """Return the names of a repository's entry points: the callables in its hubconf.py."""
    module = import_module(repo_info, git_host, use_cache, commit, protocol)
    return [name for name in dir(module) if not name.startswith("__") and callable(getattr(module, name))]


def help(
    repo_info: str,
    entry: str,
    git_host: str = DEFAULT_GIT_HOST,
    use_cache: bool = True,
    commit: str | None = None,
    protocol: str = DEFAULT_PROTOCOL,
) -> str | None:
    """Return the docstring of a repository's entry point."""
    return _entry_point(import_module(repo_info, git_host, use_cache, commit, protocol), entry).__doc__


def load(
    repo_info: str,
    entry: str,
    *args: Any,
    git_host: str = DEFAULT_GIT_HOST,
    use_cache: bool = True,
    commit: str | None = None,
    protocol: str = DEFAULT_PROTOCOL,
    **kwargs: Any,
) -> Any:
    """Call a repository's entry point with `args` and `kwargs`, and return the model that it builds."""
    module = import_module(repo_info, git_host, use_cache, commit, protocol)
    build = _entry_point(module, entry)
    if missing := [name for name in getattr(module, HUBDEPENDENCY, None) or () if not _is_installed(name)]:
        raise RuntimeError(f"{repo_info} has missing dependencies: {', '.join(missing)}")
    return build(*args, **kwargs)


def load_serialized_obj_from_url(url: str, model_dir: StrPath | None = None) -> Any:
    """Download a checkpoint into `model_dir` unless it is there, and open it with `megengine.load`."""
    from megengine import serialization
    from tensorkiln.data.download import download

    if model_dir is None:
        model_dir = os.path.join(_get_megengine_home(), "serialized")
    # The original names its files in the same way, so weights that it cached are found.
    name = f"{hashlib.sha256(url.encode()).hexdigest()[:6]}_{os.path.basename(urlsplit(url).path)}"
    path = os.path.join(os.path.expanduser(model_dir), name)
    if not os.path.exists(path):
        download(url, path, timeout=HTTP_READ_TIMEOUT)
    return serialization.load(path)


class pretrained:  # noqa: N801
    """Decorates a function that builds a model, so that `pretrained=True` loads the weights at `url`."""

    def __init__(self, url: str) -> None:
        self.url = url

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def build(pretrained: bool = False, **kwargs: Any) -> Any:
            model = func(**kwargs)
            if pretrained:
                model.load_state_dict(load_serialized_obj_from_url(self.url))
            return model

        return build


def _get_megengine_home() -> str:
    caches = os.environ.get(ENV_XDG_CACHE_HOME) or DEFAULT_CACHE_DIR
    return os.path.expanduser(os.environ.get(ENV_MGE_HOME) or os.path.join(caches, "megengine"))


def _entry_point(module: ModuleType, entry: str) -> Callable[..., Any]:
    found: Callable[..., Any] | None = getattr(module, entry, None)
    if not callable(found):
        raise RuntimeError(f"the repository's {HUBCONF} has no callable named {entry!r}")
    return found


def _is_installed(name: str) -> bool:
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # Its parent package is missing.
        return False

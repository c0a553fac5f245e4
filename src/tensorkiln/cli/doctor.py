"""`tensorkiln doctor`: what runs here, and whether other packages have damaged or hidden ours."""

import argparse
import csv
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shlex
import sys
import sysconfig
import urllib.parse
import urllib.request
from collections.abc import Iterator
from importlib.metadata import Distribution
from pathlib import Path

import numpy as np

from .. import __version__
from ..runtime.clashes import ORIGINAL_NAME, STAND_IN_MARK
from ..runtime.selection import describe
from ..runtime.threads import get_num_threads, usable_cpus
from .stand_ins import DEFAULT_NAMES, StandIn, record_hash

PACKAGES = ("megengine", "megenginelite", "mxnet")
_HOME = Path(__file__).parents[2]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if something needs repair."
    parser.add_argument(
        "--stand-ins",
        nargs="*",
        metavar="NAME[==VERSION]",
        help="install empty distributions that satisfy requirements on the originals "
        f"(default: {' and '.join(DEFAULT_NAMES)})",
    )
    parser.add_argument("--wheels", type=Path, metavar="FOLDER", help="write them there as wheels instead")


def run(arguments: argparse.Namespace) -> int:
    if arguments.stand_ins is not None or arguments.wheels:
        for stand_in in [StandIn.parse(name) for name in arguments.stand_ins or DEFAULT_NAMES]:
            if arguments.wheels:
                print(f"wrote {stand_in.write_wheel(arguments.wheels)}")
            else:
                stand_in.install(site := _site())
                print(f"installed {stand_in.name} {stand_in.version} in {site}")
        return 0
    # Broken metadata of an unrelated package has no name.
    installed = [found for found in importlib.metadata.distributions() if "Name" in found.metadata]
    for label, fact in _facts(installed).items():
        print(f"{label + ':':12}{fact}")
    problems = list(_problems(installed))
    for problem, *commands in problems:
        print(f"\nProblem: {problem}", *[f"    {command}" for command in commands], sep="\n")
    for advice in _advice(installed):
        print(f"\nNote: {advice}")
    if not problems:
        print("\nNo problems found.")
    return int(bool(problems))


def _ours() -> Distribution | None:
    return next(iter(importlib.metadata.distributions(name="tensorkiln")), None)


def _site() -> Path:
    ours = _ours()
    return Path(sysconfig.get_path("purelib") if ours is None else str(ours.locate_file("")))


def _facts(installed: list[Distribution]) -> dict[str, str]:
    engine = describe()
    stand_ins = [f"{found.name} {found.version}" for found in installed if STAND_IN_MARK in found.version]
    return {
        "Tensorkiln": f"{__version__} in {_HOME}",
        "Python": f"{platform.python_version()} with NumPy {np.__version__}",
        "Back end": f"{engine['backend']}",
        "CPU target": f"{engine['target']}",
        "Threads": f"{get_num_threads()} of {usable_cpus()} usable CPUs",
        "Cache": f"{_cache_state(engine['cache'])}",
        "Stand-ins": f"{', '.join(stand_ins) or 'none'}",
    }


def _cache_state(location: str) -> str:
    if location == "none":
        return location
    folder, size = Path(location).absolute(), 0
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return f"{folder} (not writable, so every run compiles anew; set TENSORKILN_CACHE)"
    for path in folder.glob("kernels-*/*"):
        try:
            size += path.stat().st_size
        except OSError:  # Another process is writing or pruning.
            continue
    return f"{folder} ({size / 1e6:.1f} MB)"


def _record(distribution: Distribution) -> list[list[str]]:
    """(path, hash, size) of its files. `Distribution.files` would leave out the missing ones."""
    return [row for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if len(row) == 3]


def _overlap(distribution: Distribution) -> list[str]:
    """Those of our packages that another distribution has files in."""
    if distribution.name.lower() == "tensorkiln":
        return []
    tops = {row[0].partition("/")[0] for row in _record(distribution)}
    return sorted(
        (tops or set((distribution.read_text("top_level.txt") or "").split())).intersection(PACKAGES)
    )


def _damaged(ours: Distribution) -> list[str]:
    def differs(path: str, digest: str) -> bool:
        try:
            return digest != f"sha256={record_hash(Path(str(ours.locate_file(path))).read_bytes())}"
        except OSError:
            return True

    rows = [row for row in _record(ours) if row[0].endswith(".py") and row[1].startswith("sha256=")]
    return [path for path, digest, _ in rows if differs(path, digest)]


def _pip(*words: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", *words])


def _reinstall(ours: Distribution | None) -> str:
    """The command that installs Tensorkiln again from where it came."""
    origin = json.loads((ours and ours.read_text("direct_url.json")) or "{}")
    url = urllib.parse.urlsplit(origin.get("url", ""))
    source = urllib.request.url2pathname(url.path) if url.scheme == "file" else "PATH_OF_TENSORKILN"
    editable = ["-e"] * bool(origin.get("dir_info", {}).get("editable"))
    return _pip("install", "--force-reinstall", "--no-deps", *editable, source)


def _problems(installed: list[Distribution]) -> Iterator[tuple[str, ...]]:
    """Each is a sentence, followed by the commands that repair it."""
    ours = _ours()
    if rivals := [(found, packages) for found in installed if (packages := _overlap(found))]:
        claims = [f"{found.name} {found.version} has files in {', '.join(names)}" for found, names in rivals]
        removal = _pip("uninstall", "-y", *[found.name for found, _ in rivals])
        repair = removal, _reinstall(ours), "tensorkiln doctor --stand-ins"
        yield f"{'; '.join(claims)}. Tensorkiln provides the same. To repair:", *repair
        return
    if ours is not None and (damaged := _damaged(ours)):
        fault = f"{len(damaged)} of Tensorkiln's files are changed or missing, such as {damaged[0]}"
        yield f"{fault}. To repair:", _reinstall(ours)
    for package in PACKAGES:
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and Path(spec.origin).resolve().parents[1] != _HOME.resolve():
            yield (f"`import {package}` finds {spec.origin}. Move that away, or take it off PYTHONPATH.",)


def _advice(installed: list[Distribution]) -> Iterator[str]:
    present = {found.name.lower().replace("_", "-") for found in installed}
    for found in installed:
        for requirement in found.requires or ():
            match = re.match(rf"({ORIGINAL_NAME})(?![\w.-])[ (]*(==[\d.]*\d(?![\d.]))?", requirement.lower())
            if match and "extra" not in requirement and match[1].replace("_", "-") not in present:
                yield (
                    f"{found.name} requires {requirement}, which pip would install over Tensorkiln. "
                    f"To prevent that:\n    tensorkiln doctor --stand-ins {match[1]}{match[2] or ''}"
                )

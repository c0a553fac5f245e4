"""`tensorkiln bench`: run, list, compare and report benchmarks."""

import argparse
import fnmatch
import os
import re
import sys
from collections.abc import Callable

from ..bench import comparison, registry, report
from ..bench.contestants import CONTESTANTS
from ..bench.machine import describe_machine
from ..bench.processes import installed
from ..bench.race import Plan, Settings, race
from ..bench.results import Results, load_results
from ..runtime import threads

_DEFAULT = [name for name in CONTESTANTS if name != "gluon"]


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="name the workloads")
    running = actions.add_parser("run", help="time workloads beside the peers that are installed")
    for each in listing, running:
        each.add_argument("names", nargs="*", help="workloads or groups, with * as a wildcard (default: all)")
        each.add_argument("--file", action="append", default=[], help="a Python file that adds workloads")
    add = running.add_argument
    add("--job", choices=["eval", "train"])
    add("--batch", type=_positive(int), action="append", help="instead of each workload's own sizes")
    add("--threads", type=_positive(int))
    add("--device", default="cpu", help="cpu, or a GPU such as gpu0")
    add("--contestants", help=f"separated by commas, of {', '.join(CONTESTANTS)}")
    add("--peers", metavar="PYTHON", default=sys.executable, help="has torch, onnxruntime or openvino")
    add("--megengine", metavar="PYTHON", help="has the original MegEngine")
    add("--mxnet", metavar="PYTHON", help="has the original MXNet")
    add("--rounds", type=_positive(int), default=5, help="turns for each contestant (default: 5)")
    add("--turn", type=_positive(float), default=0.4, metavar="SECONDS", help="the length of a turn")
    add("--time-limit", type=_positive(float), default=300, metavar="SECONDS", help="to start, or for a turn")
    add("--output", "-o", help="a JSON file, which is saved after each row")
    comparing = actions.add_parser("compare", help="exit with 1 if the newer run is significantly slower")
    comparing.add_argument("old")
    comparing.add_argument("new")
    comparing.add_argument("--alpha", type=_positive(float), default=0.05, help="the level of significance")
    comparing.add_argument("--threshold", type=float, default=0.05, help="the least change that counts")
    reporting = actions.add_parser("report", help="print a Markdown table, and draw a chart")
    reporting.add_argument("results")
    reporting.add_argument("--chart", help="a .png, .svg or .pdf file")
    reporting.add_argument("--group", action="append", default=[], help="draw only the rows of this group")
    ours = [name for name, each in CONTESTANTS.items() if each.is_ours]
    reporting.add_argument("--contestant", default=ours[0], choices=ours)


def run(arguments: argparse.Namespace) -> int:
    return {"list": _list, "run": _run, "compare": _compare, "report": _report}[arguments.action](arguments)


def _chosen(arguments: argparse.Namespace) -> list[registry.Workload]:
    known = registry.load(arguments.file)
    found: dict[str, registry.Workload] = {}
    for pattern in arguments.names or ["*"]:
        matches = {n: w for n, w in known.items() if n == pattern or fnmatch.filter([n, w.group], pattern)}
        if not matches:
            raise ValueError(f"there is no workload or group {pattern!r}; there are {', '.join(known)}")
        found |= matches
    return list(found.values())


def _list(arguments: argparse.Namespace) -> int:
    for each in _chosen(arguments):
        jobs = "; ".join(f"{job} {', '.join(map(str, sizes))}" for job, sizes in each.batches.items())
        print(f"{each.name:22}{each.group:16}{jobs}")
    return 0


def _interpreters(arguments: argparse.Namespace) -> tuple[dict[str, str], dict[str, str]]:
    """By contestant, and the versions of the peers' packages."""
    named = [name.strip() for name in arguments.contestants.split(",")] if arguments.contestants else []
    if unknown := [name for name in named if name not in CONTESTANTS]:
        raise ValueError(f"there is no contestant {unknown[0]!r}; there are {', '.join(CONTESTANTS)}")
    versions = installed(arguments.peers, ["torch", "onnx", "onnxruntime", "openvino"])
    for original in "megengine", "mxnet":
        if python := getattr(arguments, original):
            found = installed(python, [original, "tensorkiln"])
            if list(found) != [original]:
                raise ValueError(f"{python} must have the original {original}, and not Tensorkiln")
            versions |= found
    pythons = {}
    for name in named or _DEFAULT:
        each = CONTESTANTS[name]
        if each.is_ours or each.package in versions:
            pythons[name] = sys.executable if each.is_ours else getattr(arguments, each.interpreter)
        elif named:
            raise ValueError(f"{name} needs {each.package}; name its interpreter with --{each.interpreter}")
    return pythons, versions


def _run(arguments: argparse.Namespace) -> int:
    if not re.fullmatch(r"cpu|gpu\d+", arguments.device):
        raise ValueError(f"the device must be cpu or like gpu0, not {arguments.device!r}")
    plans = [
        Plan(each, job, batch)
        for each in _chosen(arguments)
        for job, sizes in each.batches.items()
        for batch in arguments.batch or sizes
        if arguments.job in (None, job)
    ]
    if not plans:
        raise ValueError(f"none of these workloads has the job {arguments.job}")
    pythons, versions = _interpreters(arguments)
    threads.set_num_threads(arguments.threads or threads.get_num_threads())
    settings = Settings(
        pythons,
        [os.path.abspath(file) for file in arguments.file],
        threads.get_num_threads(),
        arguments.device,
        arguments.rounds,
        arguments.turn,
        arguments.time_limit,
        arguments.peers if {"torch", "onnx"} <= versions.keys() else None,
    )
    results = Results(describe_machine(arguments.device))
    results.machine["versions"] |= versions
    for plan in plans:
        results.add(row := race(plan, settings))
        print(report.describe(row), flush=True)
        if arguments.output:
            results.save(arguments.output)
    for line in report.summary(results, next(iter(pythons))):
        print(line)
    entries = [entry for row in results.rows for entry in row.entries.values()]
    return int(any(entry.ours and entry.status not in ("ok", "unavailable") for entry in entries))


def _compare(arguments: argparse.Namespace) -> int:
    old, new = load_results(arguments.old), load_results(arguments.new)
    for fact in "processor", "threads", "device":
        if old.machine.get(fact) != new.machine.get(fact):
            print(f"The runs differ in {fact}: {old.machine.get(fact)} and {new.machine.get(fact)}.")
    changes = list(comparison.compare(old, new, arguments.alpha, arguments.threshold))
    for title, verdict, ratio, p_value in changes:
        print(f"{title:50}{verdict:13}" + (f"{ratio:.2f}x the time, p = {p_value:.3f}" if ratio > 0 else ""))
    return int(any(change.is_bad for change in changes))


def _report(arguments: argparse.Namespace) -> int:
    results = load_results(arguments.results)
    print(report.table(results, arguments.contestant))
    if arguments.chart:
        report.draw(results, arguments.contestant, arguments.chart, arguments.group)
    return 0

"""`tensorkiln bench`: run, list, compare and report benchmarks."""

import argparse
import fnmatch
import os
import re
import sys
from collections.abc import Callable

from ..bench import comparison, registry, report
from ..bench.contestants import CONTESTANTS
from ..bench.lab import measure
from ..bench.machine import describe_machine
from ..bench.processes import Settings, installed
from ..bench.race import Plan, race
from ..bench.registry import Measurement, Workload
from ..bench.results import Results, load_results
from ..runtime import threads


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    listing = actions.add_parser(
        "list", help="name the workloads and measurements; a * marks those that run by default"
    )
    running = actions.add_parser("run", help="time workloads beside the peers that are installed")
    for each in listing, running:
        each.add_argument("names", nargs="*", help="workloads, measurements or groups, with * as a wildcard")
        each.add_argument("--file", action="append", default=[], help="a Python file that adds workloads")
    add = running.add_argument
    add("--job", choices=["eval", "train"])
    add("--batch", type=_positive(int), action="append", help="instead of each workload's own sizes")
    add("--threads", type=_positive(int))
    add("--device", default="cpu", help="cpu, or a GPU such as gpu0")
    add("--contestants", help=f"separated by commas, of {', '.join(CONTESTANTS)}")
    add("--peers", metavar="PYTHON", default=sys.executable, help="has the peers, such as torch")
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
    reporting.add_argument("results", nargs="+")
    reporting.add_argument("--chart", help="a .png, .svg or .pdf file")
    reporting.add_argument("--group", action="append", default=[], help="draw only the rows of this group")
    ours = [name for name, each in CONTESTANTS.items() if each.is_ours]
    reporting.add_argument("--contestant", choices=ours, help="default: the first of ours in each row")
    peers = [name for name in CONTESTANTS if name not in ours]
    reporting.add_argument("--peer", action="append", choices=peers, help="leave the other peers out")


def run(arguments: argparse.Namespace) -> int:
    return {"list": _list, "run": _run, "compare": _compare, "report": _report}[arguments.action](arguments)


def _chosen(arguments: argparse.Namespace) -> list[Workload | Measurement]:
    known = registry.load(arguments.file)
    if not arguments.names:
        return [each for each in known.values() if each.default or arguments.action == "list"]
    found: dict[str, Workload | Measurement] = {}
    for pattern in arguments.names:
        matches = {n: w for n, w in known.items() if n == pattern or fnmatch.filter([n, w.group], pattern)}
        if not matches:
            groups = ", ".join(dict.fromkeys(each.group for each in known.values()))
            raise ValueError(f"there is no workload or group {pattern!r}; the groups are {groups}")
        found |= matches
    return list(found.values())


def _list(arguments: argparse.Namespace) -> int:
    for each in _chosen(arguments):
        batches = each.batches if isinstance(each, Workload) else {}
        jobs = "; ".join(f"{job} {', '.join(map(str, sizes))}" for job, sizes in batches.items())
        print(f"{each.name:31} {each.group:15} {'*' if each.default else ' '} {jobs or 'figures'}")
    return 0


def _interpreters(arguments: argparse.Namespace) -> tuple[dict[str, str], dict[str, str]]:
    """By contestant, and the versions of the peers' packages."""
    named = [name.strip() for name in arguments.contestants.split(",")] if arguments.contestants else []
    if unknown := [name for name in named if name not in CONTESTANTS]:
        raise ValueError(f"there is no contestant {unknown[0]!r}; there are {', '.join(CONTESTANTS)}")
    packages = {each.package: None for each in CONTESTANTS.values() if each.interpreter == "peers"}
    versions = installed(arguments.peers, [*packages, "onnx"])
    for original in "megengine", "mxnet":
        if python := getattr(arguments, original):
            found = installed(python, [original, "tensorkiln"])
            if list(found) != [original]:
                raise ValueError(f"{python} must have the original {original}, and not Tensorkiln")
            versions |= found
    pythons = {}
    for name in named or CONTESTANTS:
        each = CONTESTANTS[name]
        if each.is_ours or each.package in versions:
            pythons[name] = sys.executable if each.is_ours else getattr(arguments, each.interpreter)
        elif named:
            raise ValueError(f"{name} needs {each.package}; name its interpreter with --{each.interpreter}")
    return pythons, versions


def _run(arguments: argparse.Namespace) -> int:
    if not re.fullmatch(r"cpu|gpu\d+", arguments.device):
        raise ValueError(f"the device must be cpu or like gpu0, not {arguments.device!r}")
    pythons, versions = _interpreters(arguments)
    threads.set_num_threads(arguments.threads or threads.get_num_threads())
    settings = Settings(
        pythons,
        bool(arguments.contestants),
        [os.path.abspath(file) for file in arguments.file],
        threads.get_num_threads(),
        arguments.device,
        arguments.rounds,
        arguments.turn,
        arguments.time_limit,
        arguments.peers if {"torch", "onnx"} <= versions.keys() else None,
    )
    chosen = _chosen(arguments)
    plans = [
        Plan(each, job, batch)
        for each in chosen
        if isinstance(each, Workload)
        for job, sizes in each.batches.items()
        for batch in arguments.batch or sizes
        if arguments.job in (None, job)
    ]
    steps: list[Plan | Measurement] = [plan for plan in plans if plan.entrants(settings)]
    steps += [each for each in chosen if isinstance(each, Measurement)]
    if not steps:
        lack = "is run by these contestants" if plans else f"has the job {arguments.job}"
        raise ValueError(f"none of these workloads {lack}")
    results = Results(describe_machine(arguments.device))
    results.machine["versions"] = versions | results.machine["versions"]
    for step in steps:
        if isinstance(step, Plan):
            results.add(row := race(step, settings))
            print(report.describe(row), flush=True)
        else:
            for batch in arguments.batch or [None]:
                results.measurements.append(measured := measure(step, settings, batch))
                print(report.describe_measured(measured), flush=True)
        if arguments.output:
            results.save(arguments.output)
    for line in report.summary(results, None):
        print(line)
    statuses = {entry.status for row in results.rows for entry in row.entries.values() if entry.ours}
    return int(bool((statuses | {each.status for each in results.measurements}) - {"ok", "unavailable"}))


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
    results, *others = map(load_results, arguments.results)
    for other in others:
        results.rows += other.rows
        results.measurements += other.measurements
    for row in results.rows if arguments.peer else ():
        row.entries = {name: e for name, e in row.entries.items() if e.ours or name in arguments.peer}
    print(report.table(results, arguments.contestant))
    if arguments.chart:
        report.draw(results, arguments.contestant, arguments.chart, arguments.group)
    return 0

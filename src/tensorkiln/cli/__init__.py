"""The `tensorkiln` command.

Each subcommand is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`.
Only the one that was asked for is imported.
"""

import argparse
import importlib
import os
import select
import sys
from collections.abc import Sequence

from .. import __version__

COMMANDS: dict[str, str] = {
    # Name of the command and its module: the line that `--help` shows.
    "bench": "time models and kernels beside other frameworks, and compare runs",
    "convert": "write a model as a .mge, ONNX or MXNet file",
    "inspect": "list or draw a model's operations, with their work and memory",
    "run": "run a model on arrays from files",
    "quantize": "make a trained model int8, and report its size, speed and errors",
    "im2rec": "list a folder of images, or pack them into RecordIO files",
    "doctor": "report the CPU target, threads and cache, and clashes with other packages",
    "launch": "start a training script as several ranks",
    "compile": "turn a model into an object file, a C header and a weights file",
}


def _has_lost_its_reader() -> bool:
    """Whether the output goes to a pipe whose other end is closed, as `head` leaves it."""
    if not hasattr(select, "poll"):
        return False
    watcher = select.poll()
    watcher.register(1, 0)
    return bool(watcher.poll(0))


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="tensorkiln", description="Run, convert and measure models.")
    parser.add_argument("--version", action="version", version=f"tensorkiln {__version__}")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    subparsers = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    chosen = next((word for word in words if not word.startswith("-")), None)
    for name, summary in sorted(COMMANDS.items()):
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen:
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    arguments = parser.parse_args(words)
    try:
        status = int(command.run(arguments))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _has_lost_its_reader():
            # Python flushes once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 141
        if arguments.traceback:
            raise
        print(f"tensorkiln {chosen}: {error or type(error).__name__}", file=sys.stderr)
        return 1

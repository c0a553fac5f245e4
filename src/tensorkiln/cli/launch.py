"""`tensorkiln launch`: a script as the ranks of one job."""

import argparse
import shutil
import sys
from pathlib import Path

from ..core.errors import ArgumentError
from ..distributed.launching import Placement, launch_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--ranks", type=int, required=True, help="how many ranks to start on this host")
    parser.add_argument("--world-size", type=int, help="the ranks of all hosts together (default: as -n)")
    parser.add_argument("--rank-start", type=int, default=0, help="the first rank on this host (default: 0)")
    parser.add_argument("--master", metavar="HOST:PORT", help="where several hosts meet: the host of rank 0")
    parser.add_argument("script", help="a Python file, or any other program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to it")


def run(arguments: argparse.Namespace) -> int:
    address = "localhost", 0
    if arguments.master is not None:
        host, _, port = arguments.master.rpartition(":")
        if not host or not port.isdecimal():
            raise ArgumentError(f"--master must be HOST:PORT, not {arguments.master!r}")
        address = host.strip("[]"), int(port)
    command = [arguments.script, *arguments.arguments]
    if arguments.script.endswith(".py") or not shutil.which(arguments.script):
        if not Path(arguments.script).exists():
            raise ArgumentError(f"there is no script or program {arguments.script!r}")
        command.insert(0, sys.executable)
    size = arguments.ranks if arguments.world_size is None else arguments.world_size
    launch_command(command, Placement(arguments.ranks, size, arguments.rank_start, address))
    return 0

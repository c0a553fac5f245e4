"""`tensorkiln compile`: a model as an object file, a C header and a weights file."""

import argparse
import re
from pathlib import Path

from ..formats.model import load_model
from ..runtime.bundle import target_names, write_bundle


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, lengths = text.rpartition("=")
    if not name or not re.fullmatch(r"(\d+([,x]\d+)*)?", lengths):
        raise argparse.ArgumentTypeError(f"expected something like data=1,3,224,224, not {text!r}")
    return name, tuple(map(int, re.findall(r"\d+", lengths)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a .mge or ONNX file")
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="the folder for the three files")
    parser.add_argument("--name", help="of the files and the C functions (default: the model file's)")
    parser.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="INPUT=N,N,...",
        help="the shape of an input (default: the file's, with 1 for open lengths)",
    )
    parser.add_argument("--target", choices=target_names(), default="host", help="the processors to run on")
    parser.add_argument("--threads", type=int, help="how many the bundle uses (default: as many as here)")


def run(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if name is None:
        name = re.sub(r"[^A-Za-z0-9]+", "_", arguments.model.stem)
        name = name if name[:1].isalpha() else f"model_{name}"
    bundle = write_bundle(
        load_model(arguments.model),
        arguments.output,
        name,
        shapes=dict(arguments.shape),
        target=arguments.target,
        threads=arguments.threads,
    )
    print(*bundle, sep="\n")
    return 0

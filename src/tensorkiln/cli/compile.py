"""`tensorkiln compile`: a model as an object file, a C header and a weights file."""

import argparse
import re
from pathlib import Path

from ..runtime.bundle import target_names, write_bundle
from .models import add_model_arguments, given_shapes, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, default=Path(), help="the folder for the three files")
    parser.add_argument("--name", help="of the files and the C functions (default: the model file's)")
    parser.add_argument("--target", choices=target_names(), default="host", help="the processors to run on")
    parser.add_argument("--threads", type=int, help="how many the bundle uses (default: as many as here)")


def run(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if name is None:
        name = re.sub(r"[^A-Za-z0-9]+", "_", arguments.model.stem)
        name = name if name[:1].isalpha() else f"model_{name}"
    model = open_model(arguments)
    bundle = write_bundle(
        model,
        arguments.output,
        name,
        shapes=given_shapes(model, arguments),
        target=arguments.target,
        threads=arguments.threads,
    )
    print(*bundle, sep="\n")
    return 0

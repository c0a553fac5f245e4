"""Writing a traced function as a `.mge` model."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.values import Value, concrete
from tensorkiln.formats.mge.export.resizing import export_function

from ..core.tensor.dumping import CompGraphDumpResult, DumpOptions

_TEST_CASE_DEFAULTS = {
    "input_data": None,
    "repeat": 1,
    "silent": False,
    "no_assert": False,
    "maxerr": 1e-4,
    "resize_input": False,
    "input_transform": None,
}


def dump_traced(
    function: Callable[..., Sequence[Value]],
    example_inputs: Sequence[Value],
    file: Any,
    *,
    arg_names: str | Sequence[str] | None = None,
    output_names: str | Sequence[str] | None = None,
    **options: Any,
) -> CompGraphDumpResult:
    """Write a pure function of engine values to a path or an open file.

    The function is run on stand-ins of several sizes, to find out which other sizes the model can take.
    Inputs are named `arg_0`, `arg_1`... and outputs `output_0`... by default. See `DumpOptions` for the rest.
    """
    if {name: options.pop(name, default) for name, default in _TEST_CASE_DEFAULTS.items()}["input_data"]:
        raise ArgumentError("dump: input_data, which adds test cases for load_and_run, is not supported")
    settings = DumpOptions.of("dump", **options)
    inputs = _names(arg_names) or [f"arg_{index}" for index in range(len(example_inputs))]
    if len(inputs) != len(example_inputs):
        raise ArgumentError(f"dump: the function has {len(example_inputs)} inputs, but arg_names is {inputs}")
    program = export_function(function, list(map(concrete, example_inputs)), inputs)
    return settings.write(program, file, _names(output_names) or program.output_names)


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())

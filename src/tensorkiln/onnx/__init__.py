"""Running ONNX models, and making them of MegEngine modules and functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..core.errors import ArgumentError
from ..core.values import spec_of
from ..formats.atomic import StrPath
from ..formats.model import Model, ModelInput, with_dynamic_axes
from ..formats.onnx import DEFAULT_OPSET, load_model, save_model
from ..formats.whole_calls import trace_for_export
from ..runtime.session import Session

__all__ = ["export", "load"]


def load(path: StrPath) -> Session:
    """Open an ONNX file. The session's `run` takes arrays, by name or in order, and returns a list."""
    return Session(load_model(path))


def export(
    function: Callable[..., Any],
    inputs: Any,
    path: StrPath,
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Sequence[int] | Mapping[int, str]] | None = None,
    opset: int = DEFAULT_OPSET,
) -> None:
    """Write a MegEngine module, function or `jit.trace` as an ONNX file, with its weights as they are now.

    `inputs` is an example: a tensor or array, or a tuple of arguments, in which lists and dicts may hold
    more of them. Other arguments are fixed. A module is exported in eval mode. `dynamic_axes` gives, by
    the name of an input, the axes that may have any length, as `[0]` or as `{0: "batch"}`.
    """
    from .modules import evaluating, on_values

    with evaluating(function):
        pure, examples = on_values(function, inputs if isinstance(inputs, tuple) else (inputs,))
        names = _names("input", input_names, len(examples))
        entries = tuple(ModelInput(name, x.dtype, x.shape) for name, x in zip(names, examples, strict=True))
        count = len(
            trace_for_export(
                Model(entries, (), pure), [spec_of(x) for x in examples], lambda *_: True
            ).outputs
        )
        model = with_dynamic_axes(
            Model(entries, _names("output", output_names, count), pure), dynamic_axes or {}
        )
        save_model(
            model, path, {entry.name: x.shape for entry, x in zip(entries, examples, strict=True)}, opset
        )


def _names(role: str, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if not count:
        raise ArgumentError(f"export: the function has no tensor as an {role}")
    if given is None:
        return (role,) if count == 1 else tuple(f"{role}_{index}" for index in range(count))
    names = (given,) if isinstance(given, str) else tuple(given)
    if len(names) != count:
        raise ArgumentError(f"export: there are {count} {role}s, but {role}_names is {list(names)}")
    return names

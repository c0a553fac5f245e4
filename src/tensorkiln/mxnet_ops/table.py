"""What an operator is, and the table of them all.

An operator is a pure function of values. Its positional parameters are the inputs. Its keyword-only
parameters are the attributes, parsed as their annotations say; one named `run` receives a `Run`.
It returns its outputs, and after them new values for the inputs that it updates, if it did.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ..core import dtypes
from ..core.dtypes import DType
from ..core.errors import ArgumentError, TensorkilnError
from ..core.interpreter import no_transforms
from ..core.values import Shape, Spec, Value, scalar, spec_of
from ..ops.random import Key, Stream
from ..prims.random import threefry
from ..transforms.tracing import trace
from .attributes import Parser, is_none, parser_for

# Every attribute of an operator, parsed, with defaults filled in. Callers share it, so never change it.
Attributes: TypeAlias = Mapping[str, Any]
Shapes: TypeAlias = Sequence[Shape | None]
Function = TypeVar("Function", bound=Callable[..., Any])

REQUIRED = inspect.Parameter.empty
# Operators whose names begin with one of these are found in the module of that name, without the prefix.
NAMESPACES = ("contrib", "linalg", "random", "image", "sparse", "npx__image", "npx", "npi", "np")
# The starts of the names of the original's operators that may be missing here. docs/mxnet.md lists them.
UNSUPPORTED = (
    "_contrib_dgl_",
    "_contrib_intgemm_",
    "_contrib_calibrate_entropy",
    "_npi_",
    "_Native",
    "_NDArray",
)


class Run(NamedTuple):
    """What an operator may depend on besides its inputs and attributes."""

    training: bool
    stream: Stream


PREDICTING = Run(False, Stream(0))


class KeyedStream(Stream):
    """Draws that are a function of one key, so that a compiled graph can take that key as an input."""

    def __init__(self, key: Key) -> None:
        self.key, self.draws = key, 0

    def next_key(self) -> Key:
        self.draws += 2
        first, second = (threefry(*self.key, scalar(self.draws + i, dtypes.uint32)) for i in range(2))
        return first, second


class Results(NamedTuple):
    outputs: tuple[Value, ...]
    # New values of inputs, by position.
    updates: dict[int, Value]


@dataclass(eq=False, repr=False)
class Operator:
    name: str
    function: Callable[..., Any]
    aliases: tuple[str, ...] = ()
    # The names of the inputs, where attributes decide them.
    inputs: Callable[[Attributes], Sequence[str]] | None = None
    # The names of the outputs, or their number.
    outputs: Callable[[Attributes], Sequence[str] | int] | Sequence[str] | int = 1
    # Outputs that the original has and hides, such as Dropout's mask. Only `node_row_ptr` counts them.
    hidden: int = 0
    # The positions of the inputs that it updates, which are a symbol's auxiliary states.
    updates: Callable[[Attributes], Sequence[int]] | Sequence[int] = ()
    # (attributes, input shapes with None for unknown) to the shapes that follow, by input name.
    shapes: Callable[[Attributes, Shapes], Mapping[str, Shape]] | None = None
    # (attributes, dtype of the first input) to the dtypes of the inputs that do not share it, by name.
    dtypes: Callable[[Attributes, DType], Mapping[str, DType]] | None = None
    # The same to the dtypes of the outputs, where those are neither its `dtype` attribute nor the input's.
    output_dtypes: Callable[[Attributes, DType], Sequence[DType]] | None = None
    # The initializers of the variables that a symbol makes for missing inputs, as JSON, by name.
    initializers: Mapping[str, str] | None = None
    # True if it reads its inputs' numbers on the host, so that it cannot be traced.
    eager_only: bool = False
    # For an optimizer step: `function` on handles, which overwrites the weights and their states.
    in_place: Callable[..., None] | None = None

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @functools.cached_property
    def declared_inputs(self) -> tuple[str, ...]:
        """Every input that it can have. Empty for an operator that takes any number."""
        return tuple(p.name for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD)

    @functools.cached_property
    def variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self._parameters)

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The attributes in the order of the signature, with their defaults or `REQUIRED`."""
        return {p.name: p.default for p in self._parameters if p.kind is p.KEYWORD_ONLY and p.name != "run"}

    @functools.cached_property
    def takes_run(self) -> bool:
        """Whether it depends on the training mode or draws random numbers."""
        return any(p.name == "run" for p in self._parameters)

    @functools.cached_property
    def _parsers(self) -> dict[str, Parser]:
        return {p.name: parser_for(p.annotation) for p in self._parameters if p.name in self.defaults}

    @functools.cached_property
    def _optional(self) -> set[str]:
        """The attributes that can be None. For the others, None asks for the default."""
        return {p.name for p in self._parameters if type(None) in typing.get_args(p.annotation)}

    @functools.cached_property
    def _takes_any_attribute(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._parameters)

    def parse(self, given: Mapping[str, Any]) -> Attributes:
        """Check and convert attributes. Annotations such as `__lr_mult__` are passed over."""
        parsed, parsers = dict(self.defaults), self._parsers
        for name, value in given.items():
            if name in parsers:
                if is_none(value) and name not in self._optional:
                    continue
                try:
                    parsed[name] = parsers[name](value)
                except (ValueError, TypeError, OverflowError) as error:
                    raise ArgumentError(f"{self.name}: {name} cannot be {value!r}: {error}") from None
            elif name.startswith("__"):
                continue
            elif self._takes_any_attribute:
                parsed[name] = value
            elif parsers:  # As in the original, an operator with no attributes does not look at any.
                raise ArgumentError(f"{self.name} has no argument {name!r}; it takes {', '.join(parsers)}")
        for name, value in parsed.items():
            if value is REQUIRED:
                raise ArgumentError(f"{self.name}: the argument {name} is required")
        return parsed

    def input_names(self, attributes: Attributes, count: int = 0) -> Sequence[str]:
        """The inputs that these attributes call for. `count` is how many a variadic operator was given."""
        if self.inputs is not None:
            return self.inputs(attributes)
        if self.variadic:
            return [f"arg{index}" for index in range(count or attributes.get("num_args", 0))]
        return self.declared_inputs

    def output_names(self, attributes: Attributes) -> Sequence[str]:
        found = self.outputs(attributes) if callable(self.outputs) else self.outputs
        if isinstance(found, int):
            return ["output"] if found == 1 else numbered(found)
        return found

    def updated_inputs(self, attributes: Attributes) -> Sequence[int]:
        return self.updates(attributes) if callable(self.updates) else self.updates

    def input_shapes(self, attributes: Attributes, shapes: Shapes) -> list[Shape | None]:
        """The shape that each input must have, given the known ones; where nothing follows, `shapes`."""
        if self.shapes is None or not any(shape is not None for shape in shapes):
            return list(shapes)
        found = self.shapes(attributes, shapes)
        names = self.input_names(attributes, len(shapes))
        return [found.get(name, shape) for name, shape in zip(names, shapes, strict=False)]

    def input_dtypes(self, attributes: Attributes, first: DType, count: int = 0) -> list[DType]:
        """The usual dtype of each input, given that of the first."""
        found = {} if self.dtypes is None else self.dtypes(attributes, first)
        return [found.get(name, first) for name in self.input_names(attributes, count)]

    def check_count(self, count: int, attributes: Attributes) -> None:
        if self.inputs is not None or not self.variadic:
            names = self.declared_inputs if self.inputs is None else self.inputs(attributes)
            if count != len(names):
                raise ArgumentError(
                    f"{self.name} takes {len(names)} inputs ({', '.join(names)}), but got {count}"
                )
        elif not count:
            raise ArgumentError(f"{self.name} needs at least one input")

    def call(self, inputs: Sequence[Value], attributes: Attributes, run: Run | None = None) -> Any:
        """What `function` returns, after a check of the number of inputs. Errors name the operator."""
        self.check_count(len(inputs), attributes)
        try:
            if self.takes_run:
                return self.function(*inputs, run=run, **attributes)
            return self.function(*inputs, **attributes)
        except TensorkilnError as error:
            if error.args and not str(error.args[0]).startswith(self.name):
                error.args = (f"{self.name}: {error.args[0]}", *error.args[1:])
            raise
        except (ValueError, IndexError, ArithmeticError) as error:
            # Arithmetic on shapes met a rank or an argument that no check of the operator names.
            given = ", ".join(str(spec_of(x)) for x in inputs)
            raise ArgumentError(f"{self.name} failed on inputs ({given}): {error}") from error

    def apply(self, inputs: Sequence[Value], attributes: Attributes, run: Run) -> Results:
        """Run on values of any kind: eager, tracked or traced."""
        found = self.call(inputs, attributes, run)
        if not isinstance(found, tuple):
            return Results((found,), {})
        if not self.updates:
            return Results(found, {})
        count = len(self.output_names(attributes))
        return Results(found[:count], dict(zip(self.updated_inputs(attributes), found[count:], strict=False)))

    def infer(self, specs: Sequence[Spec], attributes: Attributes) -> tuple[Spec, ...]:
        """The shapes and dtypes of the outputs, without computing them."""
        found: list[Spec] = []

        def record(*values: Value) -> Sequence[Value]:
            found.extend(map(spec_of, self.apply(values, attributes, Run(False, Stream(0))).outputs))
            return ()

        with no_transforms():
            trace(record, specs)
        return tuple(found)


def numbered(count: int) -> list[str]:
    """Names for outputs. The original numbers even a single one if the operator could have more."""
    return [f"output{index}" for index in range(count)]


# By every name and alias.
OPERATORS: dict[str, Operator] = {}


def define(names: str, function: Callable[..., Any], **details: Any) -> Operator:
    """Add an operator. `names` holds its own name and then its aliases, with spaces between."""
    name, *aliases = names.split()
    made = Operator(name, function, tuple(aliases), **details)
    OPERATORS.update(dict.fromkeys((name, *aliases), made))
    return made


def operator(names: str, **details: Any) -> Callable[[Function], Function]:
    """`define`, as a decorator that leaves the function as it is."""

    def register(function: Function) -> Function:
        define(names, function, **details)
        return function

    return register


def lookup(name: str) -> Operator:
    found = OPERATORS.get(name)
    if found is None:
        known = name.startswith(UNSUPPORTED)
        raise ArgumentError(
            f"MXNet's operator {name} is not supported" if known else f"there is no operator named {name!r}"
        )
    return found


def namespace(module: str) -> dict[str, Operator]:
    """The functions of `mx.nd.<module>` and `mx.sym.<module>`: "op", "_internal" or one of `NAMESPACES`."""
    found = {}
    for name, entry in OPERATORS.items():
        home = next((space for space in NAMESPACES if name.startswith(f"_{space}_")), None)
        if home == module:
            found[name[len(module) + 2 :]] = entry
        elif (module == "op" and not name.startswith("_")) or (
            module == "_internal" and name.startswith("_") and home in (None, "random")
        ):
            found[name] = entry
    return found


def same_shapes(*names: str) -> Callable[[Attributes, Shapes], Mapping[str, Shape]]:
    """The shape rule of an operator whose named inputs, the first few, all have one shape."""

    def rule(attributes: Attributes, shapes: Shapes) -> Mapping[str, Shape]:
        known = [shape for shape in shapes[: len(names) or None] if shape is not None]
        if not known or len(set(map(len, known))) > 1:
            return {}
        # A length of 0 is one that is not known yet.
        merged = tuple(map(max, zip(*known, strict=True)))
        return dict.fromkeys(names or [f"arg{index}" for index in range(len(shapes))], merged)

    return rule


def from_data(rule: Callable[[Attributes, Shape], Mapping[str, Shape]]) -> Callable[..., Mapping[str, Shape]]:
    """The shape rule of an operator whose other inputs follow from the first."""

    def guarded(attributes: Attributes, shapes: Shapes) -> Mapping[str, Shape]:
        try:
            return {} if shapes[0] is None else rule(attributes, shapes[0])
        except (IndexError, ZeroDivisionError):
            raise ArgumentError(f"an input of shape {shapes[0]} does not fit the arguments") from None

    return guarded

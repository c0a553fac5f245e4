"""The interpreter that turns primitives into operators as they are applied."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ....core import dtypes
from ....core.dtypes import DType
from ....core.errors import DTypeError, ShapeError, TransformError
from ....core.interpreter import Abstract, Interpreter, no_transforms
from ....core.primitive import Composite, Primitive
from ....core.values import Array, Shape, Spec, Tracer, Value, concrete, spec_of
from ....ops import whole
from ....transforms.tape import settled
from ...errors import UnsupportedModelError
from ..operators.table import make, make_constant
from ..program import INPUT, StoredTensor, StoredType, Var, running_order
from ..run import Runner, ShapesOnly
from ..schema import MAX_RANK

# Takes the exporter, the primitive and its operands; or the exporter and a whole function's arguments.
# Each result is a `Var`, or a value made with other primitives. None declines, in favour of the definition.
Rule: TypeAlias = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

# By primitive, class of primitives, or function.
RULES: dict[object, Rule] = {}
# By kind of operator: what makes its inputs fit each other.
ADAPTERS: dict[str, Callable[[list[Var]], list[Var]]] = {}
_NARROWED = {dtypes.int64: dtypes.int32, dtypes.float64: dtypes.float32}


def rule(*keys: Any) -> Callable[[_Rule], _Rule]:
    """Register a rule for primitives, classes of them, or functions that are `exported_whole`."""

    def register(function: _Rule) -> _Rule:
        RULES.update({getattr(key, "__wrapped__", key): function for key in keys})
        return function

    return register


def stored_type(dtype: DType) -> StoredType:
    """How a file holds values of `dtype`. It has no types of 64 bits."""
    return StoredType.of(_NARROWED.get(dtype, dtype))


class Exported(Tracer):
    """The value of `var`, whose shape is (1,) where this one's is ()."""

    __slots__ = ("var",)
    interpreter: Exporter

    def __init__(self, exporter: Exporter, var: Var, spec: Spec | Value) -> None:
        self.interpreter, self.var, self.shape, self.dtype = exporter, var, spec.shape, spec.dtype

    def concrete(self) -> Array:
        return self.interpreter.read(self)


class Exporter(Interpreter):
    """Shapes that operators take as inputs become constants, each of them used only once."""

    name = "dumping"
    sees_constants = True

    def __init__(self) -> None:
        # Of the vars that values stand for.
        self.shapes: dict[Var, Shape] = {}
        self.unsupported: set[str] = set()
        # Checks that must run even if nothing uses their result.
        self.checks: list[Var] = []
        # Axes whose mirrored or repeated padding changes with the size, which a Padding operator cannot.
        self.loosely_padded: frozenset[int] = frozenset()
        self._weights: dict[int, tuple[Array, Var]] = {}

    def input(self, name: str, spec: Spec) -> Exported:
        tensor = StoredTensor(name, spec.shape or (1,), stored_type(spec.dtype))
        (var,) = make(INPUT, tensors=[tensor]).outputs
        var.name = var.owner.name = name
        return self.value(var, spec)

    def value(self, var: Var, spec: Spec | Value) -> Exported:
        if len(spec.shape) > MAX_RANK:
            raise ShapeError(f"a .mge file cannot hold shape {spec.shape}, which has over {MAX_RANK} axes")
        self.shapes.setdefault(var, spec.shape or (1,))
        return Exported(self, var, spec)

    def var(self, item: Var | Value | Sequence[int]) -> Var:
        """The var behind a value. Integers stand for a constant vector."""
        if isinstance(item, Var):
            return item
        if isinstance(item, Tracer):
            item = settled(item, self)
        if isinstance(item, Exported):
            return item.var
        if isinstance(item, Tracer):
            raise TransformError(f"a dumped function cannot use a value of {item.interpreter.name}")
        if not isinstance(item, np.ndarray):
            return make_constant(_narrowed(np.array(item or (1,), np.int64)))
        if item.size <= MAX_RANK:
            return make_constant(_narrowed(item))
        if id(item) not in self._weights:
            self._weights[id(item)] = item, make_constant(_narrowed(item))
        return self._weights[id(item)][1]

    def emit_all(self, kind: str, /, *inputs: Var | Value | Sequence[int], **params: Any) -> tuple[Var, ...]:
        return make(kind, *ADAPTERS.get(kind, list)(list(map(self.var, inputs))), **params).outputs

    def emit(self, kind: str, /, *inputs: Var | Value | Sequence[int], **params: Any) -> Var:
        """The first output of a new operator. `params` are as for `make`."""
        return self.emit_all(kind, *inputs, **params)[0]

    def process(self, prim: Primitive[Any], args: Sequence[Value]) -> Any:
        args = list(map(settled, args))
        specs = prim.infer(*map(spec_of, args))
        found = RULES.get(prim) or RULES.get(type(prim))
        with self.resumed():
            result = found(self, prim, *args) if found else None
            if result is None and isinstance(prim, Composite):
                return prim.decompose(*args)
        if result is None:
            # The trace goes on with stand-ins, so that the error can name all that is missing.
            self.unsupported.add(prim.name)
            stand_in = self.var([0])
            result = [stand_in] * len(specs) if prim.multiple_results else stand_in
        return self._values(result, specs)

    def _values(self, result: Any, like: Any) -> Any:
        if isinstance(result, Var):
            return self.value(result, like)
        return tuple(map(self._values, result, like)) if isinstance(result, list | tuple) else result

    def intercept(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Stands in for the functions that are `exported_whole`."""
        found = RULES.get(function)
        if found is None or any(isinstance(arg, Tracer) and type(arg) is not Exported for arg in args):
            return function(*args, **kwargs)
        if kwargs:
            bound = inspect.signature(function).bind(*args, **kwargs)
            bound.apply_defaults()
            args = bound.args
        if getattr(found, "knows_its_shapes", False):
            result = found(self, *args)
            return function(*args) if result is None else result
        like = self.shapes_of(function, *args)
        result = found(self, *args)
        return function(*args) if result is None else self._values(result, like)

    def shapes_of(self, function: Callable[..., Any], *args: Any) -> Any:
        """The result of `function` as abstract values, after its checks of its arguments."""
        token = whole.interceptor.set(None)
        try:
            with no_transforms(), ShapesOnly().active():
                return function(*map(_abstract, args))
        finally:
            whole.interceptor.reset(token)

    def selection_length(self, mask: Var) -> int:
        """A length to go on with, for a value whose true length depends on the numbers in `mask`."""
        raise TransformError("a shape depends on numbers that are not known")

    def read(self, value: Exported) -> Array:
        """The numbers of a value that does not depend on the inputs."""
        if depends_on_inputs(value.var):
            raise TransformError(
                f"the numbers in a {spec_of(value)} value are not known until the graph runs"
            )
        return evaluated(value, {})

    def check_supported(self) -> None:
        if self.unsupported:
            raise UnsupportedModelError(
                f"a .mge file has no operator for: {', '.join(sorted(self.unsupported))}"
            )


def depends_on_inputs(var: Var) -> bool:
    return any(op.kind == INPUT for op in running_order([var]))


def evaluated(value: Exported, inputs: dict[Var, Array]) -> Array:
    """Run the operators behind `value`."""
    token = whole.interceptor.set(None)
    try:
        with no_transforms():
            (result,) = Runner(list(inputs), [value.var], running_order([value.var]))(*inputs.values())
    finally:
        whole.interceptor.reset(token)
    array = concrete(result).astype(value.dtype, copy=False)
    return array if value.shape else array.reshape(())


def _abstract(item: Any) -> Any:
    if isinstance(item, Exported):
        return Abstract(item)
    if type(item) in (list, tuple):
        return type(item)(map(_abstract, item))
    return type(item)(*map(_abstract, item)) if isinstance(item, tuple) else item


def _narrowed(array: Array) -> Array:
    if array.dtype not in _NARROWED:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(_NARROWED[array.dtype])
    if array.dtype == dtypes.int64 and not np.array_equal(narrow, array):
        raise DTypeError("a .mge file cannot hold integers beyond 32 bits")
    return narrow

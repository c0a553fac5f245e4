"""What the array and the symbol form of an operator share: arguments, signature, and the methods."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tensorkiln.mxnet_ops import REQUIRED, UNSUPPORTED, Operator, lookup


def missing_contrib_operator(name: str) -> NoReturn:
    """The `__getattr__` of the `contrib` modules."""
    if f"_contrib_{name}".startswith(UNSUPPORTED):
        raise AttributeError(f"MXNet's operator contrib.{name} is not supported")
    raise AttributeError(f"contrib has no attribute {name!r}")


def split_arguments(op: Operator, args: Sequence[Any], kwargs: dict[str, Any], kind: type) -> Sequence[Any]:
    """The inputs of a call in order, with None for those left out. Everything else ends up in `kwargs`."""
    if op.variadic:
        named = [name for name, value in kwargs.items() if isinstance(value, kind) and name != "out"]
        return [*args, *map(kwargs.pop, named)] if named else args
    names = op.declared_inputs
    if len(args) < len(names):
        return [*args, *[kwargs.pop(name, None) for name in names[len(args) :]]]
    if len(args) > len(names):
        others = (*op.defaults, "out", "name")
        if len(args) > len(names) + len(others):
            raise TypeError(f"{op.name} takes at most {len(names) + len(others)} arguments, not {len(args)}")
        for name, value in zip(others, args[len(names) :], strict=False):
            if name in kwargs:
                raise TypeError(f"{op.name} got two values for the argument {name!r}")
            kwargs[name] = value
    return args[: len(names)]


class OperatorFunction:
    """An operator as a function of a module. The signature and the help are made when asked for."""

    def __init__(self, name: str) -> None:
        self.op = lookup(name)
        self.__name__ = self.__qualname__ = name

    def __repr__(self) -> str:
        return f"<function {self.__name__}{self.__signature__}>"

    @property
    def __signature__(self) -> inspect.Signature:
        op, parameter = self.op, inspect.Parameter
        kind = parameter.KEYWORD_ONLY if op.variadic else parameter.POSITIONAL_OR_KEYWORD
        defaults = dict.fromkeys(op.declared_inputs) | op.defaults | {"out": None, "name": None}
        named = [parameter(name, kind, default=None if x is REQUIRED else x) for name, x in defaults.items()]
        data = [parameter("data", parameter.VAR_POSITIONAL)] * op.variadic
        return inspect.Signature([*data, *named, parameter("kwargs", parameter.VAR_KEYWORD)])


def _method(name: str) -> Callable[..., Any]:
    op = lookup(name)

    def method(self: "OperatorMethods", *args: Any, **kwargs: Any) -> Any:
        return self._call(op, (self, *args), kwargs)

    method.__name__, method.__doc__ = name, f"The operator `{name}`, with this as its first input."
    return method


class OperatorMethods:
    """The operators that are also methods."""

    __slots__ = ()

    def _call(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    abs = _method("abs")
    arccos = _method("arccos")
    arccosh = _method("arccosh")
    arcsin = _method("arcsin")
    arcsinh = _method("arcsinh")
    arctan = _method("arctan")
    arctanh = _method("arctanh")
    argmax = _method("argmax")
    argmax_channel = _method("argmax_channel")
    argmin = _method("argmin")
    argsort = _method("argsort")
    broadcast_axes = _method("broadcast_axes")
    broadcast_like = _method("broadcast_like")
    cbrt = _method("cbrt")
    ceil = _method("ceil")
    clip = _method("clip")
    cos = _method("cos")
    cosh = _method("cosh")
    degrees = _method("degrees")
    depth_to_space = _method("depth_to_space")
    diag = _method("diag")
    exp = _method("exp")
    expm1 = _method("expm1")
    fix = _method("fix")
    flip = _method("flip")
    floor = _method("floor")
    log = _method("log")
    log10 = _method("log10")
    log1p = _method("log1p")
    log2 = _method("log2")
    log_softmax = _method("log_softmax")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nanprod = _method("nanprod")
    nansum = _method("nansum")
    norm = _method("norm")
    one_hot = _method("one_hot")
    ones_like = _method("ones_like")
    pad = _method("pad")
    pick = _method("pick")
    prod = _method("prod")
    radians = _method("radians")
    rcbrt = _method("rcbrt")
    reciprocal = _method("reciprocal")
    relu = _method("relu")
    repeat = _method("repeat")
    reshape_like = _method("reshape_like")
    rint = _method("rint")
    round = _method("round")
    rsqrt = _method("rsqrt")
    shape_array = _method("shape_array")
    sigmoid = _method("sigmoid")
    sign = _method("sign")
    sin = _method("sin")
    sinh = _method("sinh")
    size_array = _method("size_array")
    slice = _method("slice")
    slice_axis = _method("slice_axis")
    slice_like = _method("slice_like")
    softmax = _method("softmax")
    softmin = _method("softmin")
    sort = _method("sort")
    space_to_depth = _method("space_to_depth")
    split = _method("split")
    sqrt = _method("sqrt")
    square = _method("square")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    tan = _method("tan")
    tanh = _method("tanh")
    tile = _method("tile")
    topk = _method("topk")
    transpose = _method("transpose")
    trunc = _method("trunc")
    zeros_like = _method("zeros_like")

"""Counting the parameters, operations and activations of a model, layer by layer.

An operation is a multiplication with its addition. Only modules are counted, not functions that they call.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkiln.core.errors import ArgumentError, DTypeError

from .. import module as M
from ..functional import zeros
from ..functional.layer_arguments import per_axis
from ..logger import get_logger
from ..module.adaptive_pooling import _AdaptivePoolNd
from ..module.batchnorm import _BatchNorm
from ..module.conv import _ConvNd
from ..module.pooling import _PoolNd
from ..tensor import Tensor
from .module_utils import set_module_mode_safe

logger = get_logger(__name__)
logger.setLevel("INFO")

# Called with a module, its inputs and its outputs.
Rule: TypeAlias = Callable[[Any, Sequence[Tensor], Sequence[Tensor]], Any]
Row: TypeAlias = dict[str, Any]

_NORMS = _BatchNorm, M.LayerNorm, M.GroupNorm, M.InstanceNorm
hook_modules: list[type] = [_ConvNd, M.Linear, M.BatchMatMulActivation, *_NORMS, _PoolNd, _AdaptivePoolNd]
_flops_rules: dict[type, Rule] = {}
_field_rules: dict[type, Rule] = {}
_fields_enabled = False


class Totals(NamedTuple):
    """Sizes are in bytes, and dims count elements."""

    param_size: int
    param_dims: int
    flops: int
    act_size: int
    act_dims: int


class Details(NamedTuple):
    """A dictionary for each parameter or call. A list that was summed ends with its total."""

    params: list[Row]
    flops: list[Row]
    activations: list[Row]


def _registrar(rules: dict[type, Rule], kinds: Sequence[type]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        rules.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def register_flops(*modules: type) -> Callable[[Rule], Rule]:
    """Decorate `rule(module, inputs, outputs)`, which counts the operations of these classes of modules."""
    return _registrar(_flops_rules, modules)


def register_receptive_field(*modules: type) -> Callable[[Rule], Rule]:
    """Decorate `rule(module, inputs, outputs)`, which gives the receptive field and the stride."""
    return _registrar(_field_rules, modules)


def register_hook_module(module: type | Sequence[type]) -> None:
    """Include a further class of modules, or several, in the statistics."""
    kinds = list(module) if isinstance(module, list | tuple) else [module]
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, M.Module)):
            raise DTypeError(f"register_hook_module: expected subclasses of Module, not {kind!r}")
        hook_modules.append(kind)


def enable_receptive_field() -> None:
    """Report the receptive field of modules that have a rule for it."""
    global _fields_enabled
    _fields_enabled = True


def disable_receptive_field() -> None:
    """Stop reporting receptive fields."""
    global _fields_enabled
    _fields_enabled = False


@register_flops(_ConvNd)
def _convolution(module: _ConvNd, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    taps, biases = math.prod(module._taps()), outputs[0].size * (module.bias is not None)
    if isinstance(module, M.ConvTranspose2d | M.ConvTranspose3d):
        return inputs[0].size * taps * module.out_channels // module.groups + biases
    return outputs[0].size * taps * module.in_channels // module.groups + biases


@register_flops(M.Linear, M.BatchMatMulActivation)
def _linear(module: M.Linear, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    return outputs[0].size * module.in_features + module.out_features * (module.bias is not None)


@register_flops(_PoolNd)
def _pooling(module: _PoolNd, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    return outputs[0].size * math.prod(per_axis("pooling", "kernel_size", module.kernel_size, 2))


# MegEngine's conventions, kept so that published figures stay comparable.
register_flops(*_NORMS)(lambda module, inputs, outputs: 7 * inputs[0].size)
register_flops(_AdaptivePoolNd)(lambda module, inputs, outputs: outputs[0].size)


def sizeof_fmt(num: float, suffix: str = "B") -> str:
    """`num` with a prefix such as "K": in powers of 1024 for bytes, and otherwise of 1000."""
    base, mark = (1024, "i") if suffix == "B" else (1000, "")
    prefixes = ["", *[letter + mark for letter in "KMGTPEZY"]]
    power = sum(abs(num) >= base**exponent for exponent in range(1, len(prefixes)))
    return f"{num / base**power:.3f} {prefixes[power]}{suffix}"


def _rule_for(rules: dict[type, Rule], module: M.Module) -> Rule | None:
    return next((rules[kind] for kind in type(module).__mro__ if kind in rules), None)


def _storage(tensor: Tensor, count_key: str) -> Row:
    dtype = np.dtype(tensor.dtype)
    sizes = {count_key: tensor.size, "nbits": 8 * dtype.itemsize, "size": tensor.size * dtype.itemsize}
    return {"dtype": dtype, "shape": tensor.value.shape, **sizes}


def _moments(tensor: Tensor) -> Row:
    array = tensor.numpy().astype(np.float32)
    return {"mean": f"{array.mean():.3g}", "std": f"{array.std():.3g}"} if array.size else {}


def _parameter_rows(name: str, module: M.Module) -> Iterator[Row]:
    for attribute in "weight", "bias":
        if isinstance(tensor := getattr(module, attribute, None), Tensor):
            yield {"name": f"{name}-{attribute[0]}", **_storage(tensor, "param_dim"), **_moments(tensor)}


def _operation_row(module: M.Module, inputs: Sequence[Any], outputs: Sequence[Any]) -> Row | None:
    if (count := _rule_for(_flops_rules, module)) is None:
        return None
    row = {
        "input_shapes": [x.value.shape for x in inputs if isinstance(x, Tensor)],
        "output_shapes": [x.value.shape for x in outputs if isinstance(x, Tensor)],
        "flops_num": count(module, inputs, outputs),
    }
    if _fields_enabled and (field := _rule_for(_field_rules, module)) is not None:
        row["receptive_field"], row["stride"] = field(module, inputs, outputs)
    return row


def _measure(model: M.Module, inputs: Sequence[Any], with_activations: bool, real_data: bool) -> Details:
    found, seen = Details([], [], []), set[int]()
    names = {id(module): name for name, module in model.named_modules()}

    def record(module: M.Module, given: Sequence[Any], result: Any) -> None:
        name, outputs = names[id(module)], result if isinstance(result, list | tuple) else (result,)
        heading = {"name": name, "class_name": type(module).__name__}
        if id(module) not in seen:
            seen.add(id(module))
            found.params.extend(_parameter_rows(name, module))
        if (row := _operation_row(module, given, outputs)) is not None:
            found.flops.append(heading | row)
        if with_activations and outputs and isinstance(outputs[0], Tensor):
            moments = _moments(outputs[0]) if real_data else {}
            found.activations.append(heading | _storage(outputs[0], "act_dim") | moments)

    hooks = [
        module.register_forward_hook(record)
        for module in model.modules()
        if isinstance(module, tuple(hook_modules))
    ]
    try:
        with set_module_mode_safe(model, training=False):
            model(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
    return found


def _add_shares(rows: list[Row], source: str, column: str, bar: str, longest_bar: int) -> int:
    """Give each row its amount as text, its share, a running sum and a bar. Return the sum."""
    amounts, suffix = [row[source] for row in rows], "B" if column == "size" else "OPs"
    total, largest, running = sum(amounts), max(amounts, default=0), 0
    for row, amount in zip(rows, amounts, strict=True):
        running, ratio = running + amount, amount / (total or 1)
        row |= {column: sizeof_fmt(amount, suffix), f"{column}_cum": sizeof_fmt(running, suffix)}
        row |= {
            "ratio": ratio,
            "percentage": f"{ratio:.2%}",
            bar: "#" * int(amount / (largest or 1) * longest_bar),
        }
    return int(total)


def _sum_storage(rows: list[Row], count_key: str, longest_bar: int) -> tuple[int, int]:
    size, count = (
        _add_shares(rows, "size", "size", "size_bar", longest_bar),
        sum(row[count_key] for row in rows),
    )
    rows.append({"name": "total", count_key: count, "size": sizeof_fmt(size)})
    return size, count


def _log_table(title: str, rows: Sequence[Row]) -> None:
    columns = [
        key for key in dict.fromkeys(key for row in rows for key in row) if key not in ("ratio", "flops_num")
    ]
    cells = [columns, *[[str(row.get(key, "")) for key in columns] for row in rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    logger.info(
        "%s\n%s", title, "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
    )


def _as_tensors(given: Any) -> Any:
    if isinstance(given, dict):
        return {key: _as_tensors(item) for key, item in given.items()}
    if type(given) in (list, tuple):
        return type(given)(map(_as_tensors, given))
    return Tensor(given) if isinstance(given, np.ndarray) else given


def module_stats(
    model: M.Module,
    inputs: Any = None,
    input_shapes: Any = None,
    cal_params: bool = True,
    cal_flops: bool = True,
    cal_activations: bool = True,
    logging_to_stdout: bool = True,
    bar_length_max: int = 20,
) -> tuple[Totals, Details]:
    """Run `model` in evaluation on `inputs`, or on zeros of `input_shapes`; each is one or a list.

    A summary is logged, and with `logging_to_stdout` the tables too.
    """
    if inputs is not None:
        arguments = _as_tensors(inputs if isinstance(inputs, list | tuple) else [inputs])
    elif input_shapes:
        several = isinstance(input_shapes[0], list | tuple)
        arguments = [zeros(shape) for shape in (input_shapes if several else [input_shapes])]
    else:
        raise ArgumentError("module_stats: give inputs or input_shapes, to run the model on")
    found = _measure(model, arguments, cal_activations, inputs is not None)
    summary: Row = {"#params": len(found.params)}
    parameters, flops, activations = (0, 0), 0, (0, 0)
    if cal_params:
        parameters = _sum_storage(found.params, "param_dim", bar_length_max)
        summary |= {
            "total_param_dims": sizeof_fmt(parameters[1], ""),
            "total_param_size": sizeof_fmt(parameters[0]),
        }
    if cal_flops:
        flops = _add_shares(found.flops, "flops_num", "flops", "bar", bar_length_max)
        channels = sum(shape[1] for row in found.flops for shape in row["output_shapes"] if len(shape) > 1)
        summary["total_flops"] = sizeof_fmt(flops, "OPs")
        found.flops.append({"name": "total", "flops": summary["total_flops"], "output_shapes": channels})
    if cal_activations:
        activations = _sum_storage(found.activations, "act_dim", bar_length_max)
        summary |= {
            "total_act_dims": sizeof_fmt(activations[1], ""),
            "total_act_size": sizeof_fmt(activations[0]),
        }
    if cal_flops and parameters[0]:
        summary["flops/param_size"] = f"{flops / parameters[0]:.3f}"
    for title, rows, wanted in zip(
        Details._fields, found, (cal_params, cal_flops, cal_activations), strict=True
    ):
        if wanted and logging_to_stdout:
            _log_table(title, rows)
    _log_table("summary", [{"item": item, "value": value} for item, value in summary.items()])
    return Totals(*parameters, flops, *activations), found

"""Parameters by name."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from tensorkiln.core.errors import ArgumentError

from .. import ndarray as nd
from ..context import Context
from ..ndarray import NDArray
from ._parameter import DEFAULT_INIT, Constant, Contexts, Parameter, merged_shape
from .utils import _brief_print_list, _indent


def check_names(
    wanted: Collection[str], stored: Collection[str], source: str, allow_missing: bool, ignore_extra: bool
) -> None:
    """Refuse a set of stored arrays that does not fit, before any parameter changes."""
    missing = [name for name in wanted if name not in stored]
    if missing and not allow_missing:
        raise ArgumentError(
            f"Parameter '{missing[0]}' is missing in {source}, which has {_brief_print_list(stored)}. "
            "Set allow_missing=True to leave missing parameters as they are"
        )
    extra = [name for name in stored if name not in wanted]
    if extra and not ignore_extra:
        raise ArgumentError(
            f"Parameter '{extra[0]}' from {source} is not present among {_brief_print_list(wanted)}. "
            "Set ignore_extra=True to skip it"
        )


def named_arrays(filename: Any) -> dict[str, NDArray]:
    stored = nd.load(filename)
    if not isinstance(stored, dict) and len(stored):
        raise ArgumentError(f"the arrays in {filename} have no names, so they cannot be parameters")
    return dict(stored)


class ParameterDict:
    """Parameters in order, whose names begin with `prefix`. `get` looks in `shared` before it makes one."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: collections.OrderedDict[str, Parameter] = collections.OrderedDict()

    def __repr__(self) -> str:
        lines = "\n".join(_indent(f"  {param}", 2) for param in self.values())
        return f"{self._prefix + ' ' if self._prefix else ''}(\n{lines}\n)"

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: str) -> bool:
        return key in self._params

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        return self._prefix

    def _get_impl(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """The parameter `prefix + name`, made from `kwargs` if it is new, and checked against them if not."""
        name = self._prefix + name
        param = self._get_impl(name)
        if param is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        for key, wanted in kwargs.items():
            held = getattr(param, key, None)
            if held is None:
                setattr(param, key, wanted)
            elif (
                key == "shape"
                and wanted is not None
                and (merged := merged_shape(held, np.ravel(wanted).tolist()))
            ):
                param._shape = merged
            elif wanted is not None and (
                np.dtype(wanted) != np.dtype(held) if key == "dtype" else wanted != held
            ):
                raise ArgumentError(f"Cannot share Parameter '{name}': its {key} is {held}, not {wanted}")
        return param

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """The constant `prefix + name`, made from `value` if it is new."""
        name = self._prefix + name
        param = self._get_impl(name)
        if param is None:
            if value is None:
                raise KeyError(f"No constant named '{name}'; give a value to make one")
            return self._params.setdefault(name, Constant(name, value))
        if value is not None:
            given = value if isinstance(value, NDArray) else nd.array(value)
            if not isinstance(param, Constant) or not np.array_equal(param.value.asnumpy(), given.asnumpy()):
                raise ArgumentError(f"'{name}' already exists, and is not a constant with this value")
        return param

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        """Add the parameters of `other`."""
        for name, param in other.items():
            if self._params.get(name, param) is not param:
                raise ArgumentError(f"two different parameters have the same name '{name}'")
        self._params.update(other.items())

    def initialize(
        self,
        init: Any = DEFAULT_INIT,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize every parameter, by `init` where it has no initializer of its own."""
        if verbose:
            init.set_verbosity(verbose=True)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as `grad_req` or `lr_mult`, of every parameter."""
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: Any, strip_prefix: str = "") -> None:
        """Write the values under their full names, less `strip_prefix`."""
        for name in self:
            if not name.startswith(strip_prefix):
                raise ValueError(f"Prefix '{strip_prefix}' cannot be stripped from Parameter '{name}'")
        nd.save(filename, {name.removeprefix(strip_prefix): param._reduce() for name, param in self.items()})

    def load(
        self, filename: Any, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False,
        restore_prefix: str = "", cast_dtype: bool = False, dtype_source: str = "current",
    ) -> None:  # fmt: skip
        """Read what `save`, `export` or a Module checkpoint wrote."""
        arrays = named_arrays(filename)
        self.load_dict(
            arrays, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source
        )

    def load_dict(
        self, param_dict: Mapping[str, NDArray], ctx: Contexts = None, allow_missing: bool = False,
        ignore_extra: bool = False, restore_prefix: str = "", filename: Any = None, cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:  # fmt: skip
        """Take values by name, after putting `restore_prefix` before each."""
        stored = {
            restore_prefix + re.sub("^(arg|aux):", "", name): value for name, value in param_dict.items()
        }
        source = f"file '{filename}'" if filename else "param_dict"
        check_names(self.keys(), stored, source, allow_missing, ignore_extra)
        for name, value in stored.items():
            if name in self:
                self[name]._load_init(value, ctx, cast_dtype, dtype_source)

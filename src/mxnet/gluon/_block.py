"""Blocks: trees of layers, with names and parameters."""

from __future__ import annotations

import collections
import json
import re
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.atomic import atomic_write

from .. import name as naming
from .. import ndarray as nd
from ._parameter import DEFAULT_INIT, Contexts, Parameter
from ._parameter_dict import ParameterDict, check_names, named_arrays
from ._summary import summarize
from .utils import HookHandle, _indent


class _BlockScope:
    """Within a block's scope, new blocks and symbols get its prefix."""

    _current = threading.local()

    def __init__(self, block: Block) -> None:
        # Not the block itself, so that no cycle delays freeing its weights.
        self._prefix, self._params, self._transparent = block._prefix, block._params, block._empty_prefix
        self._counter: dict[str, int] = {}

    @staticmethod
    def create(prefix: str | None, params: ParameterDict | None, hint: str) -> tuple[str, ParameterDict]:
        """The prefix and the parameters of a new block."""
        entered = vars(_BlockScope._current).get("entered")
        scope: _BlockScope | None = entered[-1][0] if entered else None
        if prefix is None and scope is None:
            prefix = naming.current().get(None, hint) + "_"
        elif prefix is None and scope is not None:
            number = scope._counter[hint] = scope._counter.get(hint, -1) + 1
            prefix = f"{hint}{number}_"
        assert prefix is not None
        if params is not None:
            own = ParameterDict(params.prefix, params)
        elif scope is None:
            own = ParameterDict(prefix)
        else:
            own = ParameterDict(scope._params.prefix + prefix, scope._params._shared)
        return (scope._prefix if scope else "") + prefix, own

    def __enter__(self) -> Self:
        if not self._transparent:
            names = naming.Prefix(self._prefix).__enter__()
            vars(_BlockScope._current).setdefault("entered", []).append((self, names))
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._transparent:
            _BlockScope._current.entered.pop()[1].__exit__(*exception)


def _blocks_within(value: Any) -> list[Block]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [block for item in items for block in _blocks_within(item)]
    return [value] if isinstance(value, Block) else []


class Block:
    """Base of layers and networks. Blocks and parameters that are assigned as attributes belong to it.

    Define `forward`. Make children within `with self.name_scope():`, so that they take this block's prefix.
    `params` shares another block's parameters.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._empty_prefix = prefix == ""
        self._prefix, self._params = _BlockScope.create(prefix, params, self._alias())
        self._name = self._prefix.removesuffix("_")
        self._scope = _BlockScope(self)
        self._children: collections.OrderedDict[str, Any] = collections.OrderedDict()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[Any, Callable[..., Any]] = {}
        self._forward_pre_hooks: dict[Any, Callable[..., Any]] = {}

    def _listing(self, children: dict[str, Any]) -> str:
        lines = "\n".join(f"  ({key}): {_indent(repr(child), 2)}" for key, child in children.items())
        return f"{type(self).__name__}(\n{lines}\n)"

    def __repr__(self) -> str:
        return self._listing({key: value for key, value in vars(self).items() if isinstance(value, Block)})

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        for kind in (Parameter, Block):
            if isinstance(old, kind) and not isinstance(value, kind):
                raise TypeError(
                    f"{name} is a {kind.__name__} of {self.name}, and cannot become a {type(value)}"
                )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter) and self._reg_params.setdefault(name, value) is not value:
            raise ArgumentError(
                f"Parameter {name} cannot be replaced; share it with `params=`, or use set_data"
            )
        super().__setattr__(name, value)

    def _alias(self) -> str:
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix, less its last underscore."""
        return self._name

    def name_scope(self) -> _BlockScope:
        return self._scope

    @property
    def params(self) -> ParameterDict:
        """This block's own parameters, without those of its children."""
        return self._params

    def _check_container_with_block(self) -> None:
        known = set(map(id, self._children.values()))
        for key, value in vars(self).items():
            if key != "_children" and any(id(block) not in known for block in _blocks_within(value)):
                warnings.warn(
                    f"{type(self).__name__}.{key} is an unregistered container with Blocks, whose parameters "
                    "are left out; use register_child, or nn.Sequential",
                    stacklevel=3,
                )

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of this block and its children, or those whose names match the pattern `select`."""
        self._check_container_with_block()
        found = ParameterDict(self._params.prefix)
        found.update({name: param for name, param in self.params.items() if re.match(select or "", name)})
        for child in self._children.values():
            found.update(child.collect_params(select=select))
        return found

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """All parameters by their attribute paths."""
        stem = prefix + "." if prefix else ""
        found = {stem + key: param for key, param in self._reg_params.items()}
        for key, child in self._children.items():
            found.update(child._collect_params_with_prefix(stem + key))
        return found

    def save_parameters(self, filename: Any, deduplicate: bool = False) -> None:
        """Write the parameters by attribute path. With `deduplicate`, a shared one is written once."""
        params = self._collect_params_with_prefix()
        if deduplicate:
            params = {path: param for param, path in {p: path for path, p in params.items()}.items()}
        nd.save(filename, {path: param._reduce() for path, param in params.items()})

    def load_parameters(
        self, filename: Any, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False,
        cast_dtype: bool = False, dtype_source: str = "current",
    ) -> None:  # fmt: skip
        """Read what `save_parameters` wrote, or a file that has the parameters' own names."""
        stored, params = named_arrays(filename), self._collect_params_with_prefix()
        if not any("." in name or name in params for name in stored):
            whole = any(name.startswith(("arg:", "aux:")) for name in stored)
            self.collect_params().load_dict(
                stored,
                ctx,
                allow_missing,
                ignore_extra,
                "" if whole else self.prefix,
                filename,
                cast_dtype,
                dtype_source,
            )
            return
        covered = {params[path] for path in stored if path in params}
        wanted = [path for path, param in params.items() if path in stored or param not in covered]
        check_names(dict.fromkeys(wanted), stored, f"file '{filename}'", allow_missing, ignore_extra)
        for path, value in stored.items():
            if path in params:
                params[path]._load_init(value, ctx, cast_dtype, dtype_source)

    def save_params(self, filename: Any) -> None:
        """Write the parameters by name, less this block's prefix. `save_parameters` is sturdier."""
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_params(
        self, filename: Any, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """An old name for `load_parameters`."""
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def _describe(self) -> dict[str, Any]:
        return {"orig_name": self.name}

    def _restore(self, description: dict[str, Any]) -> None:
        """Take the names, and in subclasses the graph, that `_describe` gave."""
        old_prefix, self._name = self._prefix, description["orig_name"]
        for param in self.params.values():
            if param.name.startswith(old_prefix) and old_prefix:
                param.name, param._var = f"{self._name}_{param.name.removeprefix(old_prefix)}", None
        self._params._params = collections.OrderedDict((p.name, p) for p in self.params.values())

    def _numbered(self, blocks: list[Block]) -> str:
        blocks.append(self)
        return f"{type(self).__name__.lower()}{len(blocks) - 1}"

    def save(self, prefix: str) -> None:
        """Write `<prefix>-model.json`, with the graphs of hybridized blocks, and `<prefix>-model.params`."""

        def describe(block: Block, into: dict[str, Any], seen: list[Block]) -> dict[str, Any]:
            entry = into[block._numbered(seen)] = block._describe()
            entry["children"] = {child.name: key for key, child in block._children.items()}
            for child in block._children.values():
                describe(child, entry, seen)
            return into

        text = json.dumps(describe(self, {}, []))
        self.save_parameters(f"{prefix}-model.params")
        with atomic_write(f"{prefix}-model.json") as file:
            file.write(text.encode())

    def load(self, prefix: str) -> None:
        """Read what `save` wrote into a network of the same structure."""

        def restore(block: Block, within: dict[str, Any], seen: list[Block]) -> None:
            key = block._numbered(seen)
            if key not in within:
                raise ArgumentError(f"{prefix}-model.json describes another network: it has no {key}")
            for child in block._children.values():
                restore(child, within[key], seen)
            block._restore(within[key])

        restore(self, json.loads(Path(f"{prefix}-model.json").read_bytes()), [])
        self.load_parameters(f"{prefix}-model.params")

    def register_child(self, block: Block, name: str | None = None) -> None:
        self._children[str(len(self._children)) if name is None else name] = block

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs)` before each forward pass."""
        handle = HookHandle()
        handle.attach(self._forward_pre_hooks, hook)
        return handle

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(block, inputs, output)` after each forward pass."""
        handle = HookHandle()
        handle.attach(self._forward_hooks, hook)
        return handle

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """Call `callback(tensor name, operator name, array)` for each result inside hybridized blocks."""
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every block, children first."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def initialize(
        self,
        init: Any = DEFAULT_INIT,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """Initialize all parameters, by `init` where they have no initializer of their own."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Compile the hybrid blocks within this one."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        for child in self._children.values():
            child.cast(dtype)
        for param in self.params.values():
            param.cast(dtype)

    def __call__(self, *args: Any) -> Any:
        for hook in tuple(self._forward_pre_hooks.values()):
            hook(self, args)
        out = self.forward(*args)
        for hook in tuple(self._forward_hooks.values()):
            hook(self, args, out)
        return out

    def forward(self, *args: Any, **unused: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def summary(self, *inputs: Any) -> None:
        """Run on `inputs`, and print each layer's output shape and number of parameters."""
        print(summarize(self, inputs))

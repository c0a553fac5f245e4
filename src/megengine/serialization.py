"""Saving and loading checkpoints."""

import contextlib
import enum
import importlib
import inspect
import io
import os
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import IO, Any, TypeAlias

import numpy as np

from tensorkiln.core.errors import ArgumentError, DeviceError, DTypeError
from tensorkiln.core.values import Array
from tensorkiln.formats import pickles, safetensors
from tensorkiln.formats.atomic import StrPath, atomic_write
from tensorkiln.formats.errors import FileFormatError

from .device import CompNode, as_device
from .module import Module
from .optimizer import LRScheduler, Optimizer
from .tensor import Tensor

MapLocation: TypeAlias = str | Mapping[str, str] | Callable[[str], str] | None

# Our modules that a file may cause to be imported.
_IMPORTABLE = re.compile(
    r"megengine\.(tensor|device|core\.tensor\.dtype|core\._imperative_rt\.(common|ops)"
    r"|(module|functional|optimizer|quantization|traced_module)(\.\w+)*)"
)
_GRAPH_PARTS = {
    *(
        "InternalGraph",
        "NameSpace",
        "TensorNode",
        "ModuleNode",
        "NodeMixin",
        "TreeDef",
        "LeafDef",
        "ArgsIndex",
    ),
    *("Input", "GetAttr", "Constant", "CallMethod", "CallFunction", "Apply", "_ModuleState"),
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as PyTorch and numpy.savez write",
    b"\x93NUMPY": "a NumPy file, which numpy.load opens",
    b"\x1f\x8b": "compressed with gzip",
    b"version h": "a Git LFS pointer, which `git lfs pull` replaces by the real file",
    b"<": "a web page, perhaps from a failed download",
}

# While a file is read by the allow-list, the names that it holds as strings must pass that too.
current_reader: ContextVar[pickles.RestrictedReader | None] = ContextVar("reader", default=None)
_device_map: ContextVar[Callable[[str], str] | None] = ContextVar("device_map", default=None)


def _mapped_device(name: str) -> str:
    remap = _device_map.get()
    return name if remap is None else remap(name)


Tensor.dmap_callback = _mapped_device


class _Reader(pickles.RestrictedReader):
    opt_in = (
        "If it is a Module class of yours, import it before loading. If you trust the file, "
        "pass trusted=True to megengine.load, or set TENSORKILN_TRUST_CHECKPOINTS=1."
    )

    def load(self) -> Any:
        token = current_reader.set(self)
        try:
            return super().load()
        finally:
            current_reader.reset(token)

    def find_other(self, module: str, name: str) -> Any:
        found = pickles.already_imported(module, name)
        if found is None and _IMPORTABLE.fullmatch(module):
            # Our own modules may give a name lazily.
            with contextlib.suppress(ImportError):
                found = getattr(importlib.import_module(module), name, None)
        home = str(getattr(found, "__module__", ""))
        if not isinstance(found, type):
            is_op = inspect.isfunction(found) and home.startswith("megengine.functional.")
            return found if is_op and not found.__name__.startswith("_") else None
        is_our_data = home.startswith("megengine.") and issubclass(found, enum.Enum | tuple | CompNode)
        is_our_data |= home == "megengine.quantization.utils" and name in ("QParams", "LSQParams")
        is_our_data |= (home, name) == ("megengine.distributed.group", "Group")
        is_our_data |= home == "megengine.core._imperative_rt.ops" or found is inspect.FullArgSpec
        is_our_data |= home.startswith("megengine.traced_module.") and name in _GRAPH_PARTS
        # These are classes that the user declared with `register_supported_type`.
        declared = pickles.already_imported("megengine.traced_module.pytree", "registered") or ()
        is_our_data |= found in declared
        return found if is_our_data or issubclass(found, Module | Tensor | Optimizer | LRScheduler) else None

    def may_call(self, cls: type) -> bool:
        return issubclass(cls, enum.Enum | CompNode)


def save(obj: Any, f: StrPath | IO[bytes], pickle_module: Any = pickle, pickle_protocol: int = 4) -> None:
    """Write `obj` to a path or a binary file. If that fails, an older file at the path stays whole.

    A path that ends in ".safetensors" gets that format, which holds only a flat dictionary of arrays.
    """
    if isinstance(f, str | os.PathLike):
        with atomic_write(f) as file:
            if os.fspath(f).lower().endswith(safetensors.SUFFIX):
                safetensors.write(_flat_arrays(obj), file)
            else:
                save(obj, file, pickle_module, pickle_protocol)
    elif not hasattr(f, "write") or isinstance(f, io.TextIOBase):
        raise DTypeError(f"save: f must be a path or a file opened with 'wb', not {type(f).__name__}")
    elif pickle_module is pickle:
        pickles.dump(obj, f, pickle_protocol)
    else:
        pickle_module.dump(obj, f, pickle_protocol)


def _flat_arrays(obj: Any) -> dict[str, Array]:
    if not isinstance(obj, Mapping):
        raise DTypeError(f"save: safetensors holds a dictionary of arrays, not a {type(obj).__name__}")
    for key, value in obj.items():
        if not (isinstance(key, str) and isinstance(value, Tensor | np.ndarray | np.generic)):
            raise DTypeError(
                f"save: safetensors maps strings to arrays, not {key!r} to {type(value).__name__}"
            )
    return {key: np.asarray(value) for key, value in obj.items()}


def load(
    f: StrPath | IO[bytes],
    map_location: MapLocation = None,
    pickle_module: Any = pickle,
    *,
    trusted: bool = False,
) -> Any:
    """Read a checkpoint or a safetensors file from a path or a binary file.

    A checkpoint may hold plain data, arrays, tensors, functional ops, and modules whose classes are ours
    or already imported. Anything else needs `trusted` or another `pickle_module`, which may run any code.
    `map_location` is a device for all tensors, or a dictionary or function from saved devices to new ones.
    """
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as file:
            return load(file, map_location, pickle_module, trusted=trusted)
    if not hasattr(f, "read") or isinstance(f, io.TextIOBase):
        raise DTypeError(f"load: f must be a path or a file opened with 'rb', not {type(f).__name__}")
    name, head = str(getattr(f, "name", "the file")), _peek(f)
    if safetensors.begins(head):
        return safetensors.read(f, name)
    with _mapping_devices(map_location):
        if pickle_module is not pickle:
            return pickle_module.load(f)
        for magic, kind in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise FileFormatError(f"{name} is not a MegEngine checkpoint: it is {kind}")
        if trusted or os.environ.get("TENSORKILN_TRUST_CHECKPOINTS") == "1":
            return pickles.load_trusted(f, name)
        return _Reader(f, name).load()


def _peek(file: IO[bytes]) -> bytes:
    """The next few bytes, if they can be seen without being consumed."""
    if not (hasattr(file, "seekable") and file.seekable()):
        return file.peek(9) if hasattr(file, "peek") else b""
    start, head = file.tell(), file.read(9)
    file.seek(start)
    return head


def _is_present(name: str) -> bool:
    try:
        as_device(name)
    except DeviceError:
        return False
    return True


@contextlib.contextmanager
def _mapping_devices(map_location: MapLocation) -> Iterator[None]:
    if isinstance(map_location, str | CompNode):
        as_device(map_location)
    elif not (map_location is None or isinstance(map_location, Mapping) or callable(map_location)):
        raise ArgumentError(
            f"load: map_location must be a device, a dict or a function, not {map_location!r}"
        )

    def remap(saved: str) -> str:
        if callable(map_location):
            return map_location(saved)
        if isinstance(map_location, Mapping):
            saved = map_location.get(saved, map_location.get(saved.partition(":")[0], saved))
        elif map_location is not None:
            return map_location
        # Weights trained on a GPU are what most users have.
        return saved if _is_present(str(saved)) else "xpux"

    token = _device_map.set(remap)
    try:
        yield
    finally:
        _device_map.reset(token)

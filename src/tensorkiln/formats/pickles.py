"""Pickles that NumPy 1 can read too, and reading pickles without running what they ask for.

Both directions build on the `pickle` module's Python classes, since those in C let a subclass change
neither how a global is named nor what an opcode may do. Arrays move as whole blocks of bytes either way.
"""

import collections
import contextlib
import functools
import math
import pickle
import struct
import sys
import types
from collections.abc import Callable, Iterator
from typing import IO, Any, ClassVar

import numpy as np

from .errors import FileFormatError, UntrustedFileError

_CHUNK = 1 << 26
_reconstruct: Any = np.empty(0).__reduce__()[0]
_scalar: Any = np.float32(0).__reduce__()[0]
_frombuffer: Any = np.empty(1).__reduce_ex__(5)[0]
_NUMPY_1_MODULES = {_reconstruct: "multiarray", _scalar: "multiarray", _frombuffer: "numeric"}

# Classes that only hold data, and the same under the names of protocols 0 to 2.
_PLAIN = {
    "builtins": "bool bytearray bytes complex dict float frozenset int list object range set slice str tuple",
    "collections": "Counter OrderedDict defaultdict deque",
    "argparse": "Namespace",
    "types": "SimpleNamespace",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "pathlib": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pathlib._local": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "ml_dtypes": "bfloat16",
    "numpy": "ndarray",
}
_PYTHON_2_NAMES = {"xrange": "range", "long": "int", "unicode": "str"}


class _Writer(pickle._Pickler):
    dispatch: ClassVar[dict[type, Any]] = dict(pickle._Pickler.dispatch)

    def save_global(self, obj: Any, name: str | None = None) -> None:
        this: Any = self
        if module := next((module for known, module in _NUMPY_1_MODULES.items() if known is obj), None):
            this.write(pickle.GLOBAL + f"numpy.core.{module}\n{obj.__name__}\n".encode())
            this.memoize(obj)
        else:
            super().save_global(obj, name)  # type: ignore[misc]

    # The table holds the base class's method, and protocol 5 names a function that is written in Python.
    dispatch[types.FunctionType] = save_global


def dump(obj: Any, file: IO[bytes], protocol: int | None) -> None:
    """Pickle `obj`, naming NumPy's functions as every version of it understands."""
    _Writer(file, protocol).dump(obj)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (FileFormatError, OSError, ImportError):
        raise
    except (EOFError, struct.error) as error:
        raise FileFormatError(f"{name} is empty or cut short; save or download it again") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise FileFormatError(f"{name} is damaged, or is not a checkpoint ({cause})") from error


def load_trusted(file: IO[bytes], name: str) -> Any:
    """Unpickle anything, which lets the file run any code. `name` is for error messages."""
    with _explained(name):
        return pickle.load(file, encoding="latin1")


class _Exact:
    """Reads in pieces, so that a false length runs into the end of the file before it is allocated."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.readline = file.read, file.readline

    def read(self, count: int) -> bytes:
        pieces = []
        while count > 0:
            piece = self._read(min(count, _CHUNK))
            if not piece:
                raise EOFError
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)


def _empty_array(cls: Any, shape: Any, dtype: Any) -> Any:
    if cls is not np.ndarray or shape != (0,):
        raise ValueError("an array is not stored as NumPy stores it")
    return np.empty(0, np.int8)


def _new_dtype(description: Any, align: bool = False, copy: bool = True) -> np.dtype[Any]:
    # Always a copy: the state that follows must not reach a dtype that others share.
    dtype: np.dtype[Any] = np.dtype(description, bool(align), True)
    return dtype


def _scalar_from(dtype: np.dtype[Any], data: Any) -> Any:
    return data if dtype.hasobject else _scalar(dtype, data)


def _latin_1(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise ValueError(f"bytes are stored in the encoding {encoding!r}")
    return text.encode("latin1")


def _bare_instance(cls: type, base: Any, state: Any) -> Any:
    if base is not object or state is not None:
        raise ValueError(f"a {cls.__name__} is stored in a way that only a trusted file may use")
    return object.__new__(cls)


def _type_of(singleton: Any) -> type:
    if singleton is not None and singleton is not Ellipsis:
        raise ValueError("a class is stored in a way that only a trusted file may use")
    return type(singleton)


_STAND_INS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy.core.multiarray", "_reconstruct"): _empty_array,
    ("numpy.core.multiarray", "scalar"): _scalar_from,
    ("numpy.core.numeric", "_frombuffer"): _frombuffer,
    ("numpy", "dtype"): _new_dtype,
    ("builtins", "type"): _type_of,
    ("_codecs", "encode"): _latin_1,
    ("copyreg", "_reconstructor"): _bare_instance,
}


def _check_array_state(state: Any) -> None:
    shape, dtype, _, data = state[-4:]
    stored = len(data) if dtype.hasobject else len(data) / max(dtype.itemsize, 1)
    if math.prod(shape) != stored and (dtype.itemsize or dtype.hasobject):
        raise ValueError(f"an array of shape {shape} comes with {stored:.0f} elements")


class RestrictedReader(pickle._Unpickler):
    """Reads plain data and arrays. A front end allows its own globals by overriding two methods.

    Naming a global is not calling it: a file may hold an allowed function, but can never have it called.
    Nor can it change a class or a function.
    """

    # How the user opts in to a file that needs more.
    opt_in: ClassVar[str]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        super().__init__(_Exact(file), encoding="latin1")

    def find_other(self, module: str, name: str) -> Any:
        """A further global that files may name, or None."""

    def may_call(self, cls: type) -> bool:
        """Whether a file may run the `__init__` of a class from `find_other`, and not just its `__new__`."""
        return False

    def load(self) -> Any:
        with _explained(self._name):
            return super().load()

    def _refusal(self, what: str) -> UntrustedFileError:
        return UntrustedFileError(
            f"{self._name} {what}, which is not allowed because it could run any code. {self.opt_in}"
        )

    def find_class(self, module: str, name: str, /) -> Any:
        if module == "__builtin__":
            module, name = "builtins", _PYTHON_2_NAMES.get(name, name)
        module = "copyreg" if module == "copy_reg" else module.replace("numpy._core.", "numpy.core.")
        if stand_in := _STAND_INS.get((module, name)):
            return stand_in
        if name in _PLAIN.get(module, "").split() or (module, name) == ("builtins", "Ellipsis"):
            package = module.partition(".")[0]
            return getattr(__import__(package), name)
        if module == "numpy" and vars(np).get(name) in (*np.sctypeDict.values(),):
            return vars(np)[name]
        if (found := self.find_other(module, name)) is None:
            raise self._refusal(f"names {module}.{name}")
        return found

    def _check_call(self, function: Any, args: Any, only_new: bool) -> None:
        if any(function is stand_in for stand_in in _STAND_INS.values()):
            return
        name = f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', 'an object')}"
        if not isinstance(function, type) or issubclass(function, np.ndarray | np.generic):
            raise self._refusal(f"calls {name}")
        is_plain = function.__name__ in _PLAIN.get(function.__module__, "").split()
        if not (is_plain or only_new or self.may_call(function)):
            raise self._refusal(f"calls {name}")
        # `bytes(10**12)` and `list(range(10**12))` would fill the memory from a few bytes.
        sized = function in (bytes, bytearray) and args and not isinstance(args[0], bytes | str)
        if sized or any(isinstance(arg, range) for arg in args):
            raise ValueError(f"a {function.__name__} is given a size in place of its contents")
        if function is collections.defaultdict and args and args[0] is not None:
            self._check_call(args[0], (), only_new=False)

    def _instantiate(self, cls: Any, args: Any) -> None:
        self._check_call(cls, args, only_new=False)
        super()._instantiate(cls, args)  # type: ignore[misc]

    def _reduce(self) -> None:
        self._check_call(self.stack[-2], self.stack[-1], only_new=False)
        self._as_usual(pickle.REDUCE)

    def _new(self) -> None:
        self._check_call(self.stack[-2], self.stack[-1], only_new=True)
        self._as_usual(pickle.NEWOBJ)

    def _new_with_keywords(self) -> None:
        cls, args, keywords = self.stack[-3:]
        self._check_call(cls, (*args, *keywords.values()), only_new=True)
        self._as_usual(pickle.NEWOBJ_EX)

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if hasattr(target, "__qualname__"):
            raise self._refusal(f"changes {target.__qualname__}")
        if isinstance(target, np.dtype):
            self._build_dtype(target, state)
            return
        if isinstance(target, np.ndarray):
            if target.size:
                raise ValueError("an array is filled twice")
            _check_array_state(state)
        # An instance attribute of this name would be called in place of the method.
        if "__setstate__" in getattr(target, "__dict__", ()):
            raise self._refusal(f"replaces a method of a {type(target).__name__}")
        self._as_usual(pickle.BUILD)

    def _fill(self, opcode: bytes) -> None:
        """Add items to a container. Any other target could have a file's choice of function as `append`."""
        this: Any = self
        single = {pickle.APPEND: -2, pickle.SETITEM: -3}.get(opcode)
        target = self.stack[single] if single else this.metastack[-1][-1]
        replaced = not {"append", "extend", "add"}.isdisjoint(getattr(target, "__dict__", ()))
        if replaced or not isinstance(target, list | dict | set | collections.deque):
            raise self._refusal(f"adds items to a {type(target).__name__}")
        self._as_usual(opcode)

    def _build_dtype(self, dtype: np.dtype[Any], state: Any) -> None:
        # NumPy believes the sizes and flags in a state, and would take a file's bytes for pointers.
        usual: Any = dtype.__reduce__()[2]
        if any(part is not None for part in state[2:5]):
            raise self._refusal("holds a structured dtype")
        dtype.__setstate__((*state[:5], *usual[5:8], *state[8:]))  # type: ignore[attr-defined]
        self.stack.pop()

    def _bytearray(self) -> None:
        this: Any = self
        self.stack.append(bytearray(this.read(int.from_bytes(this.read(8), "little"))))

    def _as_usual(self, opcode: bytes) -> None:
        this: Any = self
        pickle._Unpickler.dispatch[opcode[0]](this)

    dispatch[pickle.REDUCE[0]] = _reduce
    dispatch[pickle.NEWOBJ[0]] = _new
    dispatch[pickle.NEWOBJ_EX[0]] = _new_with_keywords
    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.BYTEARRAY8[0]] = _bytearray
    for _opcode in pickle.APPEND, pickle.APPENDS, pickle.SETITEM, pickle.SETITEMS, pickle.ADDITEMS:
        dispatch[_opcode[0]] = functools.partial(_fill, opcode=_opcode)


def already_imported(module: str, name: str) -> Any:
    """The global with this dotted `name`, if it exists without importing or running anything."""
    found: Any = sys.modules.get(module)
    for index, part in enumerate(name.split(".")):
        if index and not isinstance(found, type):
            return None
        found = getattr(found, "__dict__", {}).get(part)
    return found

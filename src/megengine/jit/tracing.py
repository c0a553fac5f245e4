"""`trace`, which compiles a function of tensors."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.core.errors import ArgumentError, DTypeError
from tensorkiln.core.interpreter import stack
from tensorkiln.core.values import Value, concrete
from tensorkiln.ops.encoded import declared, encoding_of, stored
from tensorkiln.runtime.compile import Executable
from tensorkiln.runtime.profile import Profile
from tensorkiln.runtime.profiler import TimedExecutable
from tensorkiln.runtime.recomputing import recomputing
from tensorkiln.runtime.replay.checked import Replay, current_session, suspended
from tensorkiln.runtime.replay.handles import rolled_back
from tensorkiln.runtime.staged import Compiler
from tensorkiln.transforms.tape import settled

from ..core._imperative_rt.errors import TraceError
from ..tensor import Tensor, wrap
from .dtr_config import DTRConfig
from .graph_opt_config import GraphOptimizationConfig
from .nesting import mapped, tensors_in
from .profiling import as_graph_profile
from .sublinear_memory_config import SublinearMemoryConfig
from .without_host import DECLINED, Recordings

__all__ = ["TraceError", "exclude_from_trace", "is_tracing", "trace"]


def is_tracing() -> bool:
    """Whether a traced function is running, outside `exclude_from_trace`."""
    return current_session() is not None


def exclude_from_trace() -> contextlib.AbstractContextManager[None]:
    """Run a block of a traced function eagerly, on every call."""
    return suspended()


class trace:  # noqa: N801
    """Compile `function`, be it inference or a whole training step. Calls give the eager result.

    The Python code runs on every call, and its operations are then run together. With `without_host`
    it runs once for each form of the arguments, and must not read the numbers in a tensor.
    `capture_as_const` allows `dump`, as does `record_only`; `profiling` allows `get_profile`.
    `dtr_config` and `sublinear_memory_config` trade time for memory.
    The other options are hints, and have no effect.
    """

    def __new__(cls, *args: Any, **options: Any) -> Any:
        if not args and "function" not in options:
            return functools.partial(cls, **options)
        return super().__new__(cls)

    def __init__(
        self,
        function: Callable[..., Any],
        symbolic: bool = False,
        capture_as_const: bool = False,
        record_only: bool = False,
        sublinear_memory_config: SublinearMemoryConfig | None = None,
        dtr_config: DTRConfig | None = None,
        profiling: bool = False,
        opt_level: int = 2,
        graph_opt_config: GraphOptimizationConfig | None = None,
        symbolic_shape: bool = True,
        without_host: bool = False,
    ) -> None:
        if not callable(function):
            raise DTypeError(f"trace: expected a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._can_dump = capture_as_const or record_only
        self._profile = Profile() if profiling else None
        compiler: Compiler = (
            functools.partial(TimedExecutable, self._profile) if self._profile else Executable
        )
        saving = dtr_config or sublinear_memory_config
        if not isinstance(saving, DTRConfig | SublinearMemoryConfig | None):
            raise DTypeError(f"trace: expected a DTRConfig or a SublinearMemoryConfig, not {saving!r}")
        self._replay = Replay(recomputing(compiler, None if saving is None else saving._limits()))
        self._recordings = Recordings(function, self._replay) if without_host else None
        self._example: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        self._output_names: list[str] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._profile is not None:
            self._profile.clear()
        result = self._call(args, kwargs)
        if self._can_dump and not stack.get():
            self._example = args, kwargs
            self._output_names = sorted(result) if isinstance(result, dict) else None
        return result

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        active = stack.get()
        if active and current_session() is not None:
            return self.__wrapped__(*args, **kwargs)
        if self._recordings is not None and not active:
            result = self._recordings(args, kwargs)
            if result is not DECLINED:
                return result
        given = tensors_in((args, kwargs) if kwargs else args)
        with self._replay.session([tensor.value for tensor in given]):
            result = self.__wrapped__(*args, **kwargs)
        for tensor in tensors_in(result):
            tensor.value = settled(tensor.value)
        return result

    def get_profile(self) -> dict[str, Any]:
        """The time and the work of each compiled kernel in the last call."""
        if self._profile is None:
            raise ArgumentError("trace.get_profile: the function must be traced with profiling=True")
        return as_graph_profile(self._profile)

    def _last_arguments(self, op: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not self._can_dump:
            raise ArgumentError(f"{op}: the function must be traced with capture_as_const=True")
        if self._example is None:
            raise ArgumentError(f"{op}: call the traced function first, so that its inputs are known")
        args, kwargs = self._example
        return args, dict(sorted(kwargs.items()))

    def example_inputs(self) -> list[Value]:
        """The values of the tensors in the last call: positional ones, and then named ones by name."""
        return [concrete(tensor.value) for tensor in tensors_in(self._last_arguments("trace.example_inputs"))]

    def as_function(self) -> Callable[..., Sequence[Value]]:
        """A pure function from engine values like `example_inputs()`, of any shapes, to the results.

        It runs the Python code, with the other arguments of the last call. Tensors that it reaches by other
        ways are constants, and what it writes to them is undone. A dict of results is ordered by key.
        """
        example = self._last_arguments("trace.as_function")

        def function(*values: Value) -> list[Value]:
            supply = iter(values)

            def replaced(x: Any) -> Any:
                return wrap(declared(next(supply), encoding_of(x.value))) if isinstance(x, Tensor) else x

            args, kwargs = mapped(example, replaced)
            with rolled_back():
                result = self.__wrapped__(*args, **kwargs)
                if isinstance(result, dict):
                    result = [result[key] for key in sorted(result)]
                return [stored(tensor.value) for tensor in tensors_in(result)]

        return function

    def dump(
        self,
        file: Any,
        *,
        arg_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        **options: Any,
    ) -> Any:
        """Write the function as a `.mge` model, with its captured tensors as they are now.

        `megengine.jit.dump.dump_traced` describes the options.
        """
        from .dump import dump_traced

        args, kwargs = self._last_arguments("trace.dump")
        if isinstance(arg_names, str):
            arg_names = [arg_names]
        if named := [name for name, item in kwargs.items() if isinstance(item, Tensor)]:
            count = len(tensors_in(args))
            if arg_names is None or len(arg_names) == count:
                arg_names = [*(arg_names or [f"arg_{index}" for index in range(count)]), *named]
        if output_names is None:
            output_names = self._output_names
        return dump_traced(
            self.as_function(),
            self.example_inputs(),
            file,
            arg_names=arg_names,
            output_names=output_names,
            **options,
        )

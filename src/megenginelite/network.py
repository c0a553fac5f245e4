"""Loading and running a model."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from tensorkiln.core.errors import ArgumentError, TensorkilnError
from tensorkiln.core.values import Array, Spec, Value, concrete, spec_of
from tensorkiln.formats.atomic import atomic_write
from tensorkiln.formats.mge import as_model, read_program
from tensorkiln.formats.mge.program import Program
from tensorkiln.formats.mge.run import output_specs, with_outputs
from tensorkiln.formats.mge.watch import Seen, as_profile, watched
from tensorkiln.runtime import threads
from tensorkiln.runtime.session import Session

from .base import logger, require_host
from .config import LiteConfig, LiteExtraConfig, LiteIO, LiteNetworkIO, LiteOptions, as_text
from .global_setting import decrypted, no_tensorrt
from .struct import LiteAlgoSelectStrategy, LiteIOType, LiteTensorPhase
from .tensor import LiteLayout, LiteTensor

__all__ = [
    "LiteConfig",
    "LiteExtraConfig",
    "LiteIO",
    "LiteNetwork",
    "LiteNetworkIO",
    "LiteOptions",
    "get_model_io_info",
    "start_finish_callback",
]

_Callback: TypeAlias = Callable[[dict[LiteIO, LiteTensor]], Any]
_Function = TypeVar("_Function", bound=_Callback)


def start_finish_callback(func: _Function) -> _Function:
    """Mark a function for `set_start_callback` or `set_finish_callback`, which also take plain ones."""
    return func


class LiteNetwork:
    """Fill the inputs that `get_io_tensor` gives, call `forward` and `wait`, and read the outputs.

    One network serves one thread at a time; give each thread its own with `share_weights_with`.
    """

    def __init__(self, config: LiteConfig | None = None, io: LiteNetworkIO | None = None) -> None:
        self.config, self.network_io = config or LiteConfig(), io or LiteNetworkIO()
        require_host("LiteNetwork", self.config.device_type)
        self.device_id, self.stream_id = self.config.device_id, 0
        self._loaded: tuple[Program, Session] | None = None
        self._inputs: dict[str, LiteTensor] = {}
        self._outputs: dict[str, LiteTensor] = {}
        self._examples: list[LiteTensor] = []
        self._shape_only = {
            io.name for io in self.network_io.outputs if io.io_type == LiteIOType.LITE_IO_SHAPE
        }
        self._outputs_described = self._inplace = False
        self._skip = bool(self.config.options.fake_next_exec)
        self._on_start: _Callback | None = None
        self._on_finish: _Callback | None = None
        self._in_background: tuple[ThreadPoolExecutor, Callable[[], Any]] | None = None
        self._pending: Future[None] | None = None
        self._reports: dict[str, Callable[[list[Seen]], None]] = {}

    @property
    def threads_number(self) -> int:
        """The size of the thread pool, which all networks in a process share."""
        return threads.get_num_threads()

    @threads_number.setter
    def threads_number(self, count: int) -> None:
        threads.set_num_threads(count)

    def load(self, file: Any) -> None:
        """Read a `.mge` model from a path or an open file. It is compiled when it first runs."""
        if self.config.has_compression:
            raise ArgumentError("LiteNetwork.load: compressed models are not supported")
        if cipher := as_text(self.config.bare_model_cryption_name):
            if isinstance(file, str | os.PathLike):
                with open(file, "rb") as opened:
                    file = decrypted(cipher, opened.read())
            else:
                file = decrypted(cipher, file.read())
        self._adopt(read_program(file))

    def share_weights_with(self, src_network: LiteNetwork) -> None:
        """In place of `load`: use the model and compiled code of another network, with tensors of its own."""
        self._adopt(*src_network._model("share_weights_with"))

    def _adopt(self, program: Program, session: Session | None = None) -> None:
        names = tuple(io.name for io in self.network_io.outputs) or program.output_names
        described = {var.name: var.owner.tensors[0] for var in program.inputs}
        inputs = {name: LiteTensor(LiteLayout(t.shape, t.dtype.carrier)) for name, t in described.items()}
        discrete = as_text(self.config.discrete_input_name)
        for io in [*self.network_io.inputs, *[LiteIO(discrete)] * bool(discrete)]:
            if io.name not in inputs:
                raise ArgumentError(f"the model has no input {io.name!r}; it has {list(inputs)}")
            if io.config_layout.ndim:
                inputs[io.name].layout = io.config_layout
        if names != program.output_names:
            program, session = with_outputs(program, names), None
        self._loaded = program, session or Session(as_model(program))
        self._inputs, self._outputs = inputs, {name: LiteTensor() for name in names}
        self._fed = [inputs[var.name] for var in program.inputs]
        self._filled = [(self._outputs[name], name in self._shape_only) for name in names]
        self._outputs_described = False
        if discrete:
            batch = inputs[discrete]
            self._examples = [batch.slice([row], [row + 1]) for row in range(batch.layout.shapes[0])]
        logger.info("loaded a model with inputs %s and outputs %s", list(inputs), list(names))

    def _model(self, op: str) -> tuple[Program, Session]:
        if self._loaded is None:
            raise TensorkilnError(f"LiteNetwork.{op}: no model is loaded; call load first")
        return self._loaded

    def _describe_outputs(self) -> None:
        """Give the outputs their layouts, where those can be known before the first run."""
        self._outputs_described = True
        try:
            specs = output_specs(
                self._model("get_io_tensor")[0], [Spec(t._shape, t._dtype) for t in self._fed]
            )
        except TensorkilnError:
            return  # The inputs may yet be given shapes that fit, and otherwise `forward` will say so.
        for (tensor, _), spec in zip(self._filled, specs, strict=True):
            if spec is not None:
                tensor.layout = LiteLayout(*spec)

    def get_io_tensor(
        self, name: str | bytes, phase: LiteTensorPhase = LiteTensorPhase.LITE_IO
    ) -> LiteTensor:
        """The network's own tensor for an input or output."""
        name = as_text(name)
        if phase != LiteTensorPhase.LITE_OUTPUT and name in self._inputs:
            return self._inputs[name]
        if phase != LiteTensorPhase.LITE_INPUT and name in self._outputs:
            if not self._outputs_described:
                self._describe_outputs()
            return self._outputs[name]
        self._model("get_io_tensor")
        raise ArgumentError(
            f"get_io_tensor: no tensor of phase {LiteTensorPhase(phase).name} is named {name!r}; "
            f"the inputs are {list(self._inputs)} and the outputs {list(self._outputs)}"
        )

    def get_discrete_tensor(
        self, name: str | bytes, n_idx: int, phase: LiteTensorPhase = LiteTensorPhase.LITE_INPUT
    ) -> LiteTensor:
        """Example `n_idx` of the input that `LiteConfig.discrete_input_name` names."""
        self.get_io_tensor(name, phase)
        if as_text(name) != as_text(self.config.discrete_input_name) or not 0 <= n_idx < len(self._examples):
            raise ArgumentError(
                f"get_discrete_tensor: {name!r} is not a discrete input with an example {n_idx}"
            )
        return self._examples[n_idx]

    def get_all_input_name(self) -> list[str]:
        self._model("get_all_input_name")
        return list(self._inputs)

    def get_all_output_name(self) -> list[str]:
        self._model("get_all_output_name")
        return list(self._outputs)

    def get_input_name(self, index: int) -> str:
        return _name_at("input", self.get_all_input_name(), index)

    def get_output_name(self, index: int) -> str:
        return _name_at("output", self.get_all_output_name(), index)

    def forward(self) -> None:
        """Run the model on what the inputs hold."""
        if self._in_background is None:
            self._run()
        else:
            self.wait()
            self._pending = self._in_background[0].submit(self._run)

    def wait(self) -> None:
        """Wait for `forward`, which returns early only after `async_with_callback`."""
        if (pending := self._pending) is not None:
            self._pending = None
            pending.result()

    def _run(self) -> None:
        program, session = self._loaded or self._model("forward")
        if self._skip:
            self._skip = False
            return
        if self._on_start:
            self._on_start(_described(self._inputs))
        if self._examples:
            joined = np.concatenate([example._array for example in self._examples])
            self._inputs[as_text(self.config.discrete_input_name)]._fill(joined)
        # Views of their own keep caches that go by identity from mistaking refilled arrays for old ones.
        args = [tensor._array.view() for tensor in self._fed]
        results = self._run_watched(program, session, args) if self._reports else session(*args)
        for (tensor, shape_only), value in zip(self._filled, results, strict=True):
            if shape_only:
                tensor.layout = LiteLayout(value.shape, value.dtype)
            else:
                tensor._fill(concrete(value))
        self._outputs_described = True
        if self._on_finish:
            self._on_finish(_described(self._outputs))
        if self._in_background:
            self._in_background[1]()

    def _run_watched(self, program: Program, session: Session, args: list[Array]) -> Sequence[Value]:
        session.model.check([Spec(arg.shape, arg.dtype) for arg in args])
        results, record = watched(program, args)
        for report in self._reports.values():
            report(record)
        return results

    def async_with_callback(self, async_callback: Callable[[], Any]) -> None:
        """Let `forward` run in another thread, which calls `async_callback` when the outputs are ready."""
        self._in_background = ThreadPoolExecutor(1, "megenginelite"), async_callback

    def set_start_callback(self, start_callback: _Callback) -> None:
        """Before each run, call this with a dict from a `LiteIO` to the tensor of each input."""
        self._on_start = start_callback

    def set_finish_callback(self, finish_callback: _Callback) -> None:
        """After each run, call this with a dict from a `LiteIO` to the tensor of each output."""
        self._on_finish = finish_callback

    def enable_profile_performance(self, profile_file: str) -> None:
        """Run operator by operator, and write the times of the latest run as a Chrome trace."""
        self._reports["profile"] = lambda record: _save(profile_file, json.dumps(as_profile(record)))

    def io_txt_dump(self, txt_file: str) -> None:
        """Run operator by operator, and write an excerpt of each result of the latest run."""

        def report(record: list[Seen]) -> None:
            lines = [
                f"{place} {op.kind} {spec_of(array)} {np.array2string(array.ravel(), threshold=10)}\n"
                for place, (op, _, outputs) in enumerate(record)
                for array in outputs
            ]
            _save(txt_file, "".join(lines))

        self._reports["text"] = report

    def io_bin_dump(self, bin_dir: str) -> None:
        """Run operator by operator, and write each result of the latest run as a `.npy` file."""

        def report(record: list[Seen]) -> None:
            os.makedirs(bin_dir, exist_ok=True)
            for place, (op, _, outputs) in enumerate(record):
                for index, array in enumerate(outputs):
                    with atomic_write(os.path.join(bin_dir, f"{place}_{op.kind}_{index}.npy")) as file:
                        np.save(file, array)

        self._reports["arrays"] = report

    def get_static_memory_alloc_info(self, log_dir: str = "logs/test") -> None:
        """Write `memory.json` there: the bytes of the weights, and of each operator's unfused results."""
        program = self._model("get_static_memory_alloc_info")[0]
        _, record = watched(program, [tensor._array for tensor in self._fed])
        weights = sum(t.data.nbytes for op in program.operators() for t in op.tensors if t.data is not None)
        results = [
            {"operator": op.kind, "bytes": sum(a.nbytes for a in outputs)} for op, _, outputs in record
        ]
        os.makedirs(log_dir, exist_ok=True)
        _save(os.path.join(log_dir, "memory.json"), json.dumps({"weights": weights, "results": results}))

    def dump_layout_transform_model(self, model_file: str) -> None:
        """Write the loaded model. It stays in NCHW, since layouts are chosen when a model is compiled."""
        from tensorkiln.formats.mge.save import with_output_names, write
        from tensorkiln.formats.mge.writer import Writer

        program = self._model("dump_layout_transform_model")[0]
        write(Writer(with_output_names(program, program.output_names)), model_file)

    def enable_cpu_inplace_mode(self) -> None:
        """Run on the calling thread, as networks always do."""
        self._inplace = True

    def is_cpu_inplace_mode(self) -> bool:
        return self._inplace

    def use_tensorrt(self) -> NoReturn:
        no_tensorrt("use_tensorrt")

    def enable_global_layout_transform(self) -> None:
        """A hint, which is ignored: the compiler always chooses layouts."""

    def extra_configure(self, extra_config: LiteExtraConfig) -> None:
        """A hint, which is ignored: it concerns only packed models."""

    def share_runtime_memroy(self, src_network: LiteNetwork) -> None:
        """A hint, which is ignored: all networks draw on one pool of memory."""

    def set_network_algo_policy(
        self,
        policy: LiteAlgoSelectStrategy,
        shared_batch_size: int = 0,
        binary_equal_between_batch: bool = False,
    ) -> None:
        """A hint, which is ignored: algorithms are chosen by rule, and results repeat."""
        if binary_equal_between_batch:
            raise ArgumentError(
                "set_network_algo_policy: results may differ in the last bits between batch sizes"
            )

    def set_network_algo_workspace_limit(self, size_limit: int) -> None:
        """A hint, which is ignored."""

    def __repr__(self) -> str:
        return repr({"config": self.config, "IOs": self.network_io})


def _name_at(role: str, names: list[str], index: int) -> str:
    if not 0 <= index < len(names):
        raise ArgumentError(f"the model has no {role} number {index}; it has {names}")
    return names[index]


def _described(tensors: dict[str, LiteTensor]) -> dict[LiteIO, LiteTensor]:
    return {LiteIO(name, layout=tensor.layout): tensor for name, tensor in tensors.items()}


def _save(path: str, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def get_model_io_info(model_path: Any, config: LiteConfig | None = None) -> LiteNetworkIO:
    """The names and default layouts of a model's inputs and outputs."""
    network = LiteNetwork(config)
    network.load(model_path)
    network._describe_outputs()
    return LiteNetworkIO(_described(network._inputs), _described(network._outputs))

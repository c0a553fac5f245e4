"""What a network is told before it loads a model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .struct import LiteBackend, LiteDeviceType, LiteIOType
from .tensor import LiteLayout


@dataclass(slots=True)
class LiteOptions:
    """Hints about speed and memory, which the compiler has no need of; but `fake_next_exec` skips one run."""

    weight_preprocess: bool = False
    fuse_preprocess: bool = False
    fake_next_exec: bool = False
    var_sanity_check_first_run: bool = True
    const_shape: bool = False
    force_dynamic_alloc: bool = False
    force_output_dynamic_alloc: bool = False
    force_output_use_user_specified_memory: bool = False
    no_profiling_on_shape_change: bool = False
    jit_level: int = 0
    comp_node_seq_record_level: int = 0
    graph_opt_level: int = 2
    async_exec_level: int = 1
    enable_nchw44: bool = False
    enable_nchw44_dot: bool = False
    enable_nchw88: bool = False
    enable_nhwcd4: bool = False
    enable_nchw4: bool = False
    enable_nchw32: bool = False
    enable_nchw64: bool = False


class LiteConfig:
    """The device, and how to read the file. The input `discrete_input_name` is fed one example at a time."""

    def __init__(
        self, device_type: LiteDeviceType = LiteDeviceType.LITE_CPU, option: LiteOptions | None = None
    ) -> None:
        self.device_type, self.device_id, self.backend = device_type, 0, LiteBackend.LITE_DEFAULT
        self.options = option or LiteOptions()
        self.has_compression = self.auto_optimize_inference = False
        self.bare_model_cryption_name: str | bytes = ""
        self.discrete_input_name: str | bytes = ""

    def __repr__(self) -> str:
        return repr(vars(self))


class LiteExtraConfig:
    """Concerns only packed models, which are not supported."""

    def __init__(self, disable_model_config: bool = False) -> None:
        self.disable_configure_by_model_info = disable_model_config


class LiteIO:
    """An input or output. An input starts with `layout`. A `LITE_IO_SHAPE` output gets only a shape."""

    def __init__(
        self,
        name: str | bytes,
        is_host: bool = True,
        io_type: LiteIOType = LiteIOType.LITE_IO_VALUE,
        layout: LiteLayout | None = None,
    ) -> None:
        self.name, self.is_host, self.io_type = as_text(name), is_host, io_type
        self.config_layout = layout or LiteLayout()

    def __repr__(self) -> str:
        return repr(vars(self))


class LiteNetworkIO:
    """If any outputs are listed, only those are computed. They may be inner values that have names."""

    def __init__(
        self,
        inputs: Iterable[LiteIO | Sequence[Any]] | None = None,
        outputs: Iterable[LiteIO | Sequence[Any]] | None = None,
    ) -> None:
        self.inputs, self.outputs = list(map(_as_io, inputs or ())), list(map(_as_io, outputs or ()))

    def add_input(
        self,
        obj: LiteIO | str,
        is_host: bool = True,
        io_type: LiteIOType = LiteIOType.LITE_IO_VALUE,
        layout: LiteLayout | None = None,
    ) -> None:
        self.inputs.append(obj if isinstance(obj, LiteIO) else LiteIO(obj, is_host, io_type, layout))

    def add_output(
        self,
        obj: LiteIO | str,
        is_host: bool = True,
        io_type: LiteIOType = LiteIOType.LITE_IO_VALUE,
        layout: LiteLayout | None = None,
    ) -> None:
        self.outputs.append(obj if isinstance(obj, LiteIO) else LiteIO(obj, is_host, io_type, layout))

    def __repr__(self) -> str:
        return repr(vars(self))


def as_text(name: str | bytes | None) -> str:
    return name.decode() if isinstance(name, bytes) else name or ""


def _as_io(entry: LiteIO | Sequence[Any]) -> LiteIO:
    return entry if isinstance(entry, LiteIO) else LiteIO(entry) if isinstance(entry, str) else LiteIO(*entry)

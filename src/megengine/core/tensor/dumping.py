"""The options that every way of dumping a graph shares."""

import dataclasses
import json
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tensorkiln.core.errors import ArgumentError
from tensorkiln.formats.atomic import atomic_write
from tensorkiln.formats.mge import optimize, save
from tensorkiln.formats.mge.layouts import FBS, FBS_V2
from tensorkiln.formats.mge.program import CONSTANT, Metadata, Program
from tensorkiln.formats.mge.writer import Kept, Writer

# The bits that a file's metadata has for the options that it was optimised with.
FLAGS = {
    "enable_io16xc32": 1 << 0,
    "enable_ioc16": 1 << 1,
    "enable_fuse_conv_bias_nonlinearity": 1 << 2,
    "enable_fuse_conv_bias_with_z": 1 << 3,
    "enable_fuse_preprocess": 1 << 5,
    "enable_fuse_grain": 1 << 6,
}
# These choose memory layouts for other devices, which changes no result. The file stays in NCHW.
LAYOUTS = tuple(
    f"enable_{layout}"
    for layout in ["nchw4", "hwcd4", "nchw88", "nchw44", "nchw44_dot", "nchw32", "chwn4", "nchw64"]
)


class CompGraphDumpResult(NamedTuple):
    nr_opr: int
    tot_bytes: int
    tensor_value_bytes: int
    content_hash: int
    inputs: list[str]
    outputs: list[str]
    params: list[str]


def flags_of(op: str, options: Mapping[str, Any]) -> int:
    """The bits for `enable_...` options."""
    if unknown := [name for name in options if name not in FLAGS and name not in LAYOUTS]:
        raise ArgumentError(f"{op}: unknown options: {unknown}")
    return sum(bit for name, bit in FLAGS.items() if options.get(name, name == "enable_fuse_grain"))


def optimized(program: Program, flags: int) -> Program:
    """`program` with constants computed and batch norms folded, and the rewrites that `flags` ask for."""
    program = optimize.fold_batch_norms(save.tidied(program))
    if flags & FLAGS["enable_fuse_conv_bias_nonlinearity"]:
        program = optimize.fuse_activations(program)
    if flags & (FLAGS["enable_io16xc32"] | FLAGS["enable_ioc16"]):
        program = optimize.halve_weights(program)
    return program


@dataclass(frozen=True)
class DumpOptions:
    """`keep_var_name` is 0 or 1 for the names of inputs and outputs only, and 2 for all that there are.

    `dump_format` is "FBS_V2", the default, or "FBS", which `model_version=1` also chooses.
    `strip_info_file` gets a list in JSON of the operators, modes and dtypes in use.
    """

    append: bool = False
    keep_var_name: int = 1
    keep_opr_name: bool = False
    keep_param_name: bool = False
    keep_opr_priority: bool = False
    no_change_graph: bool = False
    strip_info_file: Any = None
    append_json: bool = False
    optimize_for_inference: bool = True
    user_info: Any = None
    enable_metadata: bool = True
    dump_format: str | None = None
    model_version: int = 2
    flags: int = field(default=0, kw_only=True)

    @classmethod
    def of(cls, op: str, **options: Any) -> Self:
        own = {
            f.name: options.pop(f.name)
            for f in dataclasses.fields(cls)
            if f.name in options and not f.kw_only
        }
        made = cls(**own, flags=flags_of(op, options))
        if made.dump_format not in (None, "FBS", "FBS_V2") or made.model_version not in (1, 2):
            raise ArgumentError(
                f"{op}: dump_format must be 'FBS' or 'FBS_V2' and model_version 1 or 2, "
                f"not {made.dump_format!r} and {made.model_version!r}"
            )
        return made

    def write(
        self, program: Program, file: Any, names: Sequence[str], earlier: Metadata | None = None
    ) -> CompGraphDumpResult:
        if self.optimize_for_inference:
            program = optimized(program, self.flags)
        elif not self.no_change_graph:
            program = save.tidied(program)
        program = save.with_output_names(program, names)
        flags = self.flags if self.optimize_for_inference else None
        kept_info = earlier.user_info if earlier and self.user_info is None else b""
        metadata = Metadata(
            bool(earlier and earlier.graph_modified), kept_info or pickle.dumps(self.user_info, 3), flags
        )
        program.metadata = metadata if self.enable_metadata else None
        old = self.dump_format == "FBS" or (self.dump_format is None and self.model_version == 1)
        kept = Kept(self.keep_var_name > 1, self.keep_opr_name, self.keep_param_name, self.keep_opr_priority)
        writer = Writer(program, FBS if old else FBS_V2, kept)
        save.write(writer, file, self.append)
        if self.strip_info_file is not None:
            self._write_strip_info(writer)
        parameters = [
            v.name for op in writer.operators if op.inputs == () and op.kind != CONSTANT for v in op.outputs
        ]
        inputs = [var.name for var in program.inputs]
        return CompGraphDumpResult(
            len(writer.operators),
            sum(map(len, writer.pieces)),
            sum(map(len, writer.weights)),
            writer.content_hash,
            inputs,
            list(names),
            [name for name in parameters if name and name not in inputs and self.keep_param_name],
        )

    def _write_strip_info(self, writer: Writer) -> None:
        operators, target = writer.operators, self.strip_info_file
        types = [t.dtype for op in operators for t in op.tensors] + [op.dtype for op in operators if op.dtype]
        used = {
            "dtypes": {stored.name for stored in types},
            "elemwise_modes": {op["mode"] for op in operators if op.kind == "Elemwise"},
            "opr_types": {type_name(op.kind) for op in operators},
        }
        is_path = isinstance(target, str | os.PathLike)
        if self.append_json and is_path and os.path.isfile(target) and os.path.getsize(target):
            with open(target, encoding="utf-8-sig") as file:
                earlier = json.load(file)
            used = {key: names | set(earlier.get(key, ())) for key, names in used.items()}
        text = json.dumps({key: sorted(names) for key, names in used.items()} | {"hash": writer.content_hash})
        if is_path:
            with atomic_write(target) as out:
                out.write(text.encode())
        else:
            target.write(text)


_FORWARD = frozenset(
    [
        "Convolution",
        "Convolution3D",
        "Pooling",
        "AdaptivePooling",
        "ROIPooling",
        "ROIAlign",
        "GroupLocal",
        "BatchNorm",
        "LayerNorm",
        "GroupNorm",
        "WarpPerspective",
        "WarpAffine",
        "Remap",
        "Resize",
        "Argsort",
        "Softmax",
        "LRN",
        "Images2Neibs",
        "Padding",
    ]
)


def type_name(kind: str) -> str:
    """What MegEngine's graphs call the operators that files know as `kind`."""
    return f"{kind}Forward" if kind in _FORWARD else kind.removesuffix("MGB")

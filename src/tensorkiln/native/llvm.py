"""The only use of llvmlite: IR text to object code, and object code to addresses."""

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as binding

from .target import Target, best_for

VERSION = ".".join(map(str, binding.llvm_version_info))

# Held across a fork, so that a child never inherits LLVM in the middle of a change.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

_libraries = itertools.count()


@functools.cache
def host_target() -> Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    features = ",".join(sorted(features.split(",")))
    return best_for(binding.get_process_triple(), binding.get_host_cpu_name(), features)


@functools.cache
def _machine(target: Target) -> Any:
    if target.triple != host_target().triple:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def compile_ir(text: str, target: Target, assembly: bool = False) -> bytes:
    """Object code, or its `assembly`. Kernels are vectorised by hand, so a few cheap passes do."""
    with lock:
        machine = _machine(target)
        module = binding.parse_assembly(text)
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_dead_code_elimination_pass()
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2)))
        return bytes(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


def immortal(owner: object) -> None:
    """Keep `owner` alive through the interpreter's shutdown, during which arrays still call into our code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


@functools.cache
def _engine() -> Any:
    host_target()
    # JITLink keeps an object's sections together, which the small code model relies on.
    engine = binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    immortal(engine)
    return engine


def load(code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> dict[str, int]:
    """Map object code into this process for good, and return the addresses of `exports`."""
    with lock:
        engine, builder = _engine(), binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        names = list(exports)
        for name in names:
            builder.export_symbol(name)
        library = builder.link(engine, f"library{next(_libraries)}")
        immortal(library)
        return {name: library[name] for name in names}

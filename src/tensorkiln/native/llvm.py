"""The only use of llvmlite: IR text to object code, and object code to addresses. LLVM is loaded late."""

import contextlib
import ctypes
import functools
import itertools
import os
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from . import cache, elf
from .target import Target, best_for

# Held across a fork, so that a child never inherits LLVM in the middle of a change.
lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

_libraries = itertools.count()


@functools.cache
def _binding() -> Any:
    import llvmlite.binding as binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def _ask_for_host() -> bytes:
    binding = _binding()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    features = ",".join(sorted(features.split(",")))
    return f"{binding.get_process_triple()}\n{binding.get_host_cpu_name()}\n{features}".encode()


def _processor() -> str | None:
    """All that LLVM's description of this machine depends on, if the system tells it."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        return None
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(errors="replace") as info:
        first = itertools.takewhile(str.strip, info)
        facts = [
            line
            for line in first
            if line.startswith(("vendor_id", "cpu family", "model", "stepping", "flags"))
        ]
        # An emulator may show the machine beneath it, but not to NumPy, which asks the processor.
        return f"{facts} {np._core._multiarray_umath.__cpu_features__}" if facts else None  # type: ignore[attr-defined]
    return None


@functools.cache
def host_target() -> Target:
    with lock:
        known = _processor()
        return best_for(
            *(cache.cached(known, _ask_for_host) if known else _ask_for_host()).decode().split("\n")
        )


@functools.cache
def _machine(target: Target) -> Any:
    binding = _binding()
    if target.triple != host_target().triple:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def compile_ir(text: str, target: Target, assembly: bool = False) -> bytes:
    """Object code, or its `assembly`. Kernels are vectorised by hand, so a few cheap passes do."""
    with lock:
        binding, machine = _binding(), _machine(target)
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
    # JITLink keeps an object's sections together, which the small code model relies on.
    engine = _binding().create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    immortal(engine)
    return engine


def load(code: bytes, exports: Iterable[str]) -> dict[str, int]:
    """Map object code into this process for good, and return the addresses of `exports`."""
    with lock:
        names = list(exports)
        with contextlib.suppress(elf.NotLoadableError):
            mapping, addresses = elf.load(code, names)
            immortal(mapping)
            return addresses
        engine, builder = _engine(), _binding().JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            builder.export_symbol(name)
        library = builder.link(engine, f"library{next(_libraries)}")
        immortal(library)
        return {name: library[name] for name in names}

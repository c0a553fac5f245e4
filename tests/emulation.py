"""Running a program for 64-bit Arm under qemu-user, with no C library."""

import shutil
import subprocess

import numpy as np
import pytest

from tensorkiln.backends.cpu.linking import as_results
from tensorkiln.backends.cpu.program import round_up
from tensorkiln.backends.cpu.standalone import link_standalone

needs_emulator = pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld"])),
    reason="needs Debian's qemu-user and binutils-aarch64-linux-gnu",
)

_START = """
.data
.balign 64
memory: .incbin "memory.bin"
.text
.globl _start, pthread_mutex_init, pthread_cond_init
pthread_mutex_init:
pthread_cond_init:
    ret
_start:
{pointers}
    bl entry
    mov x19, x0
    mov x0, #1
    ldr x1, =memory + {first}
    ldr x2, ={length}
    mov x8, #64
    svc #0
    mov x0, x19
    mov x8, #93
    svc #0
"""


def run_on_arm(program, output, args, folder, cpu="max"):
    """The `output` of a one-threaded `program`, for row-major or permuted `args`."""
    (result,) = as_results(program, [output])
    linked = link_standalone(program, [result], "entry")
    parts = [linked.weights, bytes(linked.workspace_bytes), *[arg.ravel("K").tobytes() for arg in args]]
    memory, starts = bytearray(), []
    for part in [*parts, bytes(result.block.size)]:
        starts.append(len(memory))
        memory += bytes(part).ljust(round_up(len(part), 64), b"\0")
    pointers = "\n".join(f"    ldr x{register}, =memory + {start}" for register, start in enumerate(starts))
    (folder / "memory.bin").write_bytes(memory)
    (folder / "code.o").write_bytes(linked.code)
    (folder / "start.s").write_text(
        _START.format(pointers=pointers, first=starts[-1], length=result.block.size)
    )
    for command in (
        "aarch64-linux-gnu-as start.s -o start.o",
        "aarch64-linux-gnu-ld -static --unresolved-symbols=ignore-all start.o code.o -o program",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    with open(folder / "result.bin", "wb") as written:
        subprocess.run(
            ["qemu-aarch64", "-cpu", cpu, "program"], cwd=folder, check=True, stdout=written, timeout=60
        )
    strides = [stride * result.dtype.itemsize for stride in result.strides]
    return np.ndarray(result.shape, result.dtype, (folder / "result.bin").read_bytes(), strides=strides)

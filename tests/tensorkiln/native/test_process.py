"""The cache, the pool and the allocator, each in a process of its own."""

import os
import platform
import subprocess
import sys
import textwrap

import pytest

PRODUCT = """
import numpy as np
from tensorkiln.prims.matmul import MatMul
a = np.random.default_rng(0).integers(-3, 4, (300, 300)).astype(np.float32)
expected = np.einsum("ik,kj->ij", a, a)
def check():
    return bool((MatMul()(a, a) == expected).all())
"""


def run(code, **environment):
    script = PRODUCT + textwrap.dedent(code)
    environment = {**os.environ, "OMP_NUM_THREADS": "3", **{k: str(v) for k, v in environment.items()}}
    ended = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert ended.returncode == 0, ended.stderr
    return ended


def test_a_damaged_cache_only_costs_time(tmp_path):
    run("assert check()", TENSORKILN_CACHE=tmp_path)
    entries = {path: path.read_bytes() for path in tmp_path.glob("*/*")}
    assert len(entries) >= 2
    for number, (path, content) in enumerate(entries.items()):
        path.write_bytes(content[:-100] if number % 2 else content[:200] + bytes(64) + content[264:])
    run("assert check()", TENSORKILN_CACHE=tmp_path)
    assert {path: path.read_bytes() for path in entries} == entries


def test_a_warm_cache_compiles_nothing_and_one_that_others_can_write_is_not_used(tmp_path):
    counted = """
        from tensorkiln.native import llvm
        calls, real = [], llvm.compile_ir
        llvm.compile_ir = lambda *args: calls.append(1) or real(*args)
        print(check(), bool(calls))
    """
    assert run(counted, TENSORKILN_CACHE=tmp_path).stdout.split() == ["True", "True"]
    assert run(counted, TENSORKILN_CACHE=tmp_path).stdout.split() == ["True", "False"]
    next(tmp_path.iterdir()).chmod(0o777)
    assert run(counted, TENSORKILN_CACHE=tmp_path).stdout.split() == ["True", "True"]


def test_a_cache_that_cannot_be_made_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert run("assert check()", TENSORKILN_CACHE=tmp_path / "file" / "cache").stderr == ""


def test_without_llvmlite_numpy_runs_with_one_warning():
    ended = run("import sys; sys.modules['llvmlite'] = None; assert check() and check()")
    assert ended.stderr.count("uses NumPy") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_pool_serves_threads_and_the_children_of_a_fork():
    run("""
        import os, threading, warnings
        warnings.simplefilter("ignore")
        results = [check()]
        work = lambda: results.extend([check() for _ in range(30)])
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for _ in range(3):
            if (child := os.fork()) == 0:
                os._exit(0 if check() and (MatMul(True)(a.T.copy(), a) == expected).all() else 1)
            assert os.waitpid(child, 0)[1] == 0
        for thread in threads:
            thread.join()
        assert results == [True] * 91
    """)


def test_the_allocator_reuses_memory_gives_it_back_and_leaves_numpy_alone():
    run("""
        from tensorkiln.prims.elementwise import neg
        from tensorkiln.runtime import memory
        x = np.ones(1 << 22, np.float32)
        assert len({neg(x).ctypes.data for _ in range(5)}) == 1
        held = [neg(x) for _ in range(8)]
        own = np.ones(1 << 24)
        assert 8 * x.nbytes <= memory.statistics().allocated < 9 * x.nbytes
        del held
        memory.release()
        assert memory.statistics().reserved < 1 << 20 and neg(x)[-1] == -1
        try:
            neg(np.broadcast_to(x[:1], (1 << 50,)))
        except MemoryError:
            assert check()
        else:
            raise AssertionError
    """)


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="LLVM loads elsewhere")
def test_cached_kernels_run_without_loading_llvm_and_through_it_alike(tmp_path):
    code = """
        import sys
        from tensorkiln.prims.elementwise import atan2
        assert check() and np.allclose(atan2(a, a.T), np.arctan2(a, a.T))
        print("llvmlite.binding" in sys.modules)
    """
    refuse = """
        from tensorkiln.native import elf
        def refuse(*args):
            raise elf.NotLoadableError
        elf.load = refuse
    """
    outputs = [run(script, TENSORKILN_CACHE=tmp_path).stdout for script in (code, code, refuse + code)]
    assert outputs == ["True\n", "False\n", "True\n"]

"""Bundles, linked into C programs by gcc."""

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensorkiln.backends.reference import ReferenceBackend
from tensorkiln.core import dtypes, plans
from tensorkiln.core.values import concrete
from tensorkiln.formats.model import Model, ModelInput
from tensorkiln.ops.convolution import convolve, symmetric_window
from tensorkiln.ops.indexing import take
from tensorkiln.prims.activations import relu
from tensorkiln.prims.effects import AssertEqual
from tensorkiln.prims.elementwise import add
from tensorkiln.prims.linalg import Inverse
from tensorkiln.prims.ranking import TopK
from tensorkiln.prims.reduce import ArgExtreme
from tensorkiln.prims.softmax import Softmax
from tensorkiln.runtime.bundle import target_names, write_bundle

needs_gcc = pytest.mark.skipif(shutil.which("gcc") is None, reason="gcc is not installed")
RNG = np.random.default_rng(0)
FILTER, BIAS, TABLE = (RNG.standard_normal(s, np.float32) / 8 for s in [(32, 32, 3, 3), (32, 1, 1), (9, 4)])
ODD_NAME = 'rows */ "??/\n\\é'


def network(x):
    y = relu(convolve(x, FILTER, BIAS, symmetric_window((3, 3), (1, 1), (1, 1)), 1))
    return y, Softmax((1,))(add(y, x)), x, TABLE[::-1].T


NET = Model((ModelInput("x", dtypes.float32, ("n", 32, 24, 24)),), ("y", "soft", "same", "table"), network)
LOOKUP = Model((ModelInput(ODD_NAME, dtypes.int32, (3,)),), ("found",), lambda at: [take(TABLE, (at,))])


def build(folder, source, *bundles, compiler=("gcc", "-std=c11")):
    (folder / "main.c").write_text(source)
    command = [*compiler, "-Wall", "-Wextra", "-Werror", "main.c", *[bundle.object for bundle in bundles]]
    done = subprocess.run([*command, "-o", "main", "-lm", "-lpthread"], cwd=folder, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return lambda data=b"": subprocess.run(
        ["./main"], cwd=folder, input=data, capture_output=True, timeout=60
    )


@needs_gcc
@pytest.mark.parametrize(("target", "threads"), [("host", 3), (target_names()[-1], 1)])
def test_a_c_program_gets_the_numbers_of_numpy(tmp_path, target, threads):
    source = """
    #include "net.h"
    static float x[NET_INPUT_0_ELEMENTS], out[3][NET_OUTPUT_0_ELEMENTS], table[NET_OUTPUT_3_ELEMENTS];
    int main(void) {
        void *weights = net_load_weights("net.weights"), *workspace = net_new_workspace();
        while (fread(x, NET_INPUT_0_BYTES, 1, stdin)) {
            if (net_run(weights, workspace, x, out[0], out[1], out[2], table)) return 1;
            fwrite(out, sizeof out, 1, stdout);
            fwrite(table, sizeof table, 1, stdout);
        }
    }"""
    bundle = write_bundle(NET, tmp_path, "net", shapes={"x": (2, 32, 24, 24)}, target=target, threads=threads)
    assert f"#define NET_THREADS {threads}\n" in bundle.header.read_text()
    batches = RNG.standard_normal((3, 2, 32, 24, 24), np.float32)
    done = build(tmp_path, source, bundle)(batches.tobytes())
    with plans.use_backend(ReferenceBackend()):
        expected = np.concatenate([out.ravel() for x in batches for out in network(x)])
    assert done.returncode == 0
    # Winograd convolution rounds to about 1e-5 of the largest output.
    assert_allclose(np.frombuffer(done.stdout, np.float32), expected, atol=2e-4)


@needs_gcc
@pytest.mark.parametrize("compiler", [("gcc", "-std=c11", "-pedantic"), ("g++", "-std=c++17")])
def test_two_bundles_link_together_and_refuse_bad_input(tmp_path, compiler):
    if shutil.which(compiler[0]) is None:
        pytest.skip(f"{compiler[0]} is not installed")
    source = """
    #include "pool.h"
    #include "other.h"
    int main(void) {
        void *weights = pool_load_weights("pool.weights"), *workspace = pool_new_workspace();
        void *foreign = other_load_weights("other.weights");
        int32_t good[] = {8, 0, 3}, bad[] = {0, 9, 0};
        float found[12];
        if (pool_load_weights("missing") || pool_load_weights("other.weights")) return 1;
        if (pool_load_weights("flipped") || pool_load_weights("short") || pool_load_weights("long")) return 2;
        if (pool_run(NULL, workspace, good, found) != POOL_BAD_POINTER) return 3;
        if (pool_run(weights, (char *)workspace + 4, good, found) != POOL_BAD_POINTER) return 4;
        if (pool_run(foreign, workspace, good, found) != POOL_WRONG_WEIGHTS) return 5;
        if (pool_run(weights, workspace, bad, found) != POOL_INDEX_OUT_OF_RANGE) return 6;
        if (pool_run(weights, workspace, good, found) != POOL_OK) return 7;
        fwrite(found, sizeof found, 1, stdout);
        fputs(POOL_INPUT_0_NAME, stderr);
    }"""
    other = Model(LOOKUP.inputs, LOOKUP.outputs, lambda at: [take(TABLE * 2, (at,))])
    bundles = write_bundle(LOOKUP, tmp_path, "pool"), write_bundle(other, tmp_path, "other")
    weights = bundles[0].weights.read_bytes()
    (tmp_path / "flipped").write_bytes(weights[:70] + bytes([weights[70] ^ 1]) + weights[71:])
    (tmp_path / "short").write_bytes(weights[:-1])
    (tmp_path / "long").write_bytes(weights + b"\0")
    done = build(tmp_path, source, *bundles, compiler=compiler)()
    assert (done.returncode, done.stderr.decode()) == (0, ODD_NAME)
    assert_array_equal(np.frombuffer(done.stdout, np.float32), TABLE[[8, 0, 3]].ravel())


@needs_gcc
def test_searches_that_have_no_kernel_of_their_own(tmp_path):
    source = """
    #include "model.h"
    int main(void) {
        float x[] = {1, 7, 3, 9, 2, 4};
        int32_t best[2], top[4];
        int status = model_run(model_load_weights("model.weights"), model_new_workspace(), x, best, top);
        printf("%d: %d %d, %d %d %d %d", status, best[0], best[1], top[0], top[1], top[2], top[3]);
    }"""
    entry = ModelInput("x", dtypes.float32, (2, 3))
    model = Model((entry,), ("best", "top"), lambda x: [ArgExtreme(1, True)(x), TopK(2, True)(x)])
    assert build(tmp_path, source, write_bundle(model, tmp_path))().stdout == b"0: 1 0, 1 2 0 2"


def square(function):
    return Model((ModelInput("x", dtypes.float32, (2, 2)),), ("y",), lambda x: [function(x)])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (square(lambda x: AssertEqual(0.1)(Inverse()(x), x)), {}, "run in Python: assert_equal, inverse"),
        (square(lambda x: x if concrete(x).any() else relu(x)), {}, "fixed shapes and control flow"),
        (NET, {"name": "a-b"}, "C identifier"),
        (NET, {"target": "z80"}, "can compile for host"),
        (NET, {"threads": 0}, "1 to 256 threads"),
        (NET, {"shapes": {"x": (1, 2)}}, "input 'x' must be"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(tmp_path, model, options, message):
    with pytest.raises(ValueError, match=message):
        write_bundle(model, tmp_path, **options)
    assert not list(tmp_path.iterdir())

"""The reader on the shared samples, and on files that are cut, mutated or beyond it."""

import contextlib
import os
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from dumped.test_cases import recorded

from tensorkiln.core.errors import TensorkilnError
from tensorkiln.formats.errors import FileFormatError, UnsupportedModelError
from tensorkiln.formats.mge import as_model, read_program, schema
from tensorkiln.formats.mge.run import output_specs
from tensorkiln.formats.model import load_model
from tensorkiln.runtime.session import Session

SAMPLES = Path(__file__).parents[3] / "shared" / "files" / "mge"
MUTATIONS = int(os.environ.get("FUZZ_MUTATIONS", "6"))

pytestmark = pytest.mark.usefixtures("numpy_backend")


def test_the_float_samples_match():
    if not SAMPLES.is_dir():
        pytest.skip("the shared sample files are absent")
    for path in sorted(set(SAMPLES.glob("*.mge")) - set(SAMPLES.glob("*int8*"))):
        arrays, model = np.load(path.with_suffix(".npz")), load_model(path)
        outputs = Session(model).run({name: arrays[f"x.{name}"] for name in model.input_names})
        for name, found in zip(model.outputs, outputs, strict=True):
            np.testing.assert_allclose(found, arrays[f"y.{name}"], 1e-4, 1e-5, err_msg=path.name, strict=True)


@pytest.mark.parametrize("layout", ["FBS_V2", "FBS"])
def test_every_truncation_is_refused(layout):
    content = recorded()[f"conv-{layout}"].tobytes()
    for length in range(0, len(content), 7):
        with pytest.raises(FileFormatError, match="cannot load"):
            read_program(content[:length])


def test_all_unsupported_operators_are_named_at_once():
    content = recorded()["conv_block-FBS"].tobytes()
    for known, other in ("Convolution", "DctChannelSelect"), ("Elemwise", "MaskPropagate"):
        content = content.replace(*[schema.IDS[kind][0].to_bytes(8, "little") for kind in (known, other)])
    with pytest.raises(UnsupportedModelError, match="DctChannelSelect, MaskPropagate"):
        read_program(content)


def test_other_files_are_told_apart(tmp_path):
    for content, message in (
        (b"", "is empty"),
        (b"packed_model" + bytes(60), "packed Lite"),
        (b"?" * 99, "not a"),
    ):
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(FileFormatError, match=message):
            load_model(tmp_path / "model")


def mutated(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(data) - 4)
        if rng.random() < 0.5:
            data[at] = rng.choice([0, 1, 2, 7, 255, rng.randrange(256)])
        else:
            data[at & ~3 : (at & ~3) + 4] = rng.choice([0, 1, 3, 2**20, 2**31 - 1, 2**32 - 1]).to_bytes(
                4, "little"
            )
    return bytes(data)


def test_mutated_files_load_or_get_our_errors_in_little_memory():
    rng, loaded = random.Random(0), 0
    files = [content.tobytes() for key, content in recorded().items() if "." not in key]
    tracemalloc.start()
    try:
        for content in files * MUTATIONS:
            with contextlib.suppress(TensorkilnError):
                program = read_program(mutated(content, rng))
                loaded += 1
                output_specs(program, as_model(program).specs())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert loaded > len(files)
    assert peak < 1 << 28

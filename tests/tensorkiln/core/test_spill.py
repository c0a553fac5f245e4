import io
import tempfile

import numpy as np

from tensorkiln.core.spill import let_go, spilled

DATA = np.random.default_rng(0).bytes(6 << 20)
SPANS = [range(3, 1000), range(1001, 1001), range(5 << 20, 6 << 20), range(7, 4 << 20)]


def test_parts_are_aligned_and_outlive_their_source_and_being_let_go(tmp_path):
    (path := tmp_path / "weights").write_bytes(DATA)
    with path.open("rb") as file:
        arrays = [np.frombuffer(part, np.uint8) for part in spilled(file, SPANS)]
    path.write_bytes(b"")
    for array, span in zip(arrays, SPANS, strict=True):
        let_go(array[::-1])
        assert array.tobytes() == DATA[span.start : span.stop]
        assert not array.size or array.ctypes.data % 64 == 0


def test_the_caller_reads_for_itself_if_the_file_is_short_or_there_is_no_room(monkeypatch, tmp_path):
    assert spilled(io.BytesIO(DATA[:-1]), SPANS) is None
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    file = io.BytesIO(DATA)
    assert spilled(file, SPANS) is None
    assert file.tell() == 0

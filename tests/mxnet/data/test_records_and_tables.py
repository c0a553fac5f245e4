import contextlib
import os
import pickle
import random
import struct
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import mxnet as mx
from mxnet import recordio
from tensorkiln.cli import main

MAGIC = struct.pack("<I", 0xCED7230A)
PAYLOADS = [b"", b"abc", MAGIC, b"abcd" + MAGIC * 2 + b"e", b"a" + MAGIC, bytes(range(256))]


def write_records(payloads=PAYLOADS):
    writer = recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    for key, payload in enumerate(payloads):
        writer.write_idx(key, payload)
    writer.close()


def records():
    return list(mx.gluon.data.RecordFileDataset("a.rec"))


def rows(iterator):
    return [[x.asnumpy().tolist() for x in batch.data + batch.label] for batch in iterator]


def test_a_payload_is_cut_at_an_aligned_magic_number():
    write_records([b"abcd" + MAGIC + b"e"])
    first, last = struct.pack("<I", 1 << 29 | 4), struct.pack("<I", 3 << 29 | 1)
    assert Path("a.rec").read_bytes() == MAGIC + first + b"abcd" + MAGIC + last + b"e\0\0\0"


def test_records_come_back_in_order_by_key_and_after_pickling():
    write_records()
    reader = recordio.MXRecordIO("a.rec", "r")
    assert list(iter(pickle.loads(pickle.dumps(reader)).read, None)) == PAYLOADS == records()


@pytest.mark.skipif(
    "PARITY_MXNET" not in os.environ, reason="PARITY_MXNET does not name the original's Python"
)
def test_the_original_writes_the_same_bytes():
    write_records()
    script = f"""import mxnet
w = mxnet.recordio.MXIndexedRecordIO('b.idx', 'b.rec', 'w')
for key, payload in enumerate({PAYLOADS!r}): w.write_idx(key, payload)
w.close()"""
    subprocess.run([os.environ["PARITY_MXNET"], "-c", script], check=True)
    assert [Path(f"a.{x}").read_bytes() for x in ("rec", "idx")] == [
        Path(f"b.{x}").read_bytes() for x in ("rec", "idx")
    ]


@pytest.mark.parametrize("index", ["0\t4\n", "0\t3\n", "0\t4000\n", "0\t-8\n", ""])
def test_an_index_of_another_file_is_refused(index):
    write_records()
    Path("a.idx").write_text(index)
    with pytest.raises(mx.MXNetError, match=r"a\.idx does not match a\.rec"):
        records()


def test_a_missing_file_is_an_error_of_both_kinds():
    with pytest.raises(mx.MXNetError, match=r"none\.rec") as caught:
        recordio.MXRecordIO("none.rec", "r")
    assert isinstance(caught.value, FileNotFoundError)


TEXTS = {
    "a.csv": ("1,2.5\n-3,4e1\n", lambda: rows(mx.io.CSVIter(data_csv="a.csv", data_shape=2, batch_size=2))),
    "a.svm": (
        "1 0:0.5 2:1\n0 1:2\n",
        lambda: rows(mx.io.LibSVMIter(data_libsvm="a.svm", data_shape=3, batch_size=2)),
    ),
    "a.idx": ("0\t0\n1\t8\n", records),
    "a.lst": (
        "0\t1.5\tå b.png\n1\t2\tå b.png\n",
        lambda: rows(mx.image.ImageIter(2, (3, 2, 2), path_imglist="a.lst")),
    ),
    "a.vec": (
        "å 1 2\nb 3 4\n",
        lambda: (
            mx.contrib.text.embedding.CustomEmbedding("a.vec")
            .get_vecs_by_tokens(["å", "b"])
            .asnumpy()
            .tolist()
        ),
    ),
}


@pytest.fixture
def _companions():
    write_records()
    cv2.imwrite("å b.png", np.arange(12, dtype=np.uint8).reshape(2, 2, 3))


@pytest.mark.usefixtures("_companions")
@pytest.mark.parametrize("name", TEXTS)
def test_text_files_read_however_they_were_saved(name):
    text, read = TEXTS[name]
    Path(name).write_bytes(text.encode())
    clean = read()
    texts = text.replace("\n", "\r\n"), text.replace("\n", "\r"), text.replace("\n", " \n\n"), text.strip()
    others = text.replace(",", ";"), text.replace(",", "\t"), text.replace("\t", " ")
    for contents in [*(x.encode() for x in texts + others), text.encode("utf-8-sig"), text.encode("utf-16")]:
        Path(name).write_bytes(contents)
        assert read() == clean, contents


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n", "line 1: 'x'"),
        ("1,2\n3\n", "line 2: there are 1"),
        ("1,5;2\n", "'1,5'"),
        ("1,\n", "''"),
        ("1,2\n#N/A,3\n", "#N/A"),
    ],
)
def test_a_bad_row_is_named(text, cause):
    Path("a.csv").write_text(text)
    with pytest.raises(mx.MXNetError, match=cause):
        TEXTS["a.csv"][1]()


def damaged(contents, count):
    rng = random.Random(0)
    for _ in range(count):
        changed = bytearray(contents)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(changed) + 1)
            junk = rng.choice(
                [rng.randbytes(1), b"9" * 30, b"-", b":", b'"', b"\0", b"\t", b"\n", b"nan", b"\xff" * 4, b""]
            )
            changed[at : at + rng.choice([0, len(junk), len(junk), 99])] = junk
        yield bytes(changed)


@pytest.mark.usefixtures("_companions")
@pytest.mark.parametrize("name", [*TEXTS, "a.rec"])
def test_fuzzed_files_are_read_or_refused(name):
    image = np.zeros((4, 4, 3), np.uint8)
    if name == "a.rec":
        write_records(
            [recordio.pack_img((0, [2, 5, 0, 0, 0, 1, 1], n, 0), image, 1, ".png") for n in range(2)]
        )
        contents, read = Path(name).read_bytes(), lambda: rows(mx.image.ImageDetIter(2, (3, 2, 2), name))
    else:
        contents, read = TEXTS[name][0].encode(), TEXTS[name][1]
    refused = 0
    for changed in damaged(contents, int(os.environ.get("FUZZ_CASES", 150))):
        Path(name).write_bytes(changed)
        refused += 1
        with contextlib.suppress(mx.MXNetError):
            read()
            refused -= 1
    assert refused > 0


@pytest.fixture
def _packed():
    for label, name in enumerate(["blue", "red"]):
        Path("photos", name).mkdir(parents=True)
        for n in range(4):
            cv2.imwrite(
                f"photos/{name}/{n}.PNG",
                np.full((12 + n, 16, 3), (255 - 255 * label, 0, 255 * label), np.uint8),
            )
    assert main(["im2rec", "set", "photos", "--list", "--recursive", "--train-ratio", "0.75"]) == 0
    assert main(["im2rec", "set", "photos", "--resize", "8", "--encoding", ".png", "--num-thread", "2"]) == 0


@pytest.mark.usefixtures("_packed")
def test_im2rec_keeps_images_with_their_labels():
    parts = [mx.gluon.data.vision.ImageRecordDataset(f"set_{part}.rec") for part in ("train", "val")]
    assert list(map(len, parts)) == [6, 2]
    for image, label in [*parts[0], *parts[1]]:
        assert (min(image.shape[:2]), image[0, 0, 0].asscalar()) == (8, 255 * label)


@pytest.mark.usefixtures("_packed")
def test_im2rec_keeps_the_old_records_if_an_image_is_damaged(capsys):
    before = Path("set_train.rec").read_bytes()
    for path in Path("photos").glob("*/*"):
        path.write_bytes(b"junk")
    assert main(["im2rec", "set", "photos"]) == 1
    assert "PNG is damaged" in capsys.readouterr().err
    assert Path("set_train.rec").read_bytes() == before


@pytest.mark.usefixtures("_packed")
def test_augmented_batches_repeat_with_a_seed_whatever_the_threads():
    settings = {
        "path_imgrec": "set_train.rec;set_val.rec",
        "data_shape": (3, 6, 6),
        "batch_size": 4,
        "shuffle": True,
    }
    settings |= {
        "random_resized_crop": True,
        "min_random_area": 0.3,
        "max_rotate_angle": 9,
        "max_shear_ratio": 0.1,
        "fill_value": 0,
    }
    settings |= {
        "brightness": 0.2,
        "contrast": 0.2,
        "saturation": 0.2,
        "pca_noise": 0.1,
        "random_h": 5,
        "rand_mirror": True,
    }
    one, two, other = (
        rows(mx.io.ImageRecordIter(seed=seed, preprocess_threads=threads, **settings))
        for seed, threads in ((1, 1), (1, 2), (2, 2))
    )
    assert one == two != other
    for images, labels in one:
        assert np.mean(images, (2, 3)).argmax(1).tolist() == [2 - 2 * label for label in labels]


@pytest.mark.parametrize("kind", ["image", "io"])
def test_boxes_follow_their_objects_through_crops_padding_and_mirroring(kind):
    random.seed(0)
    image = np.zeros((40, 60, 3), np.uint8)
    image[8:24, 6:30] = 255
    write_records([recordio.pack_img((0, [2, 5, 0, 0.1, 0.2, 0.5, 0.6], 0, 0), image, 1, ".png")] * 24)
    common = {"path_imgrec": "a.rec", "data_shape": (3, 50, 50), "batch_size": 24, "inter_method": 0}
    if kind == "image":
        batch = next(mx.image.ImageDetIter(rand_crop=0.7, rand_pad=0.7, rand_mirror=True, **common))
    else:
        chances = {f"rand_{name}_prob": 0.7 for name in ("crop", "pad", "mirror")}
        batch = next(mx.io.ImageDetRecordIter(max_pad_scale=2, min_crop_scales=0.5, **chances, **common))
    boxes = batch.label[0].asnumpy().reshape(24, -1)[:, -4:]
    for pixels, box in zip(batch.data[0].asnumpy(), boxes, strict=True):
        ys, xs = np.nonzero(pixels[0] > 200)
        np.testing.assert_allclose(box * 50, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.5)
    assert len(np.unique(boxes, axis=0)) > 12

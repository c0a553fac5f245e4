"""Metrics, iterators, records, images, Gluon's data, and text."""

import collections
import os
import random
import struct
import tempfile
import zlib

import numpy as np

import mxnet as mx
from mxnet import gluon, nd
from mxnet.gluon.data.vision import transforms
from parity.declare_gluon import add, case, indices, numbers

ROUNDING = 0.01, "OpenCV's versions round resized bytes differently"


def measure(text, classes):
    metric, found = eval(f"mx.metric.{text}"), []
    for step in range(3):
        labels = indices(12, high=classes, seed=step) if classes else numbers(12, seed=step)
        preds = numbers(12, classes, seed=step + 5).softmax() if classes else numbers(12, seed=step + 5)
        metric.update([labels], [preds])
        found.append(
            [[name, float(x)] for name, x in metric.get_name_value() + metric.get_global_name_value()]
        )
        if step == 0:
            metric.reset_local()
    return found


for classes, texts in {
    4: """Accuracy(); TopKAccuracy(2); Perplexity(1); Perplexity(None); CrossEntropy()
        create('nll_loss'); PCC()
        create(['acc', 'ce']); Loss(); create(lambda y, p: (p.sum(), 3))
        create(mx.metric.Accuracy().get_config())""",
    2: "F1(); F1(average='micro'); MCC(); MCC(average='micro')",
    0: "MAE(); MSE(); RMSE(); PearsonCorrelation()",
}.items():
    for text in texts.replace("\n", ";").split(";"):
        add(f"metric {text.strip()}", measure, text.strip(), classes)


def epochs(iterator, count=3):
    found = [[[x[0], list(x[1])] for x in iterator.provide_data + iterator.provide_label]]
    for _ in range(count):
        found.append([[[x.asnumpy() for x in b.data + b.label], b.pad] for b in iterator])
        iterator.reset()
    return found


def arrays(handle, size):
    data = {"b": np.arange(14).reshape(7, 2), "a": nd.arange(7, dtype="int32")}
    return epochs(mx.io.NDArrayIter(data, [np.arange(7.0), np.ones(7)], size, last_batch_handle=handle), 4)


for handle in ("pad", "discard", "roll_over"):
    for size in (3, 7):
        add(f"NDArrayIter {handle} {size}", arrays, handle, size)


@case
def wrapped_iterators():
    def make():
        return mx.io.NDArrayIter(numbers(5, 2), numbers(5), 2)

    sparse = mx.io.NDArrayIter(
        nd.relu(numbers(5, 3)).tostype("csr"), numbers(5), 2, last_batch_handle="discard"
    )
    return [epochs(x, 2) for x in (mx.io.ResizeIter(make(), 4), mx.io.PrefetchingIter(make()), sparse)]


def in_folder(function, *args, **kwargs):
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            random.seed(0)
            np.random.seed(0)
            return function(*args, **kwargs)
        finally:
            os.chdir(home)


def write(path, contents):
    with open(path, "wb") as file:
        file.write(contents if isinstance(contents, bytes) else contents.encode())


def table(text):
    write("x.csv", "".join(f"{n},{n}.5,-{n},1e{n}\n" for n in range(5)))
    write("y.csv", "".join(f"{n}\n" for n in range(5)))
    write("x.svm", "1 0:0.5 2:1.2\n-2\n3 0:0.6 1:2.4 2:1.2\n4 2:-1.2\n0 1:1\n")
    write("images", struct.pack(">4I", 0x803, 5, 2, 3) + bytes(range(30)))
    write("labels", struct.pack(">2I", 0x801, 5) + bytes(range(5)))
    return epochs(eval(f"mx.io.{text}"))


for text in (
    "CSVIter(data_csv='x.csv', data_shape=(2, 2), batch_size=2)",
    "CSVIter(data_csv='x.csv', data_shape='(4,)', label_csv='y.csv', batch_size=3)",
    "CSVIter(data_csv='y.csv', data_shape=(1,), label_csv='x.csv', label_shape=(4,), batch_size=5)",
    "LibSVMIter(data_libsvm='x.svm', data_shape=(3,), batch_size=2)",
    "MNISTIter(image='images', label='labels', batch_size=2, shuffle=False)",
    "MNISTIter(image='images', label='labels', batch_size=2, shuffle=0, flat=1, num_parts=2, part_index=1)",
):
    add(text, in_folder, table, text)


def png(height, width, seed=0):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    y, x, c = np.indices((height, width, 3))
    rows = b"".join(b"\0" + row.tobytes() for row in (y * 9 + x * (3 + c) + 20 * c + seed).astype(np.uint8))
    header = struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def pictures(text):
    boxes = [0, 0.1, 0.2, 0.6, 0.9, 1, 0.5, 0.25, 0.75, 0.5]
    for name in ("a", "det"):
        writer = mx.recordio.MXIndexedRecordIO(f"{name}.idx", f"{name}.rec", "w")
        for n in range(5):
            write(f"{n}.png", image := png(8 + n, 11 - n, n))
            label = float(n) if name == "a" else [2, 5, *boxes[: 5 + n % 2 * 5]]
            writer.write_idx(n, mx.recordio.pack((0, label, n, 0), image))
        writer.close()
    write("a.lst", "".join(f"{n}\t{n + 0.5}\t2\t{n}.png\n" for n in range(5)))
    return epochs(eval(f"mx.{text}, batch_size=2)"), 2)


RECORDS = "path_imgrec='a.rec', data_shape=(3, 5, 4)"
for text in (
    f"io.ImageRecordIter({RECORDS}",
    f"io.ImageRecordIter({RECORDS}, mirror=True, mean_r=9, std_g=2, scale=0.5, pad=2, fill_value=7",
    f"io.ImageRecordIter({RECORDS}, resize=6, path_imglist='a.lst', label_width=2",
    f"io.ImageRecordIter({RECORDS}, rotate=30",
    f"io.ImageRecordIter({RECORDS}, min_crop_size=6, max_crop_size=6",
    "io.ImageRecordIter(path_imgrec='a.rec', data_shape=(1, 10, 10)",
    f"io.ImageRecordUInt8Iter({RECORDS}",
    f"io.ImageRecordInt8Iter({RECORDS}, mean_r=100.4",
    "io.ImageDetRecordIter(path_imgrec='det.rec', data_shape=(3, 5, 4), rand_mirror_prob=1",
    f"image.ImageIter({RECORDS}, mean=True, std=True",
    f"image.ImageIter({RECORDS}, path_imgidx='a.idx', last_batch_handle='discard', resize=6",
    f"image.ImageIter({RECORDS}, last_batch_handle='roll_over'",
    "image.ImageIter(data_shape=(3, 5, 4), path_imglist='a.lst', path_root='.', label_width=2",
    "image.ImageDetIter(path_imgrec='det.rec', data_shape=(3, 5, 4)",
):
    add(f"{text})", in_folder, pictures, text, tol=ROUNDING)


def changed(text):
    x = mx.image.imdecode(png(7, 10))
    return eval(
        text, {**vars(mx.image), **vars(transforms), "x": x, "f": x.astype("float32"), "np": np, "nd": nd}
    )


for text in """x; resize_short(x, 5); imresize(f, 13, 4, 2); center_crop(x, (20, 4)); random_crop(x, (4, 3))
    random_size_crop(f, (4, 4), 0.3, (0.75, 1.33)); copyMakeBorder(x, 1, 0, 2, 1, values=(1, 2, 3))
    imrotate(f.transpose((2, 0, 1)), 30); imrotate(f.transpose((2, 0, 1)), 70, zoom_in=True)
    imrotate(nd.stack(f, f).transpose((0, 3, 1, 2)), nd.array([20, -50]), zoom_out=True)
    BrightnessJitterAug(0.5)(f); ContrastJitterAug(0.5)(f); SaturationJitterAug(0.5)(f); HueJitterAug(0.5)(f)
    RandomGrayAug(1)(f); HorizontalFlipAug(1)(x); LightingAug(0.5, np.arange(3), np.eye(3))(f)
    [a.dumps() for a in CreateAugmenter((3, 4, 4), 5, True, True, True, None, None, 0.1, hue=1, pca_noise=1)]
    DetHorizontalFlipAug(1)(x, np.float32([[0, 0.1, 0.2, 0.3, 0.4]]))
    Compose([Resize(5, True), CenterCrop(4), ToTensor(), Normalize((0.1, 0.2, 0.3), 2), Cast('float16')])(x)
    CropResize(1, 2, 4, 3, (6, 5), 1)(x)""".replace("\n", ";").split(";"):
    add(f"image {text.strip()}", in_folder, changed, text.strip(), tol=ROUNDING)


@case
def data_sets_and_loaders():
    data = gluon.data.ArrayDataset(numbers(7, 2), nd.arange(7), np.arange(7))
    parts = (
        data.shard(3, 1),
        data.take(3),
        data.filter(lambda s: s[2] % 2),
        data.transform_first(lambda x: x * 2),
    )
    loaders = [gluon.data.DataLoader(part, 2) for part in parts]
    loaders += [gluon.data.DataLoader(data, 3, last_batch=last) for last in ("discard", "rollover")]
    np.random.seed(0)
    loaders.append(gluon.data.DataLoader(data, 3, shuffle=True))
    return [[len(x), list(iter(x))] for x in loaders for _ in range(2)], list(
        gluon.contrib.data.IntervalSampler(7, 3)
    )


def words():
    text = mx.contrib.text
    counts = text.utils.count_tokens_from_str(" b a c\nB b  c d", to_lower=True)
    vocab = text.vocab.Vocabulary(counts + collections.Counter(["e"]), 4, reserved_tokens=["<pad>"])
    write("v.txt", "3 2\nb 1 2\nzz 3 4\nb 5 6\nc 7 8\n")
    whole, part = (
        text.embedding.CustomEmbedding("v.txt", init_unknown_vec=nd.ones, vocabulary=v) for v in (None, vocab)
    )
    whole.update_token_vectors("c", nd.array([9, 9]))
    joined = text.embedding.CompositeEmbedding(vocab, [whole, part])
    return [
        [x.idx_to_token, x.idx_to_vec, x.get_vecs_by_tokens(["C", "q"], True)] for x in (whole, part, joined)
    ]


add("vocabularies and embeddings", in_folder, words)

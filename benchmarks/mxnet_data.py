"""Images per second from MXNet's record readers, as a ratio to another interpreter's `mxnet`.

python benchmarks/mxnet_data.py ORIGINAL_PYTHON [--images 256] [--workers 2]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import numpy as np

import mxnet as mx


def write_records(stem, count):
    import cv2

    writer, rng = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w"), np.random.default_rng(0)
    for key in range(count):
        pixels = cv2.resize(rng.integers(0, 256, (48, 64, 3), np.uint8), (341, 256))
        writer.write_idx(key, mx.recordio.pack_img((0, key % 10, key, 0), pixels, 90))
    writer.close()


def epoch_seconds(stem, workers):
    steps = mx.gluon.data.vision.transforms
    change = steps.Compose(
        [
            steps.RandomResizedCrop(224),
            steps.RandomFlipLeftRight(),
            steps.ToTensor(),
            steps.Normalize(0.5, 0.2),
        ]
    )
    images = mx.gluon.data.vision.ImageRecordDataset(f"{stem}.rec").transform_first(change)
    loader = mx.gluon.data.DataLoader(images, 32, shuffle=True, num_workers=workers)
    iterator = mx.io.ImageRecordIter(
        path_imgrec=f"{stem}.rec", data_shape=(3, 224, 224), batch_size=32, rand_crop=True, rand_mirror=True,
        mean_r=120, std_r=60, preprocess_threads=workers, prefetch_buffer=1,
    )  # fmt: skip

    def from_iterator():
        iterator.reset()
        return (batch.data for batch in iterator)

    found = {}
    for name, epoch in (("ImageRecordIter", from_iterator), ("DataLoader", loader.__iter__)):
        for _ in range(2):  # The first is to warm up.
            start = time.perf_counter()
            for batch in epoch():
                batch[0].wait_to_read()
            found[name] = time.perf_counter() - start
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("original")
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--time", metavar="STEM", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time:
        print(json.dumps(epoch_seconds(options.time, options.workers)))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_records(stem := f"{folder}/images", options.images)
        command = [__file__, options.original, "--time", stem, "--workers", str(options.workers)]
        ours, theirs = (
            json.loads(subprocess.check_output([python, *command]))
            for python in (sys.executable, options.original)
        )
    for name, seconds in ours.items():
        print(f"{name}: {options.images / seconds:.0f} images/s, {theirs[name] / seconds:.2f}x the original")


if __name__ == "__main__":
    main()

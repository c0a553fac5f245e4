"""Data loaders beside the originals'. A call is an epoch, with starting any workers; the batch is its images.

Random streams differ, so the check is on the number of images and their shape.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..registry import Runner, Task, custom_workload


def _photographs(count: int, width: int, height: int) -> Iterator[Any]:
    """Smooth noise with grain, which has the size and decoding cost of ImageNet's files."""
    cv2, rng = importlib.import_module("cv2"), np.random.RandomState(0)
    for _ in range(count):
        image = cv2.resize(rng.rand(24, 32, 3) * 220, (width, height)) + rng.rand(height, width, 1) * 35
        yield image.astype(np.uint8)


def _write_files(task: Task) -> None:
    for number, image in enumerate(_photographs(64, 500, 375)):
        (folder := Path(task.folder, "photos", str(number % 4))).mkdir(parents=True, exist_ok=True)
        importlib.import_module("cv2").imwrite(str(folder / f"{number}.jpg"), image)


def _write_records(task: Task) -> None:
    records, stem = importlib.import_module("mxnet").recordio, f"{task.folder}/images"
    writer = records.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for key, image in enumerate(_photographs(task.batch, 341, 256)):
        writer.write_idx(key, records.pack_img((0, key % 10, key, 0), image, 90))
    writer.close()


def _epoch(batches: Callable[[], Iterable[Any]], read: Callable[[Any], Any]) -> Runner:
    def run() -> Any:
        count = 0
        for batch in batches():
            read(images := batch[0])
            count += images.shape[0]
        return np.array([count, *images.shape[1:]])

    return run


def _megengine(kind: str, workers: int, task: Task) -> Runner:
    data = importlib.import_module("megengine.data")
    steps, sets = (importlib.import_module(f"megengine.data.{name}") for name in ("transform", "dataset"))
    normalize = steps.Normalize([103.5, 116.3, 123.7], [57.4, 57.1, 58.4])
    finish = [steps.RandomHorizontalFlip(), normalize, steps.ToMode()]
    shape, changes = {
        "digits": ((4096, 28, 28, 1), [steps.Normalize(33, 78), steps.Pad(2), steps.ToMode()]),
        "cifar": ((4096, 32, 32, 3), [steps.RandomCrop(32, 4), *finish]),
        "large": ((64, 224, 224, 3), finish),
        "jpeg": ((), [steps.RandomResizedCrop(224), steps.ColorJitter(0.4, 0.4, 0.4), *finish]),
    }[kind]
    if shape:
        images = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
        dataset = sets.ArrayDataset(images, np.arange(len(images), dtype=np.int32))
    else:
        dataset = sets.ImageFolder(f"{task.folder}/photos")
    sampler = data.RandomSampler(dataset, 64, indices=[n % len(dataset) for n in range(task.batch)])
    loader = data.DataLoader(dataset, sampler, steps.Compose(changes), num_workers=workers)
    # Reads every page of every batch.
    return _epoch(lambda: loader, lambda images: images.ravel()[::1024].sum())


def _gluon(task: Task) -> Runner:
    data = importlib.import_module("mxnet").gluon.data
    steps = data.vision.transforms
    change = steps.Compose(
        [
            steps.RandomResizedCrop(224),
            steps.RandomFlipLeftRight(),
            steps.ToTensor(),
            steps.Normalize(0.5, 0.2),
        ]
    )
    images = data.vision.ImageRecordDataset(f"{task.folder}/images.rec").transform_first(change)
    loader = data.DataLoader(images, 32, shuffle=True, num_workers=2)
    return _epoch(lambda: loader, lambda images: images.wait_to_read())


def _record_iterator(task: Task) -> Runner:
    changes = {"rand_crop": True, "rand_mirror": True, "mean_r": 120, "std_r": 60}
    iterator = importlib.import_module("mxnet").io.ImageRecordIter(
        path_imgrec=f"{task.folder}/images.rec",
        data_shape=(3, 224, 224),
        batch_size=32,
        preprocess_threads=2,
        prefetch_buffer=1,
        **changes,
    )

    def batches() -> Iterator[Any]:
        iterator.reset()
        return (batch.data for batch in iterator)

    return _epoch(batches, lambda images: images.wait_to_read())


for _kind, _images in {"digits": 16384, "cifar": 8192, "jpeg": 256, "large": 1024}.items():
    for _workers in 0, 2:
        custom_workload(
            f"load_{_kind}_{_workers}_workers",
            "loaders",
            dict.fromkeys(("megengine", "eager"), functools.partial(_megengine, _kind, _workers)),
            batch=_images,
            setup=_write_files if _kind == "jpeg" else None,
            tolerance=0,
        )
for _name, _builder in {"load_gluon": _gluon, "load_record_iterator": _record_iterator}.items():
    _builders = dict.fromkeys(("mxnet", "eager"), _builder)
    custom_workload(_name, "loaders", _builders, batch=256, setup=_write_records, tolerance=0)

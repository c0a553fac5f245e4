"""Calls whose results are recorded from the original. Runs under its interpreter too.

A case is an expression. `root` is an empty folder, and NumPy's global generator is seeded.
"""

import collections
import hashlib
import itertools

import numpy as np
from data_parity import files

from megengine import data
from megengine.data import dataset, transform
from megengine.data.transform.vision import functional

TRANSFORMS = """
ToMode()
Pad(1, 7, 9)
Pad((1, 2), (7, 8, 300))
Pad((1, 2, 3, 0), 2.5)
Resize(4)
Resize(6)
Resize((9, 5))
Resize((3, 4), 3)
ShortestEdgeResize((7, 9), 100)
ShortestEdgeResize(9, 10)
ShortestEdgeResize((3, 5, 7), 100, "choice")
RandomResize((0.4, 1.3))
RandomCrop(3)
RandomCrop((5, 4), 2, (7, 8, 9), 5)
RandomCrop((9, 4), 1, (7, 8, 9), 5)
RandomResizedCrop((4, 5))
RandomResizedCrop(4, (2, 3), (0.5, 0.6))
RandomResizedCrop(4, (2, 3), (2, 3))
CenterCrop(3)
CenterCrop((5, 8))
RandomHorizontalFlip(1)
RandomHorizontalFlip(0.1)
RandomVerticalFlip(0.9)
Normalize([103.5, 116.3, 123.7], [57.4, 57.1, 58.4])
Normalize(128, 64)
GaussianNoise(0.1, 0.2)
BrightnessTransform(0.9)
ContrastTransform(2)
SaturationTransform(0.9)
HueTransform(0.4)
Lighting(0.5)
ColorJitter(0.1, 0.2, 0.3, 0.4)
Compose([Pad(1), RandomVerticalFlip(1), CenterCrop(5), ToMode()], shuffle_indices=[(1, 2, 3)])
"""

OTHERS = """
Compose([Normalize(1, 2), ToMode()]).apply_batch([(image(), 3), (image(), 4)])
Compose([Pad(1), CenterCrop(3)], batch_compose=True).apply_batch([image(1)])
RandomCrop(4, 1).apply(image(1))
Resize(3).apply(image(1))
Normalize([1, 2, 3], 2).apply(image(1))
Normalize([1, 2, 3], [4, 5, 6]).apply(image().astype("float64"))
ColorJitter(0.5, 0.5, 0.5).apply(image().astype("float32"))
[HueTransform(0.5).apply(image()[:1]) for _ in range(6)]
Pad(1, order=("boxes", "polygons")).apply((np.zeros((0, 4), "float32"), [[np.ones((3, 2))]]))
[functional.flip(image(2), code) for code in (1, 0, -1)]
functional.to_bgr(functional.to_gray(image()))
Pad((1, 2, 3))
ToMode("HWC")
ToMode(order=("image", "picture"))
CenterCrop(7).apply(image())
RandomResizedCrop(2, (1, 0.5))
ShortestEdgeResize(7, 9, "any")
HueTransform(0.6)
ColorJitter(-1)
Resize(2).apply(image()[..., 0])
[epochs(SequentialSampler(numbers, 2, drop, world_size=3, rank=r)) for r in (0, 2) for drop in (False, True)]
list(SequentialSampler(numbers, 2, indices=[5, 1, 3]))
epochs(RandomSampler(numbers, 3, seed=1))
list(RandomSampler(numbers, 2, indices=[5, 1, 3, 0], seed=1))
[epochs(RandomSampler(numbers, 2, world_size=2, rank=r)) for r in range(2)]
epochs(ReplacementSampler(numbers, 3, seed=1))
epochs(ReplacementSampler(numbers, 3, num_samples=10, weights=[1, 2, 3, 4, 5, 6, 0], seed=2))
[epochs(ReplacementSampler(numbers, 3, num_samples=10, seed=1, world_size=2, rank=r)) for r in range(2)]
first(5, Infinite(SequentialSampler(numbers, 3))), len(Infinite(SequentialSampler(numbers)))
first(2, StreamSampler(2))
SequentialSampler(numbers, 0)
SequentialSampler(numbers, 8)
SequentialSampler(numbers, 1, 1)
ReplacementSampler(numbers, weights=[1, 2])
MapSampler(numbers).sample()
Collator().apply([(1, 2.5, True, "a", np.float32(1)), (3, 4.0, False, "b", np.float32(2))])
Collator().apply([{"x": image(1)[0], "y": [1, (2, 3)]}, {"x": image(1)[1], "y": [4, (5, 6)]}])
Collator().apply([Pair(1, np.ones(2, "uint8")), Pair(2, np.ones(2, "float32"))])
Collator().apply([np.ones(2), np.ones(3)])
Collator().apply([None])
list(DataLoader(numbers, SequentialSampler(numbers, 4)))
list(DataLoader(numbers, RandomSampler(numbers, 2, True, seed=3), num_workers=2))
DataLoader(numbers, StreamSampler())
DataLoader([1, 2])
DataLoader(numbers, num_workers=-1)
ArrayDataset(np.ones(2), np.ones(3))
samples(ConcatDataset([numbers, ArrayDataset([8])])), ConcatDataset([numbers, numbers])[-2]
ConcatDataset([numbers])[7]
ConcatDataset([numbers])[-8]
ConcatDataset([])
samples(MNIST(str(files.mnist(root)), download=False)), MNIST(str(root), False, False).meta
MNIST(str(root), download=False)
cifar(CIFAR10, files.cifar10(root), train=True)
cifar(CIFAR100, files.cifar100(root), train=False)
CIFAR10(str(root), download=False)
samples(ImageFolder(str(files.folder(root)))), ImageFolder(str(root)).class_dict
[label for _, label in samples(ImageFolder(str(files.folder(root)), lambda p: "dog" in p, True))]
samples(ImageNet(str(files.imagenet(root)), train=False))
ImageNet(str(root))
samples(COCO(*files.coco(root), order=("image", *BOXES)))
samples(COCO(*files.coco(root), True, order=BOXES)), COCO(*files.coco(root)).get_img_info(1)
samples(COCO(*files.coco(root), True, order=("boxes", "keypoints")))
samples(Objects365(*files.coco(root), True, order=BOXES))
Objects365(*files.coco(root), order=("keypoints",))
samples(PascalVOC(str(files.voc(root)), "train", order=("image", *BOXES)))
samples(PascalVOC(str(files.voc(root)), "train", order=("image", "mask", "info")))
samples(PascalVOC(str(files.voc(root)), "trainaug", order=("mask",)))
PascalVOC(str(files.voc(root)), "train", order=("boxes", "mask"))
samples(Cityscapes(str(files.cityscapes(root)), "train", "gtCoarse", order=("mask", "image")))
PascalVOC.class_colors, COCO.classes_originID, len(Objects365.class_names), Cityscapes.class_names
"""

CASES = [f"annotated({line})" for line in TRANSFORMS.strip().splitlines()] + OTHERS.strip().splitlines()


def image(channels=3):
    return files.pixels(channels, 6, 8, channels)


def annotated(step):
    boxes = np.float32([[1, 0, 5, 3], [2.5, 2, 8, 6]])
    keypoints = np.float32([[[1, 2, 1], [5, 3, 0]]])
    order = ("image", "boxes", "boxes_category", "keypoints", "mask")
    # In the original, a Compose's order does not reach the parts of these two, nor does padding_maskvalue.
    if isinstance(step, transform.ColorJitter):
        step.transforms = transform.Compose(step.transforms.transforms, False, [(1, 2, 3, 4)], order=order)
    if isinstance(step, transform.RandomCrop):
        step.pad.order, step.pad.mask_value = order, step.padding_maskvalue
    return transform.Compose([step], order=order).apply((image(), boxes, [4, 2], keypoints, image(1)))


def samples(collection):
    return [collection[index] for index in range(len(collection))]


def cifar(kind, root, train):
    digest = hashlib.md5((root / kind.raw_file_name).read_bytes()).hexdigest()
    collection = type("Tiny", (kind,), {"raw_file_md5": digest})(str(root), train)
    return [(picture[::16, 1::16], *labels) for picture, *labels in samples(collection)], repr(
        collection.meta
    )


def evaluate(case, root):
    """Return the case's result as JSON data that keeps types, or let its exception through."""
    names = {**vars(data), **vars(dataset), **vars(transform), **globals()}
    names.update(
        root=root,
        functional=functional,
        numbers=dataset.ArrayDataset(np.arange(7), np.arange(7) * 1.5),
        epochs=lambda sampler: (len(sampler), list(sampler), list(sampler)),
        first=lambda count, items: list(itertools.islice(items, count)),
        Pair=collections.namedtuple("Pair", "a b"),
        BOXES=("boxes", "boxes_category", "info"),
    )
    np.random.seed(0)
    return describe(eval(case, names))


def describe(value):
    if isinstance(value, np.ndarray | np.generic):
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": value.ravel().tolist()}
    if isinstance(value, dict):
        return {"dict": describe(list(value.items()))}
    if isinstance(value, tuple):
        return {type(value).__name__: describe(list(value))}
    if isinstance(value, list):
        return [describe(item) for item in value]
    return value

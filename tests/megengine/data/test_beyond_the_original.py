"""Bad input, and behaviour that could not be recorded because the original differs or fails."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
from data_parity import files

from megengine.data import Collator, Infinite, RandomSampler, ReplacementSampler, SequentialSampler
from megengine.data import transform as T
from megengine.data.dataset import CIFAR10, COCO, MNIST, ImageFolder, ImageNet, PascalVOC


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_a_sampler_of_chosen_indices_has_their_length_and_shares_them_out():
    samplers = [
        SequentialSampler(range(9), 1, indices=np.array([5, 1, 3]), world_size=2, rank=r) for r in (0, 1)
    ]
    assert [(len(s), list(s)) for s in samplers] == [(2, [[5], [3]]), (2, [[1], [5]])]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: RandomSampler(range(4), world_size=2, rank=2), "rank"),
        (lambda: ReplacementSampler(range(2), weights=[0, 0]), "weights"),
        (lambda: next(Infinite([])), "no batches"),
        (lambda: Collator().apply([(1, 2), (1,)]), "fields"),
        (lambda: Collator().apply([np.ones(2), np.ones(3)]), r"\(2,\), \(3,\)"),
        (lambda: T.Normalize([1, 2, 3]).apply(np.ones((3, 4, 4))), "before ToMode"),
        (lambda: T.RandomCrop(0), "output_size"),
        (lambda: T.Pad(-1), "size"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def test_transforms_leave_their_input_alone_and_do_not_truncate_integer_points():
    order = ("image", "boxes", "keypoints", "coords")
    sample = (
        np.ones((4, 6, 3), np.float32),
        np.uint8([[1, 1, 3, 3]]),
        np.float32([[1, 1, 2]]),
        np.ones((1, 2)),
    )
    for field in sample:
        field.flags.writeable = False
    steps = [T.ColorJitter(0.1), T.CenterCrop(2), T.Resize(1), T.RandomHorizontalFlip(1), T.Normalize()]
    _, boxes, keypoints, coords = T.Compose(steps, order=order).apply(sample)
    assert boxes.tolist() == [[0.5, 0, 1.5, 1]]
    assert (keypoints.tolist(), coords.tolist()) == ([[1.5, 0, 2]], [[1.5, 0]])


def test_annotations_follow_the_padding_of_a_composed_random_crop():
    dot = np.ones((1, 1, 1), np.uint8)
    crop = T.Compose([T.RandomCrop(3, 1)], order=("image", "mask", "boxes"))
    image, mask, boxes = crop.apply((dot, dot, np.float32([[0, 0, 1, 1]])))
    assert image.ravel().tolist() == mask.ravel().tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert boxes.tolist() == [[1, 1, 2, 2]]


def test_pillow_transforms():
    image = files.pixels(0, 4, 6, 3)
    result = T.TorchTransformCompose([lambda picture: picture.crop((1, 0, 3, 4))]).apply(image)
    np.testing.assert_array_equal(result, image[:, 1:3], strict=True)
    red = T.TorchTransformCompose([lambda picture: picture.getchannel("R")]).apply(image)
    np.testing.assert_array_equal(red, image[..., 2:], strict=True)


def test_basic_transforms_need_no_opencv():
    script = """
import sys
sys.modules["cv2"] = None
import numpy as np
from megengine.data.transform import *
steps = [Pad(2), RandomCrop(6, 1), CenterCrop(4), RandomHorizontalFlip(1), Normalize(1), ToMode()]
print(Compose(steps).apply(np.ones((4, 4, 3), "uint8")).shape)
Resize(2)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "(3, 4, 4)\n"
    assert "'vision' extra" in done.stderr


@pytest.mark.parametrize(
    "contents",
    [
        b"<html>",
        gzip.compress(bytes(99))[:-9],
        gzip.compress(struct.pack(">4I", 2051, 2**31, 28, 28)),
        gzip.compress(struct.pack(">4I", 2051, 2**31, 0, 28)),
        gzip.compress(struct.pack(">4I", 2051, 1, 1, 1) + b"x"),
    ],
    ids=["page", "cut", "huge", "hollow", "too few"],
)
def test_a_damaged_mnist_file_is_named(tmp_path, contents):
    files.write(files.mnist(tmp_path) / MNIST.raw_file_name[0], contents)
    with pytest.raises(ValueError, match="train-images"):
        MNIST(tmp_path, download=False)


def test_mnist_is_downloaded_and_checked(tmp_path):
    class Mirrored(MNIST):
        url_path = files.mnist(tmp_path / "mirror").as_uri() + "/"

    with pytest.raises(RuntimeError, match="md5"):
        Mirrored(tmp_path / "new")
    assert os.listdir(tmp_path / "new") == []
    Mirrored.raw_file_md5 = [md5(tmp_path / "mirror" / name) for name in MNIST.raw_file_name]
    assert [label for _, label in Mirrored(tmp_path / "new")] == [5, 6, 7]


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    files.write(tmp_path / CIFAR10.raw_file_dir / "test_batch", pickle.dumps({b"data": Payload()}))
    with pytest.raises(pickle.UnpicklingError, match=r"test_batch.*mkdir"):
        CIFAR10(tmp_path, train=False, download=False)
    assert not (tmp_path / "ran").exists()


def test_image_folders_name_bad_files_and_skip_macos_metadata(tmp_path):
    files.write(tmp_path / "cat/._a.png", "metadata")
    files.write(tmp_path / "cat/a.png", "not a picture")
    assert len(ImageFolder(tmp_path)) == 1
    with pytest.raises(ValueError, match=r"a\.png"):
        ImageFolder(tmp_path)[0]
    with pytest.raises(FileNotFoundError):
        ImageFolder(tmp_path / "typo")


def test_annotations_saved_by_windows_editors_read_alike(tmp_path):
    order = ("boxes", "boxes_category", "info")
    images, annotations = files.coco(files.voc(tmp_path))

    def read():
        return repr([*PascalVOC(tmp_path, "train", order=order), *COCO(images, annotations, order=order)])

    clean = read()
    for path in [*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.xml"), *tmp_path.rglob("*.json")]:
        text = path.read_text().replace("\n", " \r\n\r\n").replace(">dog<", ">\r\n Dog <")
        path.write_bytes(text.encode("utf-8-sig"))
    assert read() == clean
    files.write(tmp_path / "Annotations/b.xml", "<annotation>")
    with pytest.raises(ValueError, match=r"b\.xml"):
        read()


def test_imagenet_is_unpacked_from_its_archives(tmp_path, monkeypatch):
    savemat = pytest.importorskip("scipy.io").savemat
    columns = [(name, object) for name in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    synsets = np.array(
        [(1, "n09", "fox, Vulpes", "-", 0), (2, "n03", "owl", "-", 0), (3, "n01", "any", "-", 2)], columns
    )
    savemat(meta := io.BytesIO(), {"synsets": synsets})
    devkit = {"meta.mat": meta.getvalue(), "ILSVRC2012_validation_ground_truth.txt": b"1\n2\n1\n"}
    pictures = [files.png(np.full((2, 2, 3), n, np.uint8)) for n in range(3)]
    archives = {
        "devkit": files.tar({f"ILSVRC2012_devkit_t12/data/{k}": v for k, v in devkit.items()}, "w:gz"),
        "val": files.tar({f"val_{n}.JPEG": pictures[n] for n in (2, 0, 1)}),
        "train": files.tar(
            {f"{w}.tar": files.tar({"a.JPEG": pictures[n]}) for n, w in enumerate(["n09", "n03"])}
        ),
    }
    for part, contents in archives.items():
        name = ImageNet.raw_file_meta[part][0]
        files.write(tmp_path / name, contents)
        monkeypatch.setitem(ImageNet.raw_file_meta, part, (name, md5(tmp_path / name)))

    assert [(image.max(), label) for image, label in ImageNet(tmp_path)] == [(1, 0), (0, 1)]
    validation = ImageNet(tmp_path, train=False)
    assert [(image.max(), label) for image, label in validation] == [(1, 0), (0, 1), (2, 1)]
    assert validation.meta == ({1: "n09", 2: "n03"}, {"n09": ("fox", "Vulpes"), "n03": ("owl",)})
    assert validation.check_raw_file()

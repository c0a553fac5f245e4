"""Tiny datasets in their real file formats. Runs under the original's interpreter too."""

import gzip
import io
import json
import pickle
import struct
import tarfile

import cv2
import numpy as np


def pixels(seed, *shape):
    return np.random.RandomState(seed).randint(0, 256, shape).astype(np.uint8)


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def write_image(path, seed, height=4, width=6):
    # OpenCV goes by contents, so a ".jpg" may hold a PNG, which every version decodes alike.
    write(path, png(pixels(seed, height, width, 3)))


def tar(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, contents in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return buffer.getvalue()


def mnist(root):
    for prefix, count in (("train", 3), ("t10k", 2)):
        images = struct.pack(">4i", 2051, count, 4, 5) + pixels(count, count, 4, 5).tobytes()
        labels = struct.pack(">2i", 2049, count) + bytes(range(5, 5 + count))
        write(root / f"{prefix}-images-idx3-ubyte.gz", gzip.compress(images, mtime=0))
        write(root / f"{prefix}-labels-idx1-ubyte.gz", gzip.compress(labels, mtime=0))
    return root


def cifar10(root):
    names = [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]
    files = {name: {b"data": pixels(n, 2, 3072), b"labels": [n, 9 - n]} for n, name in enumerate(names)}
    files["batches.meta"] = {b"label_names": [b"cat", b"dog"]}
    members = {f"cifar-10-batches-py/{name}": pickle.dumps(value, 3) for name, value in files.items()}
    write(root / "cifar-10-python.tar.gz", tar(members, "w:gz"))
    return root


def cifar100(root):
    files = {
        name: {b"data": pixels(n, 2, 3072), b"fine_labels": [n, 99], b"coarse_labels": [3, 19]}
        for n, name in enumerate(["train", "test"])
    }
    files["meta"] = {b"fine_label_names": [b"oak"], b"coarse_label_names": [b"trees"]}
    members = {f"cifar-100-python/{name}": pickle.dumps(value, 3) for name, value in files.items()}
    write(root / "cifar-100-python.tar.gz", tar(members, "w:gz"))
    return root


def folder(root):
    for seed, name in enumerate(["dog/b.png", "dog/a.JPG", "dog/more/c.jpeg", "cat/z.bmp", "loose.png"]):
        write_image(root / name, seed)
    write(root / "cat/notes.txt", "not an image")
    (root / "bird").mkdir()
    return root


def imagenet(root):
    for seed, name in enumerate(["train/n02/a.JPEG", "train/n01/b.JPEG", "val/n01/c.JPEG", "val/n02/d.JPEG"]):
        write_image(root / name, seed)
    (root / "ILSVRC2012_devkit_t12").mkdir()
    return root


def coco(root):
    """Return the image folder and the annotation file, which also suit Objects365."""

    def annotation(image, category, box, crowd=0, visible=17):
        points = [v for k in range(17) for v in (k, k + 0.5, 2 * (k < visible))]
        return {
            "image_id": image,
            "category_id": category,
            "bbox": box,
            "iscrowd": crowd,
            "keypoints": points,
            "segmentation": [[0, 0, 1, 1, 0, 1]],
        }

    images = [
        {"id": n, "file_name": f"{n}.jpg", "height": 4, "width": 6, "license": 1} for n in (9, 3, 5, 7, 8, 2)
    ]
    annotations = [
        annotation(9, 18, [1, 0.5, 3, 2]),
        annotation(9, 1, [0, 0, 2, 2], crowd=1),
        annotation(9, 1, [1, 1, 0, 2]),
        annotation(3, 7, [0, 1, 0.5, 0.5], visible=9),
        annotation(7, 1, [0, 0, 2, 2], crowd=1),
        annotation(8, 1, [0, 0, 2, 0]),
        annotation(2, 1, [0, 0, 2, 3], visible=10),
    ]
    for n, entry in enumerate(annotations):
        entry["id"] = n
    categories = [{"id": 18, "name": "dog"}, {"id": 1, "name": "person"}, {"id": 7, "name": "train"}]
    for image in images:
        write_image(root / "images" / image["file_name"], image["id"])
    write(
        root / "all.json",
        json.dumps({"images": images, "annotations": annotations, "categories": categories}),
    )
    return str(root / "images"), str(root / "all.json")


def voc(root):
    def thing(name, *box):
        corners = "".join(
            f"<{tag}>{v}</{tag}>" for tag, v in zip(["xmin", "ymin", "xmax", "ymax"], box, strict=True)
        )
        return f"<object><name>{name}</name><difficult>1</difficult><bndbox>{corners}</bndbox></object>"

    things = {"b": thing("dog", 1, 2, 5, 4) + thing("aeroplane", 2, 1, 3, 3), "a": thing("cat", 1, 1, 2, 2)}
    # In blue, green, red order: background, aeroplane, bicycle, bird, the outline, and tvmonitor.
    colours = np.uint8([[0, 0, 0], [0, 0, 128], [0, 128, 0], [0, 128, 128], [192, 224, 224], [128, 64, 0]])
    for seed, (name, objects) in enumerate(things.items()):
        write_image(root / f"JPEGImages/{name}.jpg", seed)
        size = "<size><width>6</width><height>4</height></size>"
        write(root / f"Annotations/{name}.xml", f"<annotation>{size}{objects}</annotation>")
        write(root / f"SegmentationClass/{name}.png", png(np.tile(colours, (4, 1, 1))))
        write(root / f"SegmentationClass_aug/{name}.png", png(pixels(seed, 4, 6) % 21))
    for name in ("Main/train", "Segmentation/train", "Segmentation/trainaug"):
        write(root / f"ImageSets/{name}.txt", "b\na\n")
    return root


def cityscapes(root):
    for mode in ("gtFine", "gtCoarse"):
        write_image(root / "leftImg8bit/train/ulm/ulm_0_19_leftImg8bit.png", 0, 6, 6)
        labels = np.arange(36, dtype=np.uint8).reshape(6, 6)
        write(root / f"{mode}/train/ulm/ulm_0_19_{mode}_labelIds.png", png(labels))
    return root

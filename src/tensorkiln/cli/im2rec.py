"""`tensorkiln im2rec`: list the images of a folder, or pack listed images into RecordIO files."""

import argparse
import functools
import glob
import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..core.errors import ArgumentError
from ..data.images import decode_image, encode_image, opencv
from ..data.record_augmentation import short_side_size
from ..formats import locations
from ..formats.mxnet import records
from ..formats.mxnet.tables import ListedImage, read_image_list

_CHUNK = 256  # How many images are held at once.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prefix", help="the start of the names of the .lst, .rec and .idx files")
    parser.add_argument("root", help="the folder of images")
    add = parser.add_argument_group("listing").add_argument
    add("--list", action="store_true", help="write PREFIX.lst, instead of packing the lists")
    add("--exts", nargs="+", default=[".jpeg", ".jpg", ".png"], help="the suffixes of images")
    add("--recursive", action="store_true", help="look in subfolders, and give each its own label")
    add("--chunks", type=int, default=1, help="how many lists to write")
    add("--train-ratio", type=float, default=1.0, help="the share for _train; below 1, _val gets the rest")
    add("--test-ratio", type=float, default=0.0, help="the share for _test")
    add("--no-shuffle", dest="shuffle", action="store_false", help="keep the images in order of name")
    add = parser.add_argument_group("packing").add_argument
    add("--pass-through", action="store_true", help="store the files as they are")
    add("--resize", type=int, default=0, help="the length of the shorter side")
    add("--center-crop", action="store_true", help="cut out the middle square")
    add("--quality", type=int, default=95, help="JPEG's quality from 1 to 100, or PNG's compression to 9")
    add("--encoding", choices=[".jpg", ".png"], default=".jpg")
    add("--color", type=int, choices=[-1, 0, 1], default=1, help="1 colour, 0 grey, -1 as stored")
    add("--pack-label", action="store_true", help="store a lone label as an array too")
    add("--num-thread", type=int, default=1)


def _write_lists(arguments: argparse.Namespace) -> None:
    root, train, test = Path(arguments.root), arguments.train_ratio, arguments.test_ratio
    if min(train, test) < 0 or train + test > 1 + 1e-9 or arguments.chunks < 1:
        raise ArgumentError(
            "--train-ratio and --test-ratio must add up to at most 1, and --chunks be positive"
        )
    suffixes, labels = tuple(x.lower() for x in arguments.exts), dict[str, int]()
    lines: list[str] = []
    for folder, children, names in os.walk(root, followlinks=True):
        children[:] = sorted(x for x in children if arguments.recursive and not x.startswith("."))
        for name in sorted(x for x in names if x.lower().endswith(suffixes) and not x.startswith(".")):
            path = Path(folder, name).relative_to(root)
            if set(str(path)) & set("\t\r\n"):
                raise ArgumentError(f"a list cannot hold {str(path)!r}, which has a tab or a line break")
            lines.append(
                f"{len(lines)}\t{labels.setdefault(str(path.parent), len(labels)):f}\t{path.as_posix()}\n"
            )
    if not lines:
        raise ArgumentError(f"there are no images in {root}; --recursive looks in its subfolders")
    for folder, label in labels.items():
        print(folder, label)
    if arguments.shuffle:
        random.Random(100).shuffle(lines)
    size = -(-len(lines) // arguments.chunks)
    for at in range(arguments.chunks):
        chunk, first = lines[at * size : (at + 1) * size], int(size * test)
        last = size if train + test > 1 - 1e-9 else first + int(size * train)
        parts = (
            {"": chunk}
            if train == 1
            else {"_test": chunk[:first], "_train": chunk[first:last], "_val": chunk[last:]}
        )
        for name, part in parts.items():
            if part:
                with locations.writing(
                    f"{arguments.prefix}{f'_{at}' * (arguments.chunks > 1)}{name}.lst"
                ) as file:
                    file.write("".join(part).encode())


def _record(arguments: argparse.Namespace, image: ListedImage) -> bytes:
    with locations.reading(path := os.path.join(arguments.root, image.path)) as file:
        encoded = file.read()
    if not arguments.pass_through:
        pixels = decode_image(encoded, arguments.color, path)
        if arguments.center_crop:
            side = min(pixels.shape[:2])
            top, left = ((length - side) // 2 for length in pixels.shape[:2])
            pixels = pixels[top : top + side, left : left + side]
        if arguments.resize > 0:
            pixels = opencv().resize(pixels, short_side_size(len(pixels), pixels.shape[1], arguments.resize))
        encoded = encode_image(pixels, arguments.encoding, arguments.quality)
    label = image.labels if len(image.labels) > 1 or arguments.pack_label else image.labels[0]
    return records.framed(records.pack(label, image.key, 0, encoded))


def _pack(arguments: argparse.Namespace, stem: str) -> None:
    images = read_image_list(f"{stem}.lst")
    if len({image.key for image in images}) < len(images):
        raise ArgumentError(f"{stem}.lst gives two images the same key")
    chunks = (images[at : at + _CHUNK] for at in range(0, len(images), _CHUNK))
    with (
        ThreadPoolExecutor(arguments.num_thread) as pool,
        locations.writing(f"{stem}.idx") as index,
        locations.writing(f"{stem}.rec") as file,
    ):
        packed = itertools.chain.from_iterable(
            pool.map(functools.partial(_record, arguments), x) for x in chunks
        )
        for image, record in zip(images, packed, strict=True):
            index.write(f"{image.key}\t{file.tell()}\n".encode())
            file.write(record)
    print(f"{stem}.rec: {len(images)} images")


def run(arguments: argparse.Namespace) -> int:
    if arguments.list:
        _write_lists(arguments)
        return 0
    if arguments.pass_through and (arguments.resize or arguments.center_crop):
        raise ArgumentError("--pass-through cannot go with --resize or --center-crop")
    prefix = arguments.prefix.removesuffix(".lst")
    pattern = glob.escape(
        os.path.join(prefix, "") if os.path.isdir(prefix) and not os.path.exists(f"{prefix}.lst") else prefix
    )
    lists = (
        [f"{prefix}.lst"]
        if locations.is_remote(prefix)
        else sorted(glob.glob(f"{pattern}*.lst") or glob.glob(f"{glob.escape(prefix)}*.lst"))
    )
    if not lists:
        raise ArgumentError(f"there is no list named {prefix}*.lst; write one with --list")
    for path in lists:
        _pack(arguments, path.removesuffix(".lst"))
    return 0

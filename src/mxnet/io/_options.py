"""The keyword arguments of the iterators over files. Any of them may be given as a string."""

import ast
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tensorkiln.core.errors import ArgumentError, ShapeError
from tensorkiln.data.record_augmentation import BoxAugmentation, ImageAugmentation

Options = TypeVar("Options")


@dataclass(frozen=True, kw_only=True)
class Batching:
    batch_size: int
    round_batch: bool = True
    dtype: str | None = None
    data_name: str = "data"
    label_name: str = "softmax_label"
    # Hints, which change no result.
    prefetch_buffer: int = 4
    ctx: str = "gpu"


@dataclass(frozen=True, kw_only=True)
class Sharing(Batching):
    num_parts: int = 1
    part_index: int = 0


@dataclass(frozen=True, kw_only=True)
class CSVOptions(Batching):
    data_csv: str
    data_shape: tuple[int, ...]
    label_csv: str = "NULL"
    label_shape: tuple[int, ...] = (1,)


@dataclass(frozen=True, kw_only=True)
class LibSVMOptions(Sharing):
    data_libsvm: str
    data_shape: tuple[int, ...]
    label_libsvm: str = "NULL"
    label_shape: tuple[int, ...] = (1,)


@dataclass(frozen=True, kw_only=True)
class MNISTOptions(Sharing):
    image: str = "./train-images-idx3-ubyte"
    label: str = "./train-labels-idx1-ubyte"
    shuffle: bool = True
    flat: bool = False
    seed: int = 0
    silent: bool = False


@dataclass(frozen=True, kw_only=True)
class RecordOptions(Sharing):
    path_imgrec: str
    path_imgidx: str = ""
    path_imglist: str = ""
    aug_seq: str | None = None
    shuffle: bool = False
    seed: int = 0
    seed_aug: int | None = None
    mean_img: str = ""
    mean_r: float = 0
    mean_g: float = 0
    mean_b: float = 0
    mean_a: float = 0
    std_r: float = 1
    std_g: float = 1
    std_b: float = 1
    std_a: float = 1
    scale: float = 1
    # Hints. Shuffling always covers the whole file.
    preprocess_threads: int = 4
    verbose: bool = True
    device_id: int = 0
    shuffle_chunk_size: int = 0
    shuffle_chunk_seed: int = 0


@dataclass(frozen=True, kw_only=True)
class ImageOptions(RecordOptions, ImageAugmentation):
    label_width: int = 1
    max_random_contrast: float = 0
    max_random_illumination: float = 0


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(RecordOptions, BoxAugmentation):
    label_width: int = -1
    label_pad_width: int = 0
    label_pad_value: float = -1


def _literal(value: Any) -> Any:
    return ast.literal_eval(value.strip().capitalize()) if isinstance(value, str) else value


def _whole(value: Any) -> int:
    if (number := _literal(value)) != int(number):
        raise ValueError
    return int(number)


_READERS: dict[Any, Callable[[Any], Any]] = {
    int: _whole,
    float: float,
    bool: lambda x: bool(_literal(x)),
    str: lambda x: os.fspath(x) if isinstance(x, os.PathLike) else str(x),
    tuple[int, ...]: lambda x: tuple(map(_whole, np.atleast_1d(_literal(x)))),
    tuple[float, ...]: lambda x: tuple(map(float, np.atleast_1d(_literal(x)))),
}
_READERS |= {kind | None: reader for kind, reader in _READERS.items()}


def parse(caller: str, kind: type[Options], args: tuple[Any, ...], given: Mapping[str, Any]) -> Options:
    if args:
        raise TypeError(f"{caller} can only accept keyword arguments")
    fields, values = {field.name: field for field in dataclasses.fields(kind)}, {}  # type: ignore[arg-type]
    for name, value in given.items():
        if name not in fields:
            # Much published code passes names that were never arguments, such as MNISTIter's `input_shape`.
            warnings.warn(f"{caller} has no argument {name!r}", stacklevel=3)
        elif value is not None and str(value) != "None":
            try:
                values[name] = np.dtype(value).name if name == "dtype" else _READERS[fields[name].type](value)
            except (ValueError, TypeError, SyntaxError, OverflowError):
                raise ArgumentError(f"{caller}: {value!r} is not a valid {name}") from None
    for name, field in fields.items():
        if name not in values and field.default is dataclasses.MISSING:
            raise ArgumentError(f"{caller}: Required parameter {name} is missing")
        if name.endswith("_shape") and min(values.get(name, (1,)), default=0) < 1:
            raise ShapeError(f"{caller}: {name} must have positive lengths, not {values[name]}")
    return kind(**values)

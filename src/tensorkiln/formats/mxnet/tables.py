"""Text files of samples: CSV, LibSVM, and lists of images."""

import csv
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.dtypes import DType
from ...core.values import Array
from ..atomic import StrPath
from ..errors import FileFormatError
from ..locations import files_named, text_lines


def _fault(path: StrPath, number: int, message: str) -> FileFormatError:
    return FileFormatError(f"{os.fspath(path)}, line {number}: {message}")


def _numbers(fields: Sequence[str], dtype: DType, path: StrPath, number: int) -> Array:
    try:
        # Whole numbers go the direct way, since float64 would round large ones.
        with np.errstate(over="ignore"):
            return np.array(fields, dtype)
    except (ValueError, OverflowError):
        pass
    for field in fields:
        try:
            value = float(field)
        except ValueError:
            hint = "; remove any header, and write decimals with a point" if field.strip() else ""
            raise _fault(path, number, f"{field[:40]!r} is not a number{hint}") from None
        if dtype.kind in "iu" and not np.iinfo(dtype).min <= value < np.iinfo(dtype).max + 1:
            raise _fault(path, number, f"{field[:40]!r} does not fit {dtype}")
    return np.array(fields, np.float64).astype(dtype)


def read_csv(paths: StrPath, width: int, dtype: DType) -> Array:
    """Rows of `width` numbers, separated by commas, semicolons, tabs or spaces."""
    rows = []
    for path in files_named(paths):
        separator = None
        for number, line in text_lines(path):
            if not line.strip(",; \t") or line.startswith(("# ", "sep=")):
                continue
            separator = separator or next((mark for mark in ";\t,|" if mark in line.strip()), None)
            if separator is None:
                fields = [field.strip('"') for field in line.split()]
            elif '"' in line:
                try:
                    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                except csv.Error as error:
                    raise _fault(path, number, str(error)) from None
            else:
                fields = line.split(separator)
            while len(fields) > width and not fields[-1].strip():
                fields.pop()
            rows.append(_numbers(fields, dtype, path, number))
            if len(fields) != width:
                raise _fault(path, number, f"there are {len(fields)} numbers, but the shape needs {width}")
    if not rows:
        raise FileFormatError(f"{os.fspath(paths)} has no rows")
    return np.stack(rows)


class SparseRows(NamedTuple):
    """Row `i` has `values[starts[i] : starts[i + 1]]`, in the columns that `columns` gives likewise."""

    labels: Array
    values: Array
    columns: Array
    starts: Array


def read_libsvm(paths: StrPath, width: int) -> SparseRows:
    """Lines of a label and `column:value` pairs, with columns counted from 0."""
    labels, values, columns = [], [], []
    for path in files_named(paths):
        for number, line in text_lines(path):
            fields = [field for field in line.partition("#")[0].split() if not field.startswith("qid:")]
            if not fields:
                continue
            labels.append(_numbers([fields[0].partition(":")[0]], np.dtype(np.float32), path, number)[0])
            pairs = [field.partition(":") for field in fields[1:]]
            for column, _, _ in pairs:
                if not (column.isdecimal() and len(column) < 19 and int(column) < width):
                    raise _fault(path, number, f"{column[:40]!r} is not a column from 0 to {width - 1}")
            row, order = np.unique(np.array([int(pair[0]) for pair in pairs], np.int64), return_index=True)
            if len(row) != len(pairs):
                raise _fault(path, number, "a column is given twice")
            texts = [value if colon else "1" for _, colon, value in pairs]
            columns.append(row)
            values.append(_numbers(texts, np.dtype(np.float32), path, number)[order])
    if not labels:
        raise FileFormatError(f"{os.fspath(paths)} has no rows")
    starts = np.cumsum([0, *map(len, columns)])
    return SparseRows(np.array(labels), np.concatenate(values), np.concatenate(columns), starts)


class ListedImage(NamedTuple):
    key: int
    labels: Array
    path: str


def read_image_list(path: StrPath) -> list[ListedImage]:
    """Lines of a key, one or more labels and a path, separated by tabs; failing those, by spaces."""
    images = []
    for number, line in text_lines(path):
        fields = [field.strip() for field in line.strip().split("\t")] if "\t" in line else _words(line)
        if len(fields) < 3:
            raise _fault(path, number, f"expected a key, labels and a path between tabs, not {line[:80]!r}")
        key, *labels, name = (x[1:-1] if len(x) > 1 and x[0] == x[-1] == '"' else x for x in fields)
        if not (key.isdecimal() and len(key) < 20):
            raise _fault(path, number, f"the key {key[:40]!r} is not a whole number; remove any header")
        images.append(ListedImage(int(key), _numbers(labels, np.dtype(np.float64), path, number), name))
    if not images:
        raise FileFormatError(f"{os.fspath(path)} lists no images")
    return images


def _words(line: str) -> list[str]:
    """The numbers that begin a line, and then the rest of it as one path."""
    words = line.split()
    for count, word in enumerate(words[:-1]):
        if not _is_number(word):
            return line.strip().split(None, count)
    return words


def read_vectors(path: StrPath, separator: str, encoding: str) -> dict[str, Array]:
    """Lines of a token and its numbers, perhaps after fastText's line of two counts. A repeat is skipped."""
    vectors: dict[str, Array] = {}
    width = 0
    for number, line in text_lines(path, encoding):
        fields = line.rstrip().split(separator)
        if separator == " " and ("" in fields or len(fields) == 1 or "\t" in line):
            fields = [field for field in line.replace("\t", " ").split(" ") if field]
        if not width and len(fields) == 2 and all(field.isdecimal() for field in fields):
            continue
        width = width or len(fields) - 1
        # Some of GloVe's tokens contain the separator; a longer row of numbers is a fault all the same.
        if not 0 < width < len(fields) or (len(fields) > width + 1 and _is_number(fields[-width - 1])):
            raise _fault(
                path, number, f"expected a token and {width or 'some'} numbers between {separator!r}"
            )
        vectors.setdefault(
            separator.join(fields[:-width]), _numbers(fields[-width:], np.dtype(np.float32), path, number)
        )
    if not vectors:
        raise FileFormatError(f"{os.fspath(path)} has no vectors")
    return vectors


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True

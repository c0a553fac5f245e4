"""OpenCV, imported late, and the reading of image files."""

import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln.core.errors import ArgumentError
from tensorkiln.core.extras import import_extra
from tensorkiln.formats.errors import FileFormatError


@functools.cache
def opencv() -> Any:
    """Return the `cv2` module. Call this before starting workers, or each will import it again."""
    return import_extra("cv2", "vision", "Decoding, resizing or recolouring images")


def read_image(path: str | os.PathLike[str], *, grey: bool = False) -> NDArray[np.uint8]:
    """Return a file's pixels as (height, width, channels): blue, green and red, or one of grey."""
    # `imread` would answer None alike for a missing, an unreadable and a damaged file.
    with open(path, "rb") as file:
        return np.atleast_3d(decode_image(file.read(), int(not grey), os.fspath(path)))


def decode_image(encoded: bytes, mode: int, source: str) -> NDArray[Any]:
    """Return the pixels of a file's contents, by OpenCV's mode: 1 for BGR, 0 for grey, -1 as stored."""
    cv2 = opencv()
    try:
        image: NDArray[Any] | None = cv2.imdecode(np.frombuffer(encoded, np.uint8), mode)
    except cv2.error:
        image = None
    if image is None:
        raise FileFormatError(f"{source} is damaged, or is not an image")
    return image


def encode_image(pixels: NDArray[Any], suffix: str, quality: int) -> bytes:
    """Return the contents of a file with that suffix. For PNG, `quality` is the compression, up to 9."""
    cv2 = opencv()
    jpeg, png = [cv2.IMWRITE_JPEG_QUALITY, quality], [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)]
    settings = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(suffix.lower(), [])
    try:
        return bytes(cv2.imencode(suffix, pixels, settings)[1])
    except cv2.error as error:
        raise ArgumentError(f"cannot encode {pixels.dtype} of shape {pixels.shape} as {suffix}") from error

"""OpenCV, imported late, and the reading of image files."""

import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorkiln.core.extras import import_extra


@functools.cache
def opencv() -> Any:
    """Return the `cv2` module. Call this before starting workers, or each will import it again."""
    return import_extra("cv2", "vision", "Decoding, resizing or recolouring images")


def read_image(path: str | os.PathLike[str], *, grey: bool = False) -> NDArray[np.uint8]:
    """Return a file's pixels as (height, width, channels): blue, green and red, or one of grey."""
    cv2 = opencv()
    # `imread` would answer None alike for a missing, an unreadable and a damaged file.
    with open(path, "rb") as file:
        encoded = np.frombuffer(file.read(), np.uint8)
    image = (
        cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR) if encoded.size else None
    )
    if image is None:
        raise ValueError(f"{os.fspath(path)} is damaged, or is not an image")
    return np.atleast_3d(image)

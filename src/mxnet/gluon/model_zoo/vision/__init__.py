"""Image classifiers, whose parameters have the names that MXNet's published weights use."""

import re
from typing import Any

from ..model_store import _model_sha1
from .alexnet import *  # noqa: F403
from .densenet import *  # noqa: F403
from .inception import *  # noqa: F403
from .mobilenet import *  # noqa: F403
from .resnet import *  # noqa: F403
from .squeezenet import *  # noqa: F403
from .vgg import *  # noqa: F403

_NAMES = sorted(_model_sha1)


def get_model(name: str, **kwargs: Any) -> Any:
    """The network called `name`, such as "resnet50_v1" or "mobilenet1.0"."""
    if name.lower() not in _NAMES:
        raise ValueError(f"Model {name} is not supported. Available options are {', '.join(_NAMES)}")
    return globals()[re.sub(r"(?<=[a-z])(?=v\d)|\.", "_", name.lower())](**kwargs)

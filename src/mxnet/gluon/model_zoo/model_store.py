"""Finding and fetching pretrained weights."""

import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from tensorkiln.formats.atomic import publish

from ..utils import _get_repo_file_url, check_sha1, download

__all__ = ["get_model_file", "purge"]

# How the SHA-1 digest of each model's params file begins. Other packages add their own models here.
_model_sha1 = {
    "alexnet": "44335d1f", "densenet121": "f27dbf2d", "densenet161": "b6c8a957", "densenet169": "2603f878",
    "densenet201": "1cdbc116", "inceptionv3": "ed47ec45", "mobilenet0.25": "9f83e440",
    "mobilenet0.5": "8e9d539c", "mobilenet0.75": "529b2c7f", "mobilenet1.0": "6b8c5106",
    "mobilenetv2_0.25": "ae8f9392", "mobilenetv2_0.5": "aabd26cd", "mobilenetv2_0.75": "e2be7b72",
    "mobilenetv2_1.0": "36da4ff1", "resnet101_v1": "d988c13d", "resnet101_v2": "18e93e4f",
    "resnet152_v1": "671c637a", "resnet152_v2": "f2695542", "resnet18_v1": "a0666292",
    "resnet18_v2": "a81db45f", "resnet34_v1": "48216ba9", "resnet34_v2": "9d6b80bb",
    "resnet50_v1": "0aee57f9", "resnet50_v2": "ecdde353", "squeezenet1.0": "264ba497",
    "squeezenet1.1": "33ba0f93", "vgg11": "dd221b16", "vgg11_bn": "ee79a809", "vgg13": "6bc5de58",
    "vgg13_bn": "7d97a06c", "vgg16": "e660d456", "vgg16_bn": "7f01cf05", "vgg19": "ad2f660d",
    "vgg19_bn": "f360b758",
}  # fmt: skip
_MAX_BYTES = 1 << 34


def _folder(root: Any) -> Path:
    return Path(
        Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "models") if root is None else root
    ).expanduser()


def short_hash(name: str) -> str:
    """The eight digits in the name of a model's file."""
    if name not in _model_sha1:
        raise ValueError(f"Pretrained model for {name} is not available")
    return _model_sha1[name][:8]


def get_model_file(name: str, root: Any = None) -> str:
    """The path of a model's weights in `root`, by default `$MXNET_HOME/models`, fetched if need be."""
    stem = f"{name}-{short_hash(name)}"
    path = _folder(root) / f"{stem}.params"
    if path.exists() and check_sha1(path, _model_sha1[name]):
        return str(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    url = _get_repo_file_url("gluon/models", f"{stem}.zip")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        try:
            with zipfile.ZipFile(download(url, scratch, retries=0)) as archive:
                if archive.getinfo(path.name).file_size > _MAX_BYTES:
                    raise ValueError(f"{url} holds more than {_MAX_BYTES} bytes")
                archive.extract(path.name, scratch)
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{url} is not a zip archive of {path.name}: {error}") from error
        if not check_sha1(draft, _model_sha1[name]):
            raise ValueError(f"the weights from {url} have the wrong SHA-1 digest; try again")
        publish(draft, path)
    return str(path)


def purge(root: Any = None) -> None:
    """Delete the params files in `root`."""
    for path in _folder(root).glob("*.params"):
        path.unlink()

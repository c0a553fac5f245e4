"""The ImageNet 2012 classification dataset."""

import os
from pathlib import Path
from typing import Any

from megengine.data.dataset.vision import utils
from megengine.data.dataset.vision.folder import ImageFolder
from tensorkiln.core.extras import import_extra
from tensorkiln.formats.atomic import StrPath


class ImageNet(ImageFolder):
    """Reads `root/train` or `root/val` as an `ImageFolder`, to which `kwargs` go.

    If that folder is missing, it is made from the official archives, which must be in `root`.
    """

    raw_file_meta = {  # noqa: RUF012
        "train": ("ILSVRC2012_img_train.tar", "1d675b47d978889d74fa0da5fadfb00e"),
        "val": ("ILSVRC2012_img_val.tar", "29b22e2961454d5413ddabcf34fc5622"),
        "devkit": ("ILSVRC2012_devkit_t12.tar.gz", "fa75699e90414af021442c21a62c3abf"),
    }
    default_train_dir = "train"
    default_val_dir = "val"
    default_devkit_dir = "ILSVRC2012_devkit_t12"

    def __init__(self, root: StrPath | None = None, train: bool = True, **kwargs: Any) -> None:
        # `self.root` ends up as the folder of images.
        self._archive_dir = os.path.expanduser(self._default_root if root is None else root)
        self.train = train
        self.devkit_dir = os.path.join(self._archive_dir, self.default_devkit_dir)
        split = self.default_train_dir if train else self.default_val_dir
        self.target_folder = os.path.join(self._archive_dir, split)
        if not os.path.exists(self.target_folder):
            self._unpack_images()
        super().__init__(self.target_folder, **kwargs)

    @property
    def valid_ground_truth(self) -> list[int]:
        """The devkit's class number for each validation image."""
        path = self._devkit_file("ILSVRC2012_validation_ground_truth.txt")
        return [int(word) for word in path.read_text("utf-8-sig").split()]

    @property
    def meta(self) -> tuple[dict[int, str], dict[str, tuple[str, ...]]]:
        """The WordNet id for each of the devkit's class numbers, and the names for each WordNet id."""
        path = self._devkit_file("meta.mat")
        matlab = import_extra("scipy.io", "imagenet", "Reading ImageNet's devkit")
        synsets = [tuple(row) for row in matlab.loadmat(os.fspath(path), squeeze_me=True)["synsets"]]
        leaves = [(number, wnid, names) for number, wnid, names, _, children, *_ in synsets if children == 0]
        return (
            {int(number): wnid for number, wnid, _ in leaves},
            {wnid: tuple(names.split(", ")) for _, wnid, names in leaves},
        )

    def check_raw_file(self) -> bool:
        """Say whether all three official archives are present."""
        return all(Path(self._archive_dir, name).exists() for name, _ in self.raw_file_meta.values())

    def _checked_archive(self, part: str, wanted: str) -> str:
        name, md5 = self.raw_file_meta[part]
        path = os.path.join(self._archive_dir, name)
        if not os.path.exists(path):
            raise FileNotFoundError(f"ImageNet: found neither {wanted} nor the archive {path}")
        utils._check_md5(path, md5)
        return path

    def _devkit_file(self, name: str) -> Path:
        if not os.path.exists(self.devkit_dir):
            utils.untar(self._checked_archive("devkit", self.devkit_dir))
        return Path(self.devkit_dir, "data", name)

    def _unpack_images(self) -> None:
        from tqdm import tqdm

        from tensorkiln.data.archives import staging_folder

        archive = self._checked_archive("train" if self.train else "val", self.target_folder)
        # An interrupted run must not leave a folder that passes for the whole dataset.
        with staging_folder(self._archive_dir) as staging:
            if self.train:
                utils.untar(archive, staging)
                for inner in tqdm(sorted(staging.glob("*.tar")), desc="Unpacking classes"):
                    utils.untar(inner, inner.with_suffix(""), remove=True)
            else:
                self._unpack_validation_images(archive, staging)
            try:
                staging.rename(self.target_folder)
            except OSError:
                if not os.path.isdir(self.target_folder):  # Else another process got there first.
                    raise

    def _unpack_validation_images(self, archive: str, folder: Path) -> None:
        wnids, numbers = self.meta[0], self.valid_ground_truth
        utils.untar(archive, folder)
        images = sorted(folder.iterdir())
        if len(images) != len(numbers):
            raise ValueError(f"{archive} has {len(images)} images, but the devkit has {len(numbers)} labels")
        for image, number in zip(images, numbers, strict=True):
            (folder / wnids[number]).mkdir(exist_ok=True)
            image.rename(folder / wnids[number] / image.name)

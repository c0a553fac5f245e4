"""Quantize the pretrained ResNet-18 with `tensorkiln quantize`, and compare it with float on other photos.

    python benchmarks/int8_accuracy.py [PHOTO ...]

Crops of every second photo calibrate, and the rest are held out. The default is the sample photos that
Matplotlib and scikit-learn ship; the `examples` extra brings both.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import megengine as mge
from tensorkiln.cli import main as tensorkiln
from tensorkiln.formats.model import load_model
from tensorkiln.runtime.session import Session

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import classify_photo as photo


def sample_photos():
    import sklearn.datasets

    china, flower = sorted(Path(sklearn.datasets.__file__).with_name("images").glob("*.jpg"))
    return [china, flower, photo.sample_photo()]


def crops(paths, settings):
    """The middle of each photo, and of its four overlapping corners."""
    for image in map(photo.read_photo, paths):
        height, width = (2 * length // 3 for length in image.shape[:2])
        corners = [
            image[rows][:, columns]
            for rows in (np.s_[:height], np.s_[-height:])
            for columns in (np.s_[:width], np.s_[-width:])
        ]
        for part in image, *corners:
            yield photo.prepared(part, settings).numpy()


def main():
    paths = sorted(map(Path, sys.argv[1:])) or sample_photos()
    if len(paths) < 2:
        sys.exit("error: give at least two photos")
    settings = json.loads(photo.download(photo.WEIGHTS, "config.json").read_bytes())["pretrained_cfg"]
    calibration, held_out = (list(crops(paths[start::2], settings)) for start in (0, 1))
    with tempfile.TemporaryDirectory() as folder:
        source, target, data = (Path(folder, name) for name in ("resnet18.mge", "resnet18.int8.mge", "x.npy"))
        traced = mge.jit.trace(photo.pretrained(), capture_as_const=True)
        traced(mge.tensor(held_out[0]))
        traced.dump(str(source))
        np.save(data, np.concatenate(calibration))
        if tensorkiln(["quantize", str(source), "--calibrate", str(data)]):
            sys.exit(1)
        sessions = [Session(load_model(path)) for path in (source, target)]
        exact, rounded = (np.concatenate([session.run([x])[0] for x in held_out]) for session in sessions)
        share = target.stat().st_size / source.stat().st_size
    cosines = (exact * rounded).sum(1) / np.linalg.norm(exact, axis=1) / np.linalg.norm(rounded, axis=1)
    print(
        f"{len(held_out)} held-out crops: cosine {cosines.mean():.4f} (least {cosines.min():.4f}), "
        f"same class in {(exact.argmax(1) == rounded.argmax(1)).mean():.0%}, file {share:.3f}x the size"
    )


if __name__ == "__main__":
    main()

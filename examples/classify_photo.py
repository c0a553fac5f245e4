"""Name what is in a photo, with a ResNet-18 that was trained on ImageNet.

This is an ordinary MegEngine program. Its first run downloads 47 MB of weights from Hugging Face.
"""

import argparse
import json
import sys
from pathlib import Path

import cv2
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import megengine as mge
import megengine.functional as F
import megengine.module as M

WEIGHTS = "timm/resnet18.a1_in1k"
# The repository of the weights does not list the names of ImageNet's classes; this one does.
CLASS_NAMES = "microsoft/resnet-50"


class Block(M.Module):
    """Attributes here and in `ResNet18` are named as in the file of weights."""

    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1 = M.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = M.BatchNorm2d(outputs)
        self.conv2 = M.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = M.BatchNorm2d(outputs)
        self.downsample = M.Identity()
        if stride != 1:
            self.downsample = M.Sequential(
                M.Conv2d(inputs, outputs, 1, stride, bias=False), M.BatchNorm2d(outputs)
            )

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(M.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = M.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = M.BatchNorm2d(64)
        self.layer1 = M.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = M.Sequential(Block(64, 128, 2), Block(128, 128))
        self.layer3 = M.Sequential(Block(128, 256, 2), Block(256, 256))
        self.layer4 = M.Sequential(Block(256, 512, 2), Block(512, 512))
        self.fc = M.Linear(512, 1000)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(axis=(2, 3)))


def download(repository, name):
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # The client raises its own errors, and those of its HTTP library.
        sys.exit(f"error: could not get {name} of {repository} from Hugging Face: {error}")


def pretrained():
    model, weights = ResNet18(), load_file(download(WEIGHTS, "model.safetensors"))
    # MegEngine keeps batch norm's vectors as (1, channels, 1, 1).
    shapes = {key: value.shape for key, value in model.state_dict(keep_var=True).items()}
    model.load_state_dict({key: weights[key].reshape(shape) for key, shape in shapes.items()})
    model.eval()
    return model


def sample_photo():
    """A portrait of Grace Hopper in her naval uniform, which Matplotlib ships."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")


def read_photo(path):
    try:
        encoded = np.fromfile(path, np.uint8)
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR) if encoded.size else None
    if image is None:
        sys.exit(f"error: {path} is damaged, or is not a JPEG, PNG, WebP or other image that OpenCV reads")
    return image


def prepared(image, settings):
    """The middle of the photo, scaled and normalised as in training, as a batch of one."""
    height, width = image.shape[:2]
    side, size = max(1, round(min(height, width) * settings["crop_pct"])), settings["input_size"][-1]
    top, left = (height - side) // 2, (width - side) // 2
    method = cv2.INTER_AREA if side > size else cv2.INTER_CUBIC
    square = cv2.resize(image[top : top + side, left : left + side], (size, size), interpolation=method)
    rgb = (square[..., ::-1] / 255 - settings["mean"]) / settings["std"]
    return mge.tensor(np.ascontiguousarray(rgb.transpose(2, 0, 1)[None], "float32"))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*", type=Path, help="image files (a sample photo if none is given)")
    photos = [(path, read_photo(path)) for path in parser.parse_args(argv).photos or [sample_photo()]]
    settings = json.loads(download(WEIGHTS, "config.json").read_bytes())["pretrained_cfg"]
    names = json.loads(download(CLASS_NAMES, "config.json").read_bytes())["id2label"]
    model = pretrained()
    for path, image in photos:
        chances = F.softmax(model(prepared(image, settings)), axis=1).numpy()[0]
        print(path)
        for label in np.argsort(-chances)[:5]:
            print(f"{chances[label]:8.1%}  {names[str(label)]}")


if __name__ == "__main__":
    main()

"""Take the ResNet of `train_digits.py` to int8: simulate quantization, convert, dump, and run in Lite.

This is an ordinary MegEngine program. It starts from that example's checkpoint, and makes one if needed.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import train_digits

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.quantization as Q
from megengine.autodiff import GradManager
from megengine.data import DataLoader, RandomSampler, SequentialSampler
from megengine.data import transform as T
from megengine.data.dataset import ArrayDataset
from megengine.optimizer import SGD
from megengine.utils.bn_fusion import fuse_conv_bn_relu_module
from megenginelite import LiteNetwork

BATCH_SIZE = 64


def fused(conv_norm, relu=None):
    """Quantization needs a convolution, its batch norm and its ReLU as one module."""
    return fuse_conv_bn_relu_module(*conv_norm, relu)


class Block(M.Module):
    def __init__(self, block):
        super().__init__()
        self.first, self.second = fused(block.first, M.ReLU()), fused(block.second)
        self.shortcut = block.shortcut if isinstance(block.shortcut, M.Identity) else fused(block.shortcut)
        # A sum needs a scale of its own, and so a module to hold it.
        self.add = M.Elemwise("fuse_add_relu")

    def forward(self, x):
        return self.add(self.second(self.first(x)), self.shortcut(x))


class QuantizableResNet(M.Module):
    """The float model's layers, between stubs that mark where integers begin and end."""

    def __init__(self, model):
        super().__init__()
        self.quant, self.dequant = M.QuantStub(), M.DequantStub()
        self.stem = fused(model.stem, M.ReLU())
        self.blocks = M.Sequential(*map(Block, model.blocks))
        # An average of integers keeps their coarse scale, and the simulation would not see it rounded.
        self.requant, self.head = M.QuantStub(), model.head

    def forward(self, x):
        x = self.blocks(self.stem(self.quant(x)))
        means = F.flatten(F.adaptive_avg_pool2d(self.dequant(x), 1), 1)
        return self.dequant(self.head(self.requant(means)))


def float_model(folder):
    """The model in `folder`, and the limit on the images that it was trained with."""
    checkpoint = folder / "checkpoint.pkl"
    if not checkpoint.exists():
        train_digits.main(["--out", str(folder)])
    model = train_digits.ResNet(1, 10)
    try:
        saved = mge.load(str(checkpoint))
        model.load_state_dict(saved["model"])
        return model, saved["recipe"]["limit"]
    except Exception as error:
        sys.exit(f"error: {checkpoint} is not a checkpoint of train_digits.py on digits ({error})")


def dump(model, example, path):
    model.eval()
    traced = mge.jit.trace(model, capture_as_const=True)
    traced(mge.tensor(example))
    traced.dump(str(path), arg_names=["images"], output_names=["logits"])
    return path.stat().st_size


def accuracy_in_lite(path, dataset, prepare):
    network = LiteNetwork()
    network.load(str(path))
    hits = 0
    for image, label in DataLoader(dataset, SequentialSampler(dataset, 1), prepare):
        network.get_io_tensor("images").set_data_by_copy(np.ascontiguousarray(image, "float32"))
        network.forward()
        network.wait()
        hits += network.get_io_tensor("logits").to_numpy().argmax() == label.item()
    return hits / len(dataset)


def run(args):
    model, limit = float_model(args.out)
    images, labels, _ = train_digits.read_digits()
    training, held_out = (ArrayDataset(images[at], labels[at]) for at in train_digits.split(labels, limit))
    prepare = T.Compose([T.Normalize(mean=128, std=64), T.ToMode("CHW")])
    augment = T.Compose([T.RandomCrop(28, padding_size=2), prepare])
    checks = DataLoader(held_out, SequentialSampler(held_out, min(BATCH_SIZE, len(held_out))), prepare)
    example = np.zeros((1, 1, 28, 28), "float32")
    float_size = dump(model, example, args.out / "float.mge")
    print(f"float: {train_digits.evaluate(model, checks):.1%}")

    model.train()
    model = Q.quantize_qat(QuantizableResNet(model), qconfig=Q.ema_fakequant_qconfig)
    optimizer = SGD(model.parameters(), lr=args.lr, momentum=0.9)
    manager = GradManager().attach(model.parameters())
    np.random.seed(0)
    for epoch in range(args.epochs):
        sampler = RandomSampler(training, min(BATCH_SIZE, len(training)), seed=epoch)
        train_digits.train_epoch(
            model, optimizer, manager, DataLoader(training, sampler, augment), epoch, args
        )
    print(f"simulated int8: {train_digits.evaluate(model, checks):.1%}")

    path = args.out / "int8.mge"
    size = dump(Q.quantize(model), example, path)
    print(f"int8 in Lite: {accuracy_in_lite(path, held_out, prepare):.1%}")
    print(f"Model: {path}, {size / float_size:.2f}x the size of the float one")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--out", type=Path, default=Path("runs", "digits"), help="train_digits.py's folder (%(default)s)")
    option("--epochs", type=int, default=1, help="passes with simulated quantization (%(default)s)")
    option("--lr", type=float, default=0.002, help="their peak learning rate (%(default)s)")
    args = parser.parse_args(argv)
    if not (args.epochs > 0 and args.lr > 0):
        parser.error("--epochs and --lr must be positive")
    try:
        run(args)
    except OSError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

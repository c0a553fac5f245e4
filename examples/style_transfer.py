"""Repaint a photograph in the style of another picture (Gatys, Ecker and Bethge, 2015).

    python examples/style_transfer.py photo.jpg painting.jpg --output repainted.png

VGG's weights come from MXNET_HOME, or are downloaded. `--untrained` needs none, and carries over only
colours and fine texture.
"""

import argparse

import cv2

import mxnet as mx
from mxnet import autograd, gluon, nd

MEAN, STD = nd.array([0.485, 0.456, 0.406]), nd.array([0.229, 0.224, 0.225])


class Features(gluon.HybridBlock):
    """The first activation in each of VGG's first `stages`."""

    def __init__(self, vgg, stages):
        super().__init__()
        self.stages = gluon.nn.HybridSequential()
        stage, wanted = gluon.nn.HybridSequential(), True
        for layer in vgg.features:
            stage.add(layer)
            wanted = wanted or isinstance(layer, gluon.nn.MaxPool2D)
            if wanted and isinstance(layer, gluon.nn.Activation) and len(self.stages) < stages:
                self.stages.add(stage)
                stage, wanted = gluon.nn.HybridSequential(), False

    def hybrid_forward(self, F, x):
        return [x := stage(x) for stage in self.stages]


def read(path, size):
    pixels = mx.image.resize_short(mx.image.imread(path), size).astype("float32") / 255
    return ((pixels - MEAN) / STD).transpose((2, 0, 1)).expand_dims(0)


def gram(features):
    """How strongly each pair of channels fires together, wherever in the picture."""
    rows = features.reshape((features.shape[1], -1))
    return nd.dot(rows, rows, transpose_b=True) / rows.size


def difference(found, wanted):
    """Relative, so that deep and shallow layers count alike."""
    return (found - wanted).square().mean() / (wanted.square().mean() + 1e-20)


def roughness(x):
    return (x[:, :, 1:] - x[:, :, :-1]).abs().mean() + (x[:, :, :, 1:] - x[:, :, :, :-1]).abs().mean()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("content")
    parser.add_argument("style")
    parser.add_argument("--output", default="repainted.png")
    parser.add_argument("--size", type=int, default=256, help="of the shorter side")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--stages", type=int, choices=range(2, 6), default=5, help="how deep to look in VGG")
    parser.add_argument("--style-weight", type=float, default=100)
    parser.add_argument("--smoothness", type=float, default=1)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--untrained", action="store_true")
    options = parser.parse_args(argv)
    content, style = read(options.content, options.size), read(options.style, options.size)

    features = Features(gluon.model_zoo.vision.vgg19(pretrained=not options.untrained), options.stages)
    if options.untrained:
        features.initialize(mx.init.MSRAPrelu())
    features.collect_params().setattr("grad_req", "null")
    features.hybridize()
    shapes, textures = features(content)[-2], [gram(x) for x in features(style)]

    canvas, losses = content.copy(), []
    canvas.attach_grad()
    update = mx.optimizer.get_updater(mx.optimizer.Adam(learning_rate=options.lr))
    for step in range(options.steps):
        with autograd.record():
            found = features(canvas)
            texture = sum(map(difference, map(gram, found), textures))
            loss = (
                difference(found[-2], shapes)
                + options.style_weight * texture
                + options.smoothness * roughness(canvas)
            )
        loss.backward()
        update(0, canvas.grad, canvas)
        losses.append(loss.asscalar())
        if step % 20 == 0:
            print(f"step {step}: loss {losses[-1]:.3f}")

    pixels = (canvas[0].transpose((1, 2, 0)) * STD + MEAN).clip(0, 1) * 255
    if not cv2.imwrite(options.output, pixels.asnumpy()[..., ::-1].round().astype("uint8")):
        parser.error(f"cannot write {options.output}")
    return losses


if __name__ == "__main__":
    main()

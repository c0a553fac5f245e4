"""Models of GluonCV and GluonNLP, with small inputs: predictions, and three steps of training."""

import importlib
import os
import re
import sys
import unittest

import numpy as np

from mxnet import autograd, gluon, nd
from parity.declare_gluon import add, fill, flat, indices, numbers, sample

TOLERANCE = 5e-4, "rounding passes through tens of layers and three updates"
ON_A_KINK = 3e-3, "the original's gradients jump by 1e-3 when this input is scaled by 1 + 1e-6"


def load(name):
    # GluonNLP has a compiled part, so each interpreter has its own copy.
    side = "gluon-ours" if "tensorkiln" in sys.modules else "gluon-original"
    folder = os.path.join(os.environ.get("PARITY_PACKAGES", ""), side)
    if not os.path.isdir(folder):
        raise unittest.SkipTest(f"PARITY_PACKAGES has no folder {side}; `make parity` prepares it")
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def quiet(net):
    """Turn dropout off, since the two sides draw different numbers."""

    def silence(block):
        for name in "_rate", "_dropout":
            if isinstance(getattr(block, name, None), float):
                setattr(block, name, 0)

    net.apply(silence)


def steady(net):
    """Normalize by running statistics. Through so many layers, those of a tiny batch amplify rounding so much
    that the original's gradients differ from its own by 3% when its MKL-DNN is turned off."""
    return net.apply(
        lambda block: isinstance(block, gluon.nn.BatchNorm) and block._kwargs.update(use_global_stats=True)
    )


def trained(net, inputs, loss, hybridize, predict=None, optimizer="sgd", rate=1e-4):
    quiet(net)
    net.initialize()
    net(*inputs)
    with autograd.train_mode():
        loss(net)
    fill(net)
    net.hybridize(hybridize)
    predicted = [sample(y, 256) for y in flat((predict or net)(*inputs))]
    params = [p for _, p in sorted(net._collect_params_with_prefix().items()) if p._data is not None]
    trainer = gluon.Trainer(params, optimizer, {"learning_rate": rate})
    losses, grads = [], []
    net.hybridize(hybridize)  # The detectors build another graph for training.
    for _ in range(3):
        with autograd.record():
            total = loss(net)
        total.backward()
        grads = grads or [sample(p.grad(), 4) for p in params if p.grad_req != "null"]
        trainer.step(1, ignore_stale_grad=True)
        losses.append(total.asnumpy())
    weights = np.concatenate([sample(p.data(), 2) for p in params])
    return {"predicted": predicted, "losses": losses, "grads": np.concatenate(grads), "weights": weights}


def classifier(name, hybridize, size=32):
    load("gluoncv")
    from gluoncv.model_zoo import get_model

    x, y = numbers(4, 3, size, size), indices(4, high=10)
    return trained(get_model(name), [x], lambda net: gluon.loss.SoftmaxCELoss()(net(x), y).mean(), hybridize)


BOXES = [[[10, 12, 50, 60], [30, 5, 62, 40]], [[2, 2, 30, 44], [-1, -1, -1, -1]]]
CLASSES = [[[1], [4]], [[2], [-1]]]


def best_detections(net):
    # Boxes further down the list have scores so close that rounding reorders them.
    return lambda x: [part[:, :2] for part in net(x)]


def ssd(hybridize):
    load("gluoncv")
    from gluoncv.loss import SSDMultiBoxLoss
    from gluoncv.model_zoo import get_model
    from gluoncv.model_zoo.ssd.target import SSDTargetGenerator

    net, x = get_model("ssd_300_mobilenet0.25_voc", pretrained_base=False), numbers(2, 3, 128, 128)
    # Its trunk is a SymbolBlock, whose layers `steady` cannot reach.
    for node in net.features._cached_graph[1].get_internals():
        if re.search(r"(bn\d+|batchnorm\d+_fwd)$", node.name):
            node._set_attr(use_global_stats="True", fix_gamma="False")
    targets = SSDTargetGenerator(negative_mining_ratio=-1)

    def loss(net):
        scores, boxes, anchors = net(x)
        with autograd.pause():
            made = [targets(anchors, None, nd.array([BOXES[i]]), nd.array([CLASSES[i]])) for i in range(2)]
            classes, offsets, _ = (nd.concat(*part, dim=0) for part in zip(*made, strict=True))
        # All negatives count, because untrained scores are so close that rounding would choose the hardest.
        return SSDMultiBoxLoss(negative_mining_ratio=1000)(scores, boxes, classes, offsets)[0][0].mean() / 100

    return trained(steady(net), [x], loss, hybridize, best_detections(net))


def yolo(hybridize):
    load("gluoncv")
    from gluoncv.model_zoo import get_model
    from gluoncv.model_zoo.yolo.yolo_target import YOLOV3PrefetchTargetGenerator

    net, x = get_model("yolo3_mobilenet0.25_voc", pretrained_base=False), numbers(2, 3, 96, 96)
    net.initialize()
    with autograd.train_mode():
        _, anchors, offsets, maps, *_ = net(x[:1])
    boxes = nd.array(BOXES)
    targets = YOLOV3PrefetchTargetGenerator(20)(x, maps, anchors, offsets, boxes, nd.array(CLASSES), None)

    def loss(net):
        return sum(net(x, boxes, *targets)).mean() / 1000 if autograd.is_recording() else None

    return trained(steady(net), [x], loss, hybridize, best_detections(net))


def segmenter(kind, hybridize):
    load("gluoncv")
    from gluoncv import model_zoo
    from gluoncv.loss import MixSoftmaxCrossEntropyLoss

    net = getattr(model_zoo, kind)(5, backbone="resnet50", pretrained_base=False, crop_size=48)
    x, y = numbers(3, 3, 48, 48), indices(3, 48, 48, high=6) - 1
    return trained(
        steady(net),
        [x],
        lambda net: MixSoftmaxCrossEntropyLoss(True)(*net(x), y).mean(),
        hybridize,
        rate=1e-6,
    )


def language_model(kind, hybridize):
    gluonnlp = load("gluonnlp")
    options = {"dropout": 0, "tie_weights": True}
    if kind == "AWDRNN":
        options |= dict.fromkeys(("weight_drop", "drop_h", "drop_i", "drop_e"), 1e-9)
    net = getattr(gluonnlp.model.train, kind)("lstm", 30, 8, 8, 2, **options)
    x, y = indices(5, 3, high=30), indices(5, 3, high=30, seed=1)
    state = net.begin_state(batch_size=3, func=nd.zeros)
    return trained(
        net,
        [x, state],
        lambda net: gluon.loss.SoftmaxCELoss()(net(x, state)[0], y).mean(),
        hybridize,
        rate=0.5,
    )


def bert(hybridize):
    gluonnlp = load("gluonnlp")
    encoder = gluonnlp.model.BERTEncoder(num_layers=2, units=16, hidden_size=32, max_length=12, num_heads=2)
    net = gluonnlp.model.BERTModel(encoder, 30, 2, units=16, embed_size=16)
    inputs = [indices(2, 7, high=30), indices(2, 7, high=2), nd.array([7, 4]), indices(2, 3, high=4)]

    def loss(net):
        *_, following, words = net(*inputs)
        entropy = gluon.loss.SoftmaxCELoss()
        return (entropy(following, nd.array([0, 1])) + entropy(words, indices(2, 3, high=30))).mean()

    return trained(net, inputs, loss, hybridize, optimizer="bertadam", rate=1e-3)


for hybridize in False, True:
    mode = " hybridized" * hybridize
    for name in "cifar_resnet20_v1", "resnet18_v1b", "mobilenetv3_small":
        tol = ON_A_KINK if name == "resnet18_v1b" else TOLERANCE
        add(f"gluoncv {name}{mode}", classifier, name, hybridize, 32 if "cifar" in name else 64, tol=tol)
    add(f"gluoncv SSD{mode}", ssd, hybridize, tol=TOLERANCE)
    add(f"gluoncv YOLO{mode}", yolo, hybridize, tol=TOLERANCE)
    add(f"gluoncv FCN{mode}", segmenter, "FCN", hybridize, tol=TOLERANCE)
    for kind in "StandardRNN", "AWDRNN":
        add(f"gluonnlp {kind}{mode}", language_model, kind, hybridize)
    add(f"gluonnlp BERT{mode}", bert, hybridize, tol=(1e-4, "Adam divides small gradients by their own size"))
for kind in "PSPNet", "DeepLabV3":
    add(f"gluoncv {kind}", segmenter, kind, True, tol=TOLERANCE)

"""Small models of the families that researchers write, each trained for three steps."""

import math
import zlib

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
import megengine.optimizer as optim
from megengine.autodiff import GradManager
from parity.declare import case
from parity.inputs import integers, normal, uniform

trained = case(tol=(2e-4, "rounding passes through a dozen layers and three updates"))


def initialise(model):
    """Weights that keep activations near 1, and are the same on both sides."""
    for key, weight in model.named_parameters():
        shape = tuple(weight.shape)
        values = np.random.RandomState(zlib.crc32(key.encode())).normal(size=shape)
        if "bias" in key or weight.size == max(shape):
            values = 0.1 * values + ("weight" in key)
        else:
            values /= np.sqrt(np.prod(shape[1:][-3:]))
        weight._reset(mge.tensor(values.astype("float32")))


def train(model, make_optimizer, *inputs, clip=None):
    """`model(*inputs)` gives a loss and an output."""
    initialise(model)
    optimizer, manager = make_optimizer(model.parameters()), GradManager().attach(model.parameters())
    record = {"steps": []}
    for step in range(3):
        with manager:
            loss, out = model(*[spec.tensor(10 * step + i) for i, spec in enumerate(inputs)])
            manager.backward(loss)
        record["steps"].append((loss.numpy(), out.numpy()))
        if step == 0:
            record["grad"] = {key: weight.grad.numpy().copy() for key, weight in model.named_parameters()}
        if clip:
            optim.clip_grad_norm(model.parameters(), clip)
        optimizer.step().clear_grad()
    return {**record, "state": dict(model.state_dict())}


def sgd(parameters):
    return optim.SGD(parameters, lr=0.02, momentum=0.9, weight_decay=1e-3)


def adamw(parameters):
    # With a tiny eps, Adam would turn the rounding noise of a zero gradient into a full step.
    return optim.AdamW(parameters, lr=3e-3, eps=1e-3)


def conv_norm(inputs, outputs, size=3, stride=1, groups=1, activation=M.ReLU):
    conv = M.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return M.Sequential(conv, M.BatchNorm2d(outputs), activation())


class HardSwish(M.Module):
    def forward(self, x):
        return x * F.relu6(x + 3) / 6


class InvertedResidual(M.Module):
    def __init__(self, channels, size, stride):
        super().__init__()
        wide = 2 * channels
        self.stride = stride
        self.expand = conv_norm(channels, wide, 1, activation=HardSwish)
        self.depthwise = conv_norm(wide, wide, size, stride, wide, M.SiLU)
        self.gate = M.Sequential(M.AdaptiveAvgPool2d(1), M.Conv2d(wide, 3, 1), M.ReLU(), M.Conv2d(3, wide, 1))
        self.project = conv_norm(wide, channels, 1, groups=2, activation=M.Identity)

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        y = self.project(y * F.hsigmoid(self.gate(y)))
        n, c, h, w = y.shape
        y = y.reshape(n, 2, c // 2, h, w).transpose(0, 2, 1, 3, 4).reshape(n, c, h, w)
        return x + y if self.stride == 1 else y


class MobileNet(M.Module):
    def __init__(self):
        super().__init__()
        self.features = M.Sequential(
            conv_norm(3, 6, 3, 2), InvertedResidual(6, 3, 1), InvertedResidual(6, 5, 2)
        )
        self.classifier = M.Linear(6, 5)

    def forward(self, images, labels):
        logits = self.classifier(F.flatten(F.avg_pool2d(self.features(images), 4), 1))
        return F.loss.cross_entropy(logits, labels, label_smooth=0.1), logits


@trained
def mobile_cnn():
    return train(MobileNet(), sgd, normal(4, 3, 15, 16), integers(4, high=5))


class EncoderBlock(M.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = M.LayerNorm(width), M.LayerNorm(width)
        self.qkv, self.proj = M.Linear(width, 3 * width), M.Linear(width, width)
        self.mlp = M.Sequential(
            M.Linear(width, 2 * width), M.GELU(), M.Dropout(0.0), M.Linear(2 * width, width)
        )

    def forward(self, x):
        n, tokens, width = x.shape
        qkv = self.qkv(self.norm1(x)).reshape(n, tokens, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        q, k, v = qkv[0], qkv[1], qkv[2]
        attention = F.softmax(F.matmul(q, k.transpose(0, 1, 3, 2)) * q.shape[-1] ** -0.5, axis=-1)
        x = x + self.proj((attention @ v).transpose(0, 2, 1, 3).reshape(n, tokens, width))
        return x + self.mlp(self.norm2(x))


class VisionTransformer(M.Module):
    def __init__(self, width=8):
        super().__init__()
        self.patches = M.Conv2d(3, width, 4, stride=4)
        self.class_token = mge.Parameter(F.zeros((1, 1, width)))
        self.positions = mge.Parameter(F.zeros((1, 7, width)))
        self.blocks = [EncoderBlock(width, 2) for _ in range(2)]
        self.norm, self.head = M.LayerNorm(width), M.Linear(width, 5)

    def forward(self, images, labels):
        x = F.flatten(self.patches(images), 2).transpose(0, 2, 1)
        x = (
            F.concat([F.broadcast_to(self.class_token, (x.shape[0], 1, x.shape[2])), x], axis=1)
            + self.positions
        )
        for block in self.blocks:
            x = block(x)
        logits = self.head(self.norm(x)[:, 0])
        return -(F.one_hot(labels, 5) * F.logsoftmax(logits, axis=1)).sum(axis=1).mean(), logits


@trained
def vision_transformer():
    return train(VisionTransformer(), adamw, normal(3, 3, 8, 12), integers(3, high=5), clip=1.0)


def anchors_of(feature, stride):
    height, width = feature.shape[2:]
    xs = F.broadcast_to(F.arange(0, width, dtype="float32").reshape(1, -1), (height, width))
    ys = F.broadcast_to(F.expand_dims(F.arange(0, height, dtype="float32"), 1), (height, width))
    centres = (F.stack([xs.flatten(), ys.flatten()], axis=1) + 0.5) * stride
    return F.concat([centres - 1.25 * stride, centres + 1.25 * stride], axis=1)


def overlaps(a, b):
    a, b = F.expand_dims(a, 1), F.expand_dims(b, 0)
    sides = F.clip(F.minimum(a[..., 2:], b[..., 2:]) - F.maximum(a[..., :2], b[..., :2]), lower=0)
    shared = F.prod(sides, axis=2)
    area_a, area_b = ((box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (a, b))
    return shared / (area_a + area_b - shared)


def match(boxes, truth, classes):
    """For each box: its class, or 0 for background, and the offsets to its object."""
    iou = overlaps(boxes, truth)
    best = F.argmax(iou, axis=1)
    labels = classes[best]
    labels[iou.max(axis=1) < 0.3] = 0
    return labels, (truth[best] - boxes) / F.tile(boxes[:, 2:] - boxes[:, :2], (1, 2))


def smooth_l1(error):
    size = F.abs(error)
    return F.where(size < 1, 0.5 * error**2, size - 0.5)


def per_anchor(x):
    return x.transpose(0, 2, 3, 1).reshape(x.shape[0], -1, x.shape[1])


class Pyramid(M.Module):
    def __init__(self):
        super().__init__()
        self.fine = M.Sequential(conv_norm(3, 4, 3, 2), M.MaxPool2d(3, 2, 1))
        self.coarse = conv_norm(4, 6, 3, 2)
        self.lateral = {"fine": M.Conv2d(4, 4, 1), "coarse": M.Conv2d(6, 4, 1)}

    def forward(self, images):
        fine = self.fine(images)
        top = self.lateral["coarse"](self.coarse(fine))
        return {4: self.lateral["fine"](fine) + F.nn.interpolate(top, scale_factor=2, mode="nearest"), 8: top}


class OneStageDetector(M.Module):
    def __init__(self):
        super().__init__()
        self.pyramid = Pyramid()
        self.tower = M.Sequential(M.Conv2d(4, 4, 3, padding=1), M.GroupNorm(2, 4), M.LeakyReLU(0.1))
        self.classes, self.offsets = M.Conv2d(4, 3, 3, padding=1), M.Conv2d(4, 4, 1)

    def forward(self, images, corners, sizes, classes):
        levels = {stride: self.tower(x) for stride, x in self.pyramid(images).items()}
        anchors = F.concat([anchors_of(x, stride) for stride, x in levels.items()])
        logits = F.concat([per_anchor(self.classes(x)) for x in levels.values()], axis=1)
        offsets = F.concat([per_anchor(self.offsets(x)) for x in levels.values()], axis=1)
        truth = F.concat([corners, corners + sizes], axis=2)
        matches = [match(anchors, truth[i], classes[i]) for i in range(images.shape[0])]
        labels, wanted = (F.stack(part).detach() for part in zip(*matches, strict=True))
        found = labels > 0
        target, chance = F.one_hot(labels, 4)[..., 1:].astype("float32"), F.sigmoid(logits)
        focal = -0.25 * target * (1 - chance) ** 2 * F.logsigmoid(logits)
        focal -= 0.75 * (1 - target) * chance**2 * F.logsigmoid(-logits)
        loss = focal.sum() + smooth_l1(offsets[found] - wanted[found]).sum()
        return loss / F.maximum(found.sum(), 1), F.topk(chance.reshape(2, -1), 10, descending=True)[0]


SCENES = [normal(2, 3, 24, 24), uniform(2, 3, 2, high=10), uniform(2, 3, 2, low=8, high=14)]
SCENES.append(integers(2, 3, low=1, high=4))


@trained
def one_stage_detector():
    return train(OneStageDetector(), sgd, *SCENES, clip=5.0)


class TwoStageDetector(M.Module):
    def __init__(self):
        super().__init__()
        self.pyramid = Pyramid()
        self.proposer = M.Conv2d(4, 5, 3, padding=1)
        self.head = M.Sequential(M.Linear(4 * 2 * 2, 12), M.ReLU(), M.Linear(12, 4 + 4))

    def forward(self, images, corners, sizes, classes):
        features, truth = self.pyramid(images)[4], F.concat([corners, corners + sizes], axis=2)
        anchors, proposed = anchors_of(features, 4), per_anchor(self.proposer(features))
        loss, regions, targets = 0, [], []
        for i in range(images.shape[0]):
            scores, offsets = proposed[i, :, 0], proposed[i, :, 1:]
            labels, wanted = match(anchors, truth[i], classes[i])
            _, positives = F.cond_take(labels > 0, labels)
            loss += F.loss.binary_cross_entropy(scores, (labels > 0).astype("float32"))
            loss += F.loss.l1_loss(offsets[positives], wanted[positives])

            order = F.argsort(scores.detach(), descending=True)[:20]
            boxes = F.clip(anchors + F.tanh(offsets.detach()), 0, 24)[order]
            boxes = F.concat([boxes[F.vision.nms(boxes, scores.detach()[order], 0.4)[:6]], truth[i]])
            regions.append(F.concat([F.full((boxes.shape[0], 1), i, dtype="float32"), boxes], axis=1))
            targets.append(match(boxes, truth[i], classes[i]))
        labels, wanted = (F.concat(part) for part in zip(*targets, strict=True))
        regions = F.concat(regions)
        # The original's roi_align adds its gradient to uninitialised memory, so only roi_pooling carries one.
        pooled = F.vision.roi_align(features.detach(), regions, (2, 2), "average", 0.25, 2, aligned=True)
        pooled += F.vision.roi_pooling(features, regions, (2, 2), "average", 0.25)
        logits, offsets = F.split(self.head(F.flatten(pooled, 1)), 2, axis=1)
        refinement = (smooth_l1(offsets - wanted).sum(axis=1) * (labels > 0)).mean()
        return loss + F.nn.cross_entropy(logits, labels) + refinement, logits


@trained
def two_stage_detector():
    return train(TwoStageDetector(), sgd, *SCENES)


class GatedBlock(M.Module):
    def __init__(self, channels):
        super().__init__()
        self.mix = M.Conv2d(channels, 2 * channels, 3, padding=2, dilation=2, groups=channels)
        self.out = M.Conv2d(channels, channels, 1)
        self.gain = mge.Parameter(np.zeros((1, channels, 1, 1), "float32"))

    def forward(self, x):
        normed = (x - x.mean(axis=1, keepdims=True)) / F.sqrt(F.var(x, axis=1, keepdims=True) + 1e-2)
        first, second = F.split(self.mix(normed), 2, axis=1)
        return x + self.gain * self.out(first * second)


class Restorer(M.Module):
    def __init__(self):
        super().__init__()
        self.enter = M.Sequential(M.Conv2d(3, 4, 3), M.PReLU(), GatedBlock(4))
        self.down = M.Sequential(M.Conv2d(4, 6, 2, stride=2), GatedBlock(6))
        self.up = M.ConvTranspose2d(6, 4, 4, stride=2, padding=1)
        self.leave = M.Sequential(M.Conv2d(8, 12, 1), M.PixelShuffle(2))

    def forward(self, small, sharp):
        skip = self.enter(F.nn.pad(small, ((0, 0), (0, 0), (1, 1), (1, 1)), mode="reflect"))
        detail = self.leave(F.concat([self.up(self.down(skip)), skip], axis=1))
        restored = detail + F.nn.interpolate(small, scale_factor=2, mode="bilinear", align_corners=False)
        error = ((restored - sharp) ** 2).mean(axis=(1, 2, 3))
        roughness = F.abs(restored[:, :, 1:] - restored[:, :, :-1]).mean()
        return 10 / math.log(10) * F.log(error + 1e-8).mean() + 0.1 * roughness, restored


@trained
def image_restoration():
    return train(Restorer(), adamw, uniform(2, 3, 6, 8), uniform(2, 3, 12, 16))


class StereoMatcher(M.Module):
    """Refines a disparity with a convolutional GRU, which looks at matching costs around the estimate."""

    def __init__(self):
        super().__init__()
        self.encoder = M.Sequential(M.Conv2d(3, 4, 3, 2, 1, bias=False), M.InstanceNorm(4), M.ReLU())
        self.context = M.Conv2d(4, 4, 1)
        self.gates = M.Conv2d(8, 8, (1, 3), padding=(0, 1))
        self.candidate = M.Conv2d(8, 4, (3, 1), padding=(1, 0))
        self.change, self.blend = M.Conv2d(4, 1, 1), M.Conv2d(4, 9 * 4, 1)

    def costs(self, left, right, disparity):
        n, _, height, width = left.shape
        xs, ys = (mge.tensor(grid, dtype="float32") for grid in np.meshgrid(range(width), range(height)))
        rows = F.repeat(F.expand_dims(ys, 0), n, axis=0)
        maps = [F.stack([xs - F.squeeze(disparity, 1) + shift, rows], axis=3) for shift in (-1, 0, 1)]
        warped = [F.vision.remap(right, places, border_mode="constant") for places in maps]
        return F.concat([F.mean(left * view, axis=1, keepdims=True) for view in warped], axis=1)

    def upsample(self, disparity, hidden):
        n, _, height, width = disparity.shape
        weights = F.softmax(self.blend(hidden).reshape(n, 9, 2, 2, height, width), axis=1)
        near = F.sliding_window(2 * disparity, 3, padding=1).reshape(n, height, width, 9)
        blended = (weights * F.expand_dims(near.transpose(0, 3, 1, 2), [2, 3])).sum(axis=1)
        return blended.transpose(0, 3, 1, 4, 2).reshape(n, 1, 2 * height, 2 * width)

    def forward(self, left, right, truth):
        left, right = F.split(self.encoder(F.concat([left, right])), 2)
        hidden, disparity, loss = F.tanh(self.context(left)), F.zeros_like(left[:, :1]) + 0.3, 0.0
        for turn in range(3):
            disparity = disparity.detach()
            seen = F.concat([self.costs(left, right, disparity), disparity], axis=1)
            keep, reset = F.split(F.sigmoid(self.gates(F.concat([hidden, seen], axis=1))), 2, axis=1)
            hidden = keep * hidden + (1 - keep) * F.tanh(
                self.candidate(F.concat([reset * hidden, seen], axis=1))
            )
            disparity = disparity + self.change(hidden)
            estimate = self.upsample(disparity, hidden)
            loss += 0.8 ** (2 - turn) * F.abs(estimate - truth)[truth < 3].mean()
        return loss, estimate


@trained
def recurrent_stereo_matching():
    return train(
        StereoMatcher(), adamw, normal(2, 3, 8, 12), normal(2, 3, 8, 12), uniform(2, 1, 8, 12, high=4)
    )

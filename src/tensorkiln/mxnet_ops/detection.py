"""The operators of SSD and of Faster R-CNN's region proposals. None of them passes on a gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.errors import ArgumentError, ShapeError
from ..core.values import Array, Spec, Value, concrete
from ..ops.indexing import along_axis
from ..ops.sampling import check_images, clamp
from ..prims import elementwise as e
from ..prims.boxes import Suppress
from ..prims.gather import gather, positions
from ..prims.pointwise import cast
from ..prims.reduce import ArgExtreme
from ..prims.shape import permute, reshape, stop_gradient
from ..prims.slicing import Concat, slice_axis
from . import boxes
from .attributes import Floats
from .host_calls import HostCall
from .table import define, from_data, operator

_VARIANCES = 0.1, 0.1, 0.2, 0.2


@operator("_contrib_MultiBoxPrior _npx_multibox_prior")
def anchors(
    data: Value,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Value:
    """Per pixel, every size at the first ratio and then the other ratios at the first size."""
    check_images("MultiBoxPrior", data)
    if not sizes or not ratios or len(steps) != 2 or len(offsets) != 2 or 0 in data.shape[2:]:
        raise ArgumentError(
            f"sizes {sizes}, ratios {ratios}, steps {steps} or offsets {offsets} are incomplete"
        )
    height, width = data.shape[2:]
    steps = steps if min(steps) > 0 else (1 / height, 1 / width)
    y, x = np.meshgrid(
        (np.arange(height) + offsets[0]) * steps[0], (np.arange(width) + offsets[1]) * steps[1], indexing="ij"
    )
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    half = np.array([(size * height / width * ratio**0.5, size / ratio**0.5) for size, ratio in kinds]) / 2
    centre = np.stack([x, y], -1)[:, :, None]
    found = np.concatenate([centre - half, centre + half], -1).reshape(1, -1, 4)
    return np.asarray(found.clip(0, 1) if clip else found, data.dtype)


def _hardest_negatives(scores: Array, candidates: Array, count: int) -> Array:
    """The candidates least sure of being background, whose scores are (classes, anchors)."""
    chances = np.exp(scores - scores.max(0))
    found = np.flatnonzero(candidates)
    return found[np.argsort((chances[0] / chances.sum(0))[found], kind="stable")[:count]]


def _targets(anchor: Array, label: Array, scores: Array, *settings: Any) -> Sequence[Array]:
    threshold, ignored, ratio, negative_threshold, fewest, variances = settings
    offsets, masks = np.zeros((2, len(label), anchor.shape[1], 4))
    classes = np.full(offsets.shape[:2], ignored, float)
    for image, rows in enumerate(label):
        objects = rows[: np.append(rows[:, 0] == -1, True).argmax()]
        if not len(objects):
            continue
        overlaps = concrete(boxes.box_iou(anchor[0], objects[:, 1:5]))
        match, best = boxes.greedy_pairs(overlaps, 1e-6, -1)[0], overlaps.max(1)
        if threshold > 0:
            match = np.where((match < 0) & (best > threshold), overlaps.argmax(1), match)
        positive = match >= 0
        if ratio > 0:
            count = max(int(positive.sum() * ratio), fewest)
            classes[
                image, _hardest_negatives(scores[image], ~positive & (best < negative_threshold), count)
            ] = 0
        else:
            classes[image] = 0
        matched = objects[match[positive]]
        classes[image, positive], masks[image, positive] = matched[:, 0] + 1, 1
        offsets[image, positive] = concrete(boxes.encoded(matched[:, 1:5], anchor[0, positive])) / variances
    return offsets, masks, classes


@operator("_contrib_MultiBoxTarget _npx_multibox_target", outputs=("loc_target", "loc_mask", "cls_target"))
def training_targets(
    anchor: Value,
    label: Value,
    cls_pred: Value,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = _VARIANCES,
) -> tuple[Value, ...]:
    """Labels are rows of (class, x1, y1, x2, y2), padded with -1. Class 0 of the targets is background."""
    ranks = anchor.ndim, label.ndim, cls_pred.ndim, len(variances)
    if (
        ranks != (3, 3, 3, 4)
        or anchor.shape != (1, cls_pred.shape[2], 4)
        or label.shape[2] < 5
        or label.shape[0] != cls_pred.shape[0]
    ):
        raise ShapeError(
            f"anchors {anchor.shape}, labels {label.shape} and scores {cls_pred.shape} do not fit"
        )
    batch, count = label.shape[0], anchor.shape[1]
    specs = tuple(Spec((batch, width * count), anchor.dtype) for width in (4, 4, 1))
    mining = negative_mining_ratio, negative_mining_thresh, minimum_negative_samples
    call = HostCall(_targets, specs, (overlap_threshold, ignore_label, *mining, variances))
    return call(*map(stop_gradient, (anchor, cast(label, anchor.dtype), cls_pred)))


@operator("_contrib_MultiBoxDetection _npx_multibox_detection")
def detections(
    cls_prob: Value,
    loc_pred: Value,
    anchor: Value,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = _VARIANCES,
    nms_topk: int = -1,
) -> Value:
    """Rows of (class, score, x1, y1, x2, y2), best first. A suppressed row keeps its place, with class -1."""
    if (
        cls_prob.ndim != 3
        or anchor.shape != (1, cls_prob.shape[2], 4)
        or not 0 <= background_id < cls_prob.shape[1]
    ):
        raise ShapeError(
            f"scores {cls_prob.shape} with background {background_id} do not fit anchors {anchor.shape}"
        )
    batch, _, count = cls_prob.shape
    chances = permute(stop_gradient(cls_prob), (0, 2, 1))
    chances = e.where(e.equal(positions(chances.shape, 2), background_id), -math.inf, chances)
    best = ArgExtreme(2, True)(chances)
    scores, classes = (
        gather(chances, *along_axis(best, 2)),
        e.where(e.less(background_id, best), e.sub(best, 1), best),
    )
    places = boxes.decoded(
        reshape(stop_gradient(loc_pred), (batch, count, 4)), stop_gradient(anchor), variances, "corner"
    )
    rows = boxes.joined(cast(classes, scores.dtype), scores, clamp(places, 0, 1) if clip else places)
    rows = boxes.chosen_first(rows, e.less_equal(threshold, scores))
    if not 0 < nms_threshold <= 1:
        return rows
    top, valid = boxes.best_first(
        rows, boxes.column(rows, 1), e.less_equal(0, boxes.column(rows, 0)), nms_topk
    )
    # Here an overlap that equals the threshold suppresses too.
    kinds = boxes.column(top, 0)
    kept = boxes.survivors(
        boxes.column(top, 2, 4), valid, None if force_suppress else kinds, nms_threshold - 1e-7
    )
    rest, is_class = slice_axis(rows, 1, range(top.shape[1], count)), np.arange(6) == 0
    return Concat(1)(
        e.where(e.bitwise_and(e.bitwise_not(kept), is_class), -1, top), e.where(is_class, -1, rest)
    )


def _grid_anchors(height: int, width: int, stride: int, scales: Floats, ratios: Floats) -> Array:
    sizes = []
    for ratio in ratios:
        across = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        sizes += [(across * scale, math.floor(across * ratio + 0.5) * scale) for scale in scales]
    half = (np.array(sizes) - 1) / 2
    centre = np.indices((height, width))[::-1].transpose(1, 2, 0)[:, :, None] * stride + (stride - 1) / 2
    return np.concatenate([centre - half, centre + half], -1).astype(np.float32)


def _candidates(
    scores: Array, moves: Array, info: Array, priors: Array, stride: int, least: int, iou_loss: bool
) -> tuple[Array, Array]:
    """One image's boxes, which include their far edges, and their scores: -1 for those not to be used."""
    if iou_loss:
        found = priors + moves
    else:
        size = priors[..., 2:] - priors[..., :2] + 1
        centre, half = (
            priors[..., :2] + (size - 1) / 2 + moves[..., :2] * size,
            (np.exp(moves[..., 2:]) * size - 1) / 2,
        )
        found = np.concatenate([centre - half, centre + half], -1)
    found, scores = np.maximum(np.minimum(found, info[[1, 0, 1, 0]] - 1), 0), scores.copy()
    scores[int(info[0] / stride) :], scores[:, int(info[1] / stride) :] = -1, -1
    small = (found[..., 2:] - found[..., :2] + 1 < least * info[2]).any(-1)
    found[small] += np.array([-0.5, -0.5, 0.5, 0.5], np.float32) * least * info[2]
    return found.reshape(-1, 4), np.where(small, -1, scores).ravel()


def _proposals(chances: Array, moves: Array, infos: Array, *settings: Any) -> Sequence[Array]:
    before, after, threshold, least, scales, ratios, stride, iou_loss = settings
    priors = _grid_anchors(chances.shape[2], chances.shape[3], stride, scales, ratios)
    rows = []
    for image, info in enumerate(infos):
        objectness = chances[image, priors.shape[2] :].transpose(1, 2, 0)
        own = moves[image].transpose(1, 2, 0).reshape(priors.shape)
        found, scores = _candidates(objectness, own, info, priors, stride, least, iou_loss)
        order = np.argsort(-scores, kind="stable")[: before if before > 0 else None]
        # Too few survivors are repeated.
        kept = np.resize(
            order[concrete(Suppress(threshold, after)(found[order] + np.array([0, 0, 1, 1], np.float32)))],
            after,
        )
        rows.append(np.column_stack([np.full(after, image), found[kept], scores[kept]]))
    return np.split(np.concatenate(rows), [5], 1)


def _propose(
    cls_prob: Value,
    bbox_pred: Value,
    im_info: Value,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> tuple[Value, ...]:
    """Regions as (image number, x1, y1, x2, y2). `im_info` holds each image's height, width and scale."""
    check_images("Proposal", cls_prob)
    (batch, channels, *size), count = cls_prob.shape, len(scales) * len(ratios)
    if (channels, bbox_pred.shape, im_info.shape) != (2 * count, (batch, 4 * count, *size), (batch, 3)):
        raise ShapeError(
            f"shapes {cls_prob.shape}, {bbox_pred.shape} and {im_info.shape} do not fit {count} anchors"
        )
    specs = tuple(Spec((batch * rpn_post_nms_top_n, width), cls_prob.dtype) for width in (5, 1))
    limits = rpn_pre_nms_top_n, rpn_post_nms_top_n, threshold, rpn_min_size
    call = HostCall(_proposals, specs, (*limits, scales, ratios, feature_stride, iou_loss))
    return call(*[cast(stop_gradient(x), dtypes.float32) for x in (cls_prob, bbox_pred, im_info)])[
        : 1 + output_score
    ]


for _name in "_contrib_Proposal", "_contrib_MultiProposal":
    define(
        _name,
        _propose,
        outputs=lambda a: ("output", "score")[: 1 + a["output_score"]],
        shapes=from_data(lambda a, s: {"im_info": (s[0], 3), "bbox_pred": (s[0], 2 * s[1], *s[2:])}),
    )

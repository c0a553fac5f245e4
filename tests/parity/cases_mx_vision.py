"""MXNet's operators for images and detection."""

import numpy as np

from parity.declare_mx import check, raises
from parity.inputs import array, integers, normal, uniform

IMAGES = normal(2, 4, 5, 6)
check("nd.UpSampling", IMAGES, scale=2, sample_type="nearest")
check("nd.UpSampling", normal(1, 2, 2, 2), normal(1, 1, 4, 4), scale=2, sample_type="nearest")
check(
    "nd.UpSampling",
    normal(1, 2, 2, 2),
    normal(1, 2, 4, 4),
    scale=2,
    sample_type="nearest",
    multi_input_mode="sum",
)
for scale in 2, 3:
    weight = normal(4, 1, *[2 * scale - scale % 2] * 2)
    check("nd.UpSampling", normal(1, 4, 2, 3), weight, scale=scale, sample_type="bilinear", num_filter=4)
SMALL = normal(1, 2, 5, 6)
check("nd.contrib.BilinearResize2D", SMALL, height=7, width=4)
check("nd.contrib.BilinearResize2D", SMALL, height=7, width=4, align_corners=False, grad=False)
check("nd.contrib.BilinearResize2D", SMALL, scale_height=1.5, scale_width=2)
check("nd.contrib.BilinearResize2D", SMALL, scale_height=2, scale_width=2, mode="odd_scale")
check("nd.contrib.BilinearResize2D", SMALL, normal(1, 1, 3, 8), mode="like")
for mode in ["to_even_down", "to_even_up", "to_odd_down", "to_odd_up"]:
    check("nd.contrib.BilinearResize2D", SMALL, mode=mode)
for size in (), 3, (5, 2), (7, 4):
    check("nd.contrib.AdaptiveAvgPooling2D", SMALL, size)
check("nd.GridGenerator", normal(2, 6), "affine", (3, 4))
check("nd.GridGenerator", normal(2, 2, 3, 4), "warp")
check("nd.BilinearSampler", IMAGES, uniform(2, 2, 3, 4, low=-1.3, high=1.3))
check("nd.SpatialTransformer", IMAGES, uniform(2, 6, low=-0.3, high=0.3), (3, 4), "affine", "bilinear")
check("nd.Correlation", SMALL, SMALL, 3, 2, 1, 2, 3)
check("nd.Correlation", SMALL, SMALL, pad_size=1, stride1=2, is_multiply=False)
GEOMETRY = {
    "kernel": (3, 2),
    "pad": (1, 0),
    "stride": (2, 2),
    "num_filter": 4,
    "num_group": 2,
    "num_deformable_group": 2,
}
check(
    "nd.contrib.DeformableConvolution", IMAGES, normal(2, 24, 3, 3), normal(4, 2, 3, 2), normal(4), **GEOMETRY
)

ROIS = array(
    [[0, 1.2, 0.7, 8.4, 9.1], [1, -3, 2, 4, 3.3], [1, 6, 5, 15, 14], [0, 3, 3, 3.2, 3.1]], grad=False
)
PADDED = array([[-1, 0, 0, 4, 4], [1, 0, 0, 4, 4.0]], grad=False)
check("nd.ROIPooling", IMAGES, ROIS, (2, 3), 0.5)
check("nd.ROIPooling", IMAGES, PADDED, (2, 2), 1)
for options in {}, {"sample_ratio": 2}, {"aligned": True}, {"position_sensitive": True, "sample_ratio": 1}:
    check("nd.contrib.ROIAlign", IMAGES, ROIS, (2, 2), 0.5, **options)
for ratio in -1, 2:
    check(
        "nd.contrib.RROIAlign",
        IMAGES,
        array([[0, 5, 5, 7, 4, 30], [1, 9, 2, 6, 9, -70.0]]),
        (2, 2),
        0.5,
        ratio,
        grad=False,
    )
check("nd.contrib.PSROIPooling", normal(2, 8, 5, 6), ROIS, 0.5, 2, 2)
check("nd.contrib.PSROIPooling", normal(2, 8, 5, 6), ROIS, 0.5, 2, 3, 2)
check(
    "nd.contrib.DeformablePSROIPooling", normal(2, 8, 5, 6), ROIS, normal(4, 4, 2, 2), 0.5, 2, 2, 2, 2, 2, 0.1
)
check("nd.contrib.DeformablePSROIPooling", IMAGES, ROIS, None, 0.5, 4, 1, 3, no_trans=True)


def boxes(*shape, seed=0):
    rng = np.random.RandomState(seed)
    low = rng.uniform(0, 0.5, (*shape, 2))
    return np.concatenate([low, low + rng.uniform(0.2, 0.5, (*shape, 2))], -1)


def detections(*shape):
    rng = np.random.RandomState(1)
    return array(
        np.concatenate([rng.randint(0, 3, (*shape, 1)), rng.uniform(-0.2, 1, (*shape, 1)), boxes(*shape)], -1)
    )


for layout in ["corner", "center"]:
    check("nd.contrib.box_iou", array(boxes(2, 3)), array(boxes(4, seed=1)), layout)
    check(
        "nd.contrib.box_decode",
        normal(2, 3, 4),
        array(boxes(1, 3)),
        0.1,
        0.2,
        0.3,
        0.9,
        0.5,
        layout,
        grad=False,
    )
check(
    "nd.contrib.box_encode", array([[1.0, -1, 0, 1]]), array([[1.0, 0, 0, 0]]), array(boxes(1, 4)),
    array(boxes(1, 2, seed=1)), normal(4), uniform(4, low=0.1), grad=False,
)  # fmt: skip
for options in (
    {},
    {"id_index": 0, "topk": 9},
    {"id_index": 0, "background_id": 1, "valid_thresh": 0.2},
    {"id_index": 0, "force_suppress": True},
    {"in_format": "center"},
    {"out_format": "center"},
):
    check("nd.contrib.box_nms", detections(2, 14), 0.3, grad="format" not in str(options), **options)
check("nd.contrib.box_nms", detections(5), valid_thresh=5)
check("nd.contrib.bipartite_matching", uniform(2, 4, 3), threshold=0.3, grad=False)
check("nd.contrib.bipartite_matching", uniform(4, 5), True, 0.6, grad=False)

check("nd.contrib.MultiBoxPrior", normal(1, 1, 2, 3), (0.4, 0.9), (1, 2, 0.5), clip=True, grad=False)
check(
    "nd.contrib.MultiBoxPrior",
    normal(1, 1, 2, 3),
    sizes="[0.4,0.2]",
    ratios=(2, 3),
    steps=(0.3, 0.2),
    offsets=(0.1, 0.4),
    grad=False,
)
ANCHORS = array(boxes(1, 20))
_LABELS = np.concatenate([np.tile([[2.0], [0], [1]], (3, 1, 1)), boxes(3, 3, seed=2)], -1)
_LABELS[1, 2:] = _LABELS[2] = -1
for options in (
    {},
    {"negative_mining_ratio": 2, "negative_mining_thresh": 0.4, "ignore_label": -2},
    {"overlap_threshold": 0.2},
):
    check("nd.contrib.MultiBoxTarget", ANCHORS, array(_LABELS), normal(3, 4, 20), grad=False, **options)
for options in (
    {},
    {"threshold": 0.7, "nms_threshold": 0.3},
    {"nms_topk": 6, "force_suppress": True},
    {"nms_threshold": -1, "clip": False},
):
    check("nd.contrib.MultiBoxDetection", uniform(2, 4, 20), normal(2, 80), ANCHORS, grad=False, **options)
PROPOSING = {"scales": (1, 2), "feature_stride": 8, "rpn_min_size": 4, "rpn_pre_nms_top_n": 30, "grad": False}
for options in (
    {"rpn_post_nms_top_n": 8, "output_score": True},
    {"rpn_post_nms_top_n": 25, "threshold": 0.3, "iou_loss": True},
):
    check(
        "nd.contrib.Proposal",
        uniform(1, 12, 4, 5),
        normal(1, 24, 4, 5, scale=0.4),
        array([[30.0, 40, 1.5]]),
        **PROPOSING,
        **options,
    )
check(
    "nd.contrib.MultiProposal",
    uniform(2, 12, 4, 5),
    normal(2, 24, 4, 5, scale=0.4),
    array([[32.0, 40, 1], [25, 33, 2]]),
    rpn_post_nms_top_n=6,
    **PROPOSING,
)

PIXELS, BATCH = integers(4, 6, 3, high=256, dtype="uint8"), uniform(2, 4, 5, 3, high=255)
ROUNDING = 0.005, "one level of 255"
check("nd.image.to_tensor", PIXELS)
check("nd.image.to_tensor", BATCH, grad=False)
raises("nd.image.to_tensor", normal(3, 3))
check("nd.image.normalize", normal(3, 2, 2), (0.1, 0.2, 0.3), (1, 2, 3))
check("nd.image.normalize", normal(2, 1, 2, 2), 0.5, 2)
check("nd.image.crop", BATCH, 1, 2, 3, 2)
check("nd.image.resize", PIXELS, (7, 3), tol=ROUNDING)
check("nd.image.resize", BATCH, 6, True, 2, grad=False)
for name in ["left_right", "top_bottom"]:
    check(f"nd.image.flip_{name}", PIXELS)
    check(f"lambda x: nd.image.random_flip_{name}(x).sum()", uniform(2, 4, 3), grad=False)
for name in ["brightness", "contrast", "hue"]:
    for image in PIXELS, uniform(4, 5, 3, high=255):
        check(
            f"nd.image.random_{name}", image, *[0.3 if name == "hue" else 1.4] * 2, grad=False, tol=ROUNDING
        )
check("nd.image.random_saturation", PIXELS, 1, 1)
check("nd.image.random_color_jitter", PIXELS, 1e-6, 0, 1e-6, 0, tol=(0.01, "two roundings down"))
check("nd.image.adjust_lighting", PIXELS, (0.5, -1, 2), tol=ROUNDING)
check("nd.image.random_lighting", uniform(4, 5, 3), 1e-9, grad=False)

"""Resizing, warping, regions of interest, correlation, colour, and convolutions that vary over the image."""

import numpy as np

from parity.declare import check, check_module, raises
from parity.inputs import array, integers, normal, uniform

BORDERS = ["replicate", "constant", "reflect", "reflect_101", "wrap"]
ROUNDED = (1.001 / 128, "a pixel that lies half way may round to either neighbour")


def pixels(*shape):
    return integers(*shape, high=256, dtype="uint8")


for mode in "bilinear", "nearest", "bicubic":
    for channels in 3, 17:
        check("F.vision.interpolate", normal(2, channels, 5, 6), (9, 13), mode=mode)
        check("F.vision.interpolate", normal(1, channels, 11, 6), [4, 7], mode=mode)
        check("F.nn.interpolate", normal(1, channels, 4, 6), scale_factor=2, mode=mode)
    check("F.nn.interpolate", normal(1, 2, 8, 7), scale_factor=(0.5, 1.5), mode=mode)
    check("F.nn.interpolate", normal(1, 2, 1, 1), (3, 2), mode=mode)
    check("F.nn.interpolate", normal(1, 2, 3, 4), (3, 4), mode=mode)
    check("F.nn.interpolate", normal(1, 2, 3, 4, dtype="float16"), (5, 5), mode=mode)
    check("F.nn.interpolate", pixels(1, 2, 5, 4), (7, 9), mode=mode, tol=ROUNDED)
check("F.nn.interpolate", normal(1, 1, 2, 100), scale_factor=(1, 0.29), mode="nearest")
check("F.nn.interpolate", normal(1, 1, 14, 26), (46, 44), mode="nearest")
check("F.nn.interpolate", normal(1, 2, 3, 4), array([5, 7]))
for corners in None, False, True:
    check("F.nn.interpolate", normal(2, 3, 5, 6), (9, 11), align_corners=corners)
    check("F.nn.interpolate", normal(2, 3, 5), 8, mode="linear", align_corners=corners)
    check(
        "F.nn.interpolate",
        normal(1, 2, 3, 4, 5),
        (5, 3, 9),
        mode="trilinear",
        align_corners=corners,
        grad=False,
    )
raises("F.nn.interpolate", normal(1, 1, 2, 2))
raises("F.nn.interpolate", normal(1, 1, 2, 2), (2, 2), 2)
raises("F.nn.interpolate", normal(1, 1, 2, 2), (2, 2), mode="area")
raises("F.nn.interpolate", normal(1, 1, 2, 2), (2, 2), mode="nearest", align_corners=False)
raises("F.nn.interpolate", normal(1, 2, 2), (2, 2))
raises("F.nn.interpolate", normal(1, 1, 2, 2), (2, 2, 2))

HOMOGRAPHIES = np.array(
    [
        [[0.913, 0.217, -1.31], [-0.153, 1.171, -0.77], [0.011, -0.023, 1.0]],
        [[-1.37, 0.109, 7.13], [0.311, 0.871, 0.43], [-0.017, 0.013, 1.1]],
    ]
)
for border in BORDERS:
    for how in "linear", "nearest":
        check("F.vision.remap", normal(2, 3, 4, 5), uniform(2, 6, 7, 2, low=-9, high=12), border, 1.5, how)
    check("F.warp_perspective", normal(2, 3, 5, 6), array(HOMOGRAPHIES), (7, 8), None, border, 0.5)
    check("F.warp_affine", normal(1, 3, 5, 6), array(HOMOGRAPHIES[:1, :2]), (7, 8), border, 0.5, "NCHW")
    for how in "linear", "nearest", "cubic", "lanczos4":
        options = {
            "border_mode": border,
            "border_val": 2.0,
            "format": "NHWC",
            "interp_mode": how,
            "grad": False,
        }
        check("F.vision.warp_perspective", normal(2, 5, 6, 3), array(HOMOGRAPHIES), (7, 8), **options)
        check("F.vision.warp_affine", normal(2, 5, 6, 1), array(HOMOGRAPHIES[:, :2]), (7, 8), **options)
check("F.remap", normal(1, 19, 4, 5), integers(1, 6, 7, 2, low=-2, high=7, dtype="float32"), "constant")
check("F.nn.remap", pixels(1, 2, 4, 5), uniform(1, 3, 3, 2, high=4), grad=False, tol=ROUNDED)
check("F.nn.remap", normal(1, 2, 4, 5, dtype="float16"), uniform(1, 3, 3, 2, high=4), grad=False)
check("F.nn.warp_affine", normal(2, 5, 6, 5), array(HOMOGRAPHIES[:, :2]), (4, 3), grad=False)
check("F.nn.warp_affine", pixels(2, 5, 6, 3), array(HOMOGRAPHIES[:, :2]), (4, 3), grad=False, tol=ROUNDED)
check("F.nn.warp_perspective", normal(3, 2, 5, 6), array(HOMOGRAPHIES), array([4, 5]), [2, 0])
raises("F.remap", normal(2, 1, 3, 3), normal(1, 3, 3, 2))
raises("F.remap", normal(1, 1, 3, 3), normal(1, 3, 3, 2), "mirror")
raises("F.warp_perspective", normal(2, 1, 3, 3), normal(1, 3, 3), (2, 2))
raises("F.warp_affine", normal(1, 3, 3, 1), normal(1, 3, 3), (2, 2))

# Inside, across the edges, outside, tiny and inside out.
ROWS = [
    [0, 1.3, 0.6, 7.1, 6.2],
    [1, -3.2, -2.1, 4.4, 3.3],
    [1, 5.2, 4.1, 19.7, 16.3],
    [0, 30, 30, 40, 40],
    [1, 2.2, 2.3, 2.4, 2.6],
    [0, 6.1, 5.2, 2.3, 1.4],
]
# The original's roi_pooling reads a pixel for a region that is inside out, but gives it no gradient.
ROIS, UPRIGHT = array(ROWS), array(ROWS[:-1])
for mode in "average", "max":
    check("F.vision.roi_align", normal(2, 3, 8, 9), ROIS, 3, mode)
    check("F.nn.roi_align", normal(2, 17, 8, 9), ROIS, (2, 3), mode, 0.5, (3, 1), False)
    check("F.vision.roi_pooling", normal(2, 3, 8, 9), UPRIGHT, 3, mode)
    check("F.nn.roi_pooling", normal(2, 17, 8, 9), UPRIGHT, (2, 7), mode, 0.7)
    check("F.nn.roi_pooling", integers(2, 2, 8, 9, high=2, dtype="float32"), UPRIGHT, 2, mode)
    check("F.nn.roi_pooling", normal(2, 3, 8, 9), ROIS, 2, mode, grad=False)
check("F.nn.roi_align", normal(2, 3, 8, 9), normal(0, 5), 2, grad=False)
raises("F.nn.roi_align", normal(2, 3, 8, 9), ROIS, 2, "sum")
raises("F.nn.roi_pooling", normal(2, 3, 8, 9), normal(2, 4), 2)
for fixed in False, True:
    check("F.deformable_psroi_pooling", normal(2, 3, 8, 9), ROIS, normal(6, 2, 3, 3), fixed, 3, 3, 3, 2, 0.7)
check_module(
    "M.DeformablePSROIPooling(False, 2, 2, 2, 3, 1.0, 0.2)", normal(2, 3, 8, 9), ROIS, normal(6, 2, 2, 2)
)

CORNERS = np.random.RandomState(0).uniform(0, 20, (150, 2))
BOXES = array(np.hstack([CORNERS, CORNERS + np.random.RandomState(1).uniform(3, 9, (150, 2))]))
for threshold in 0.0, 0.3, 0.7:
    check("F.vision.nms", BOXES, normal(150), threshold, grad=False)
check("F.nn.nms", BOXES, normal(150), 0.5, 7, grad=False)
check("F.nn.nms", array([[0.0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 2]]), array([1.0, 1, 1]), 0.5, grad=False)
check("F.nn.nms", normal(0, 4), normal(0), 0.5, grad=False)
raises("F.nn.nms", BOXES, normal(3), 0.5)

# The original's gradient for the first input is wrong wherever there is a displacement.
for sizes in (1, 1, 1, 1, 0), (1, 2, 1, 1, 2), (3, 2, 2, 2, 3), (3, 3, 1, 2, 1), (1, 2, 2, 1, 4):
    for multiply in True, False:
        check("F.vision.correlation", normal(2, 3, 9, 10, grad=False), normal(2, 3, 9, 10), *sizes, multiply)
check("F.nn.correlation", normal(1, 17, 4, 5), normal(1, 17, 4, 5), 3, 0, 1, 1, 1)
raises("F.nn.correlation", normal(1, 2, 4, 5), normal(1, 3, 4, 5))

for mode, channels in ("RGB2GRAY", 3), ("bgr2gray", 3), ("RGB2YUV", 3), ("YUV2RGB", 3), ("GRAY2RGB", 1):
    check("F.vision.cvt_color", uniform(2, 4, 5, channels), mode, grad=False)
    check("F.nn.cvt_color", pixels(2, 4, 5, channels), mode)
for mode in "RGBA2RGB", "RGBA2BGR", "RGBA2GRAY", "RGB2BGR", "BGR2RGB":
    check("F.nn.cvt_color", pixels(2, 4, 5, len(mode.split("2")[0])), mode)
for conversion in "YUV2GRAY", "YUV2RGB", "YUV2BGR", "BT601_YUV2RGB", "BT601_YUV2BGR":
    for layout in "NV21", "NV12", "YV12", "YU12":
        check("F.nn.cvt_color", pixels(2, 12, 6, 1), f"{conversion}_{layout}")
raises("F.nn.cvt_color", pixels(1, 2, 2, 3), "RGB2HSV")
raises("F.nn.cvt_color", pixels(1, 2, 2, 4), "RGB2GRAY")

check("F.local_conv2d", normal(2, 4, 5, 7), normal(1, 3, 5, 4, 3, 3, 6), normal(1, 6, 1, 1))
check("F.nn.local_conv2d", normal(2, 4, 5, 7), normal(2, 3, 4, 2, 3, 2, 3), stride=2, padding=(1, 1))
check_module("M.LocalConv2d(4, 6, 5, 7, 3, padding=1, groups=2)", normal(2, 4, 5, 7))
raises("F.local_conv2d", normal(2, 4, 5, 7), normal(3, 5, 4, 3, 3, 6))

check(
    "F.deformable_conv2d",
    *[normal(2, 4, 5, 6), normal(3, 4, 3, 3), normal(2, 18, 5, 6), normal(2, 9, 5, 6), normal(1, 3, 1, 1)],
    padding=1,
)
check(
    "F.nn.deformable_conv2d",
    *[normal(2, 4, 7, 6), normal(2, 4, 3, 2), normal(2, 24, 3, 4), normal(2, 12, 3, 4)],
    stride=(2, 1),
    dilation=(1, 2),
)
# Training starts from zero offsets, which put every tap on a kink of the interpolation.
STILL = array(np.zeros((1, 18, 4, 5)))
check_module("M.DeformableConv2d(4, 6, 3, padding=1)", normal(1, 4, 4, 5), STILL, normal(1, 9, 4, 5))
check_module(
    "M.DeformableConv2d(4, 6, 2, groups=2)", normal(1, 4, 4, 5), normal(1, 8, 3, 4), normal(1, 4, 3, 4)
)
raises("F.deformable_conv2d", normal(1, 4, 5, 6), normal(3, 4, 3, 3), normal(1, 18, 5, 6), normal(1, 9, 5, 6))

LABELS = integers(2, 5, 7, high=2)
check(
    "F.region_restricted_conv", normal(2, 4, 5, 7), normal(1, 6, 4, 3, 3), LABELS, integers(2, 3, 5, high=2)
)
check(
    "F.nn.region_restricted_conv",
    *[normal(2, 4, 5, 7), normal(4, 1, 1, 3, 3), LABELS, LABELS, normal(1, 4, 1, 1)],
    padding=1,
    groups=4,
)
check_module("M.RegionRestrictedConv(4, 6, 3, groups=2, padding=1)", normal(2, 4, 5, 7), LABELS, LABELS)
check_module(
    "M.RegionRestrictedConv(4, 6, 3, bias=False)", normal(2, 4, 5, 7), LABELS, integers(2, 3, 5, high=2)
)

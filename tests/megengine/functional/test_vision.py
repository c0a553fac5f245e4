"""What the recordings of the original cannot vouch for: its faults, its gaps, and the transforms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import megengine as mge
import megengine.functional as F
import megengine.module as M
from tensorkiln.core.errors import ArgumentError
from tensorkiln.ops.correlation import correlation
from tensorkiln.ops.regions import deformable_roi_pool, roi_align, roi_pool
from tensorkiln.ops.resize import resize
from tensorkiln.ops.sampling import sample, warp_coordinates
from tensorkiln.ops.varying_conv import deformable_conv, local_conv, region_restricted_conv
from tensorkiln.prims.window import Window
from tensorkiln.transforms.batching import vmap
from tensorkiln.transforms.forward import jvp
from tensorkiln.transforms.tape import vjp

V = F.vision
ROIS = np.array([[0, 0.7, 0.2, 4.1, 3.3], [1, -1.2, 1.4, 2.6, 9.1], [1, 3.1, 3.2, 1.3, 0.4]])
WINDOW = Window((2, 2), (2, 1), (1, 2), ((1, 1), (0, 0)))
LABELS = np.random.default_rng(1).integers(0, 2, (2, 5, 6))
IMAGES = (2, 4, 5, 6)


def normal(*shape):
    return mge.Tensor(np.random.default_rng(0).normal(size=shape))


def warped(method, border):
    return lambda x, matrix: sample("warp", x, *warp_coordinates(matrix, (3, 4)), method, border, 0.5)


OPERATORS = {
    "trilinear": (lambda x: resize(x, (3, 7, 2), "linear"), (1, 2, 4, 3, 5)),
    "cubic affine": (warped("cubic", "constant"), IMAGES, (2, 2, 3)),
    "lanczos affine": (warped("lanczos4", "reflect"), IMAGES, (2, 2, 3)),
    "linear perspective": (warped("linear", "wrap"), IMAGES, (2, 3, 3)),
    "align max": (lambda x: roi_align(x, ROIS[:2], (2, 3), (2, 2), 1.0, True, False), IMAGES),
    "pool max": (lambda x: roi_pool(x, ROIS, (2, 3), 1.0, False), IMAGES),
    "pool average": (lambda x: roi_pool(x, ROIS, (2, 3), 1.0, True), IMAGES),
    "shifted pool": (
        lambda x, shifts: deformable_roi_pool(x, ROIS, shifts, (4, 3), 2, 2, 0.8),
        IMAGES,
        (3, 2, 2, 2),
    ),
    "products": (lambda x, y: correlation(x, y, 3, 2, 2, 1, 3), IMAGES, IMAGES),
    "differences": (lambda x, y: correlation(x, y, 1, 1, 1, 1, 1, False), IMAGES, IMAGES),
    "local": (lambda x, w: local_conv(x, w, WINDOW), IMAGES, (2, 3, 4, 2, 2, 2, 3)),
    "deformable": (
        lambda *args: deformable_conv(*args, WINDOW, 2),
        *[IMAGES, (6, 2, 2, 2), (2, 32, 3, 4), (2, 16, 3, 4)],
    ),
    "restricted": (
        lambda x, w: region_restricted_conv(x, w, LABELS, LABELS[:, :3, :4], WINDOW, 2),
        *[IMAGES, (6, 2, 2, 2)],
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_derivatives_match_differences_and_vmap_matches_a_loop(name):
    operator, *shapes = OPERATORS[name]
    rng, step = np.random.default_rng(0), 1e-7
    args, moves = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))

    def function(*values):
        return [operator(*values)]

    ahead, behind = ([x + sign * step * dx for x, dx in zip(args, moves, strict=True)] for sign in (1, -1))
    slope = (operator(*ahead) - operator(*behind)) / (2 * step)
    grad = rng.normal(size=slope.shape)
    pulled = vjp(function, *args)[1]([grad])
    # Central differences in float64 keep about half the digits.
    assert_allclose(sum(map(np.vdot, pulled, moves)), np.vdot(grad, slope), rtol=1e-5)
    assert_allclose(jvp(function, args, moves)[1][0], slope, rtol=1e-5, atol=1e-6)
    (mapped,) = vmap(function, [np.stack(pair) for pair in zip(args, moves, strict=True)], [True] * len(args))
    assert_allclose(mapped, [operator(*args), operator(*moves)], atol=1e-12)


def test_aligned_corners_stretch_a_ramp_to_any_size():
    ramp = mge.Tensor(np.float32([[[[0, 3], [8, 11]]]]))
    assert_allclose(
        V.interpolate(ramp, (5, 4), align_corners=True).numpy()[0, 0],
        np.add.outer(2 * np.arange(5), np.arange(4)),
        atol=1e-5,
    )
    assert_array_equal(V.interpolate(ramp, (1, 2), align_corners=True).numpy(), [[[[0, 3]]]])


def test_one_size_serves_every_axis_and_batches_may_be_empty():
    assert V.interpolate(normal(0, 2, 4, 6), 3).shape == (0, 2, 3, 3)
    assert V.remap(normal(0, 2, 4, 6), normal(0, 3, 3, 2)).shape == (0, 2, 3, 3)
    for mode in "max", "average":
        assert V.roi_align(normal(*IMAGES), normal(0, 5), 2, mode).shape == (0, 4, 2, 2)
        assert V.roi_pooling(normal(*IMAGES), normal(0, 5), 2, mode).shape == (0, 4, 2, 2)


def test_nearest_keeps_integer_labels_exact():
    labels = np.int32([[[[2**31 - 1, -(2**31), 2**24 + 1]]]])
    resized = V.interpolate(mge.Tensor(labels), (1, 6), mode="nearest")
    assert_array_equal(resized.numpy(), labels.repeat(2, 3), strict=True)


@pytest.mark.parametrize("border", ["replicate", "reflect", "reflect_101", "wrap", "constant"])
def test_wild_coordinates_stay_inside_the_image(border):
    wild = np.float32([1e30, -1e30, 2**31, -(2**31), np.inf, -np.inf, np.nan])
    grid = mge.Tensor(np.stack(np.meshgrid(wild, wild), -1)[None])
    read = V.remap(F.ones((1, 9, 3, 4)), grid, border, 1.0).numpy()
    assert_array_equal(read[..., :4, :4], 1)
    assert ((read == 1) | np.isnan(read)).all()


def test_a_nan_border_marks_only_the_points_outside():
    read = V.remap(
        F.ones((1, 1, 3, 3)), mge.Tensor([[[[0.5, 0.5], [2.0, 2.0], [2.5, 1.0]]]]), "constant", np.nan
    )
    assert_array_equal(read.numpy().ravel(), [1, 1, np.nan])


def test_each_convolution_reduces_to_the_plain_one():
    x, w = normal(*IMAGES), normal(2, 3, 2, 2, 2)
    geometry = {"stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    repeated = F.broadcast_to(w.transpose(0, 2, 3, 4, 1).reshape(2, 1, 1, 2, 2, 2, 3), (2, 3, 4, 2, 2, 2, 3))
    rin, rout = F.zeros((2, 5, 6), dtype="int32"), F.zeros((2, 3, 4), dtype="uint8")
    for out in (
        F.local_conv2d(x, repeated, **geometry),
        F.deformable_conv2d(x, w, F.zeros((2, 32, 3, 4)), F.ones((2, 16, 3, 4)), groups=2, **geometry),
        F.region_restricted_conv(x, w, rin, rout, groups=2, **geometry),
    ):
        assert_allclose(out.numpy(), F.conv2d(x, w, groups=2, **geometry).numpy(), atol=1e-5)


def test_reflected_padding_brings_its_regions():
    layer = M.RegionRestrictedConv(1, 1, (1, 3), padding=(0, 1), padding_mode="reflect")
    layer.weight[...] = 1
    regions = mge.Tensor([[[7, 7, 8]]])
    assert_array_equal(
        layer(mge.Tensor([[[[1.0, 10, 100]]]]), regions, regions).numpy().ravel(), [21, 11, 100]
    )


@pytest.mark.parametrize("layer", [M.LocalConv2d(1, 1, 3, 3, 2), M.DeformableConv2d(1, 1, 2)])
def test_layers_pickle_under_the_original_path(layer):
    saved = pickle.dumps(layer, 2)
    assert f"megengine.module.conv\n{type(layer).__name__}".encode() in saved
    assert_array_equal(pickle.loads(saved).weight.numpy(), layer.weight.numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: V.interpolate(x, (0, 2)), "must be positive"),
        (lambda x: V.interpolate(x, scale_factor=float("nan")), "finite"),
        (lambda x: V.warp_perspective(x, normal(2, 3, 3), (-1, 2)), "out_shape"),
        (lambda x: V.warp_perspective(x, normal(1, 3, 3), (2, 2), [2]), "out of range"),
        (lambda x: V.roi_align(x, mge.Tensor([[2.0, 0, 0, 1, 1]]), 2), "image number 2"),
        (lambda x: V.roi_pooling(x, mge.Tensor([[-1.0, 0, 0, 1, 1]]), 2), "image number -1"),
        (lambda x: V.roi_align(x, mge.Tensor(ROIS), 2, sample_points=0), "must be positive"),
        (lambda x: V.correlation(x, x, kernel_size=2), "must be odd"),
        (lambda x: V.correlation(x, x, max_displacement=3), "too small"),
        (lambda x: V.nms(normal(3, 4), normal(3), 0.5, -1), "max_output"),
        (lambda x: F.local_conv2d(x, normal(1, 3, 3, 4, 3, 3, 2)), "output size"),
        (lambda x: F.region_restricted_conv(x, normal(1, 4, 1, 1), x[:, 0], x[:, 0]), "integers"),
        (lambda x: F.deformable_psroi_pooling(x, ROIS, normal(3, 2, 2, 2), False, 3, 2, 2, 1, 1.0), "trans"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(ArgumentError, match=message):
        call(normal(*IMAGES))

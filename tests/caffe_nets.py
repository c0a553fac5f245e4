"""A Caffe net with most kinds of layers, in today's form and the older one.

Run as a script, with OpenCV 4, this records that library's results for both.
"""

import tempfile
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parent / "tensorkiln" / "formats" / "caffe" / "recorded.npz"
SHAPE = (2, 4, 6, 7)

# Name, type, bottoms, settings, and the shapes of the blobs.
LAYERS = [
    ("conv", "Convolution", "data", "convolution_param { num_output: 4 kernel_h: 3 kernel_w: 2 pad_h: 2 "
     "pad_w: 0 stride_h: 2 stride_w: 1 dilation: 2 group: 2 weight_filler { type: 'xavier' } }",
     [(4, 2, 3, 2), (4,)]),
    ("deconv", "Deconvolution", "data", "convolution_param { num_output: 2 kernel_size: 4 stride: 2 pad: 1 }",
     [(4, 2, 4, 4), (2,)]),
    ("crop", "Crop", "deconv data", "crop_param { axis: 2 offset: 1 offset: 3 }", []),
    ("norm", "BatchNorm", "data", "", [(4,), (4,), (1,)]),
    ("gain", "Scale", "norm", "", [(4,)]),
    ("scale", "Scale", "data", "scale_param { bias_term: true }", [(4,), (4,)]),
    ("max", "Pooling", "data", "pooling_param { kernel_size: 2 stride: 2 pad: 1 }", []),
    ("max3", "Pooling", "data", "pooling_param { kernel_size: 3 stride: 2 }", []),
    ("ave", "Pooling", "data", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }", []),
    ("ave2", "Pooling", "data", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }", []),
    ("floor", "Pooling", "data", "pooling_param { kernel_size: 3 stride: 2 ceil_mode: false }", []),
    ("global", "Pooling", "data", "pooling_param { pool: AVE global_pooling: true }", []),
    ("lrn", "LRN", "data", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }", []),
    ("l2", "Normalize", "data", "norm_param { across_spatial: false channel_shared: false }", [(4,)]),
    ("mvn", "MVN", "data", "", []),
    ("leaky", "ReLU", "data", "relu_param { negative_slope: 0.1 }", []),
    ("prelu", "PReLU", "data", "", [(4,)]),
    ("elu", "ELU", "data", "", []),
    ("bnll", "BNLL", "data", "", []),
    ("power", "Power", "data", "power_param { power: 2 scale: 0.5 shift: 1 }", []),
    ("exp", "Exp", "data", "exp_param { base: 2 scale: 0.5 }", []),
    ("sum", "Eltwise", "elu data", "eltwise_param { coeff: 2 coeff: -1 }", []),
    ("product", "Eltwise", "elu data", "eltwise_param { operation: PROD }", []),
    ("shuffle", "ShuffleChannel", "data", "shuffle_channel_param { group: 2 }", []),
    ("permute", "Permute", "data", "permute_param { order: 0 order: 2 order: 3 order: 1 }", []),
    ("flatten", "Flatten", "permute", "", []),
    ("reshape", "Reshape", "data", "reshape_param { shape { dim: 0 dim: -1 dim: 2 } }", []),
    ("softmax", "Softmax", "reshape", "softmax_param { axis: 2 }", []),
    ("dense", "InnerProduct", "data", "inner_product_param { num_output: 3 axis: 2 }", [(3, 42), (3,)]),
]  # fmt: skip
OLD_LAYERS = [
    ("conv", "CONVOLUTION", "data", "blobs_lr: 1 convolution_param { num_output: 2 kernel_size: 3 }",
     [(2, 4, 3, 3), (1, 1, 1, 2)]),
    ("tanh", "TANH", "conv", "", []),
    ("dense", "INNER_PRODUCT", "tanh", "inner_product_param { num_output: 3 }",
     [(1, 1, 3, 40), (1, 1, 1, 3)]),
]  # fmt: skip


def numbers(shape, low=-1):
    return np.random.RandomState(sum(shape)).uniform(low, 1, shape).astype(np.float32)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def blob(array, old):
    if old:
        shape = b"".join(field(axis, length) for axis, length in enumerate(array.shape, 1))
    else:
        shape = field(7, field(1, b"".join(map(varint, array.shape))))
    return shape + field(5, array.tobytes())


def write_net(folder, old=False):
    text, binary = ['input: "data"', *[f"input_dim: {length}" for length in SHAPE]], field(1, b"net")
    for name, kind, bottoms, settings, shapes in OLD_LAYERS if old else LAYERS:
        wires = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
        start = f"layers {{ type: {kind}" if old else f'layer {{ type: "{kind}"'
        text.append(f'{start} name: "{name}" {wires} top: "{name}" {settings} }}')
        arrays = [numbers(shape, 0.1 if kind == "BatchNorm" else -1) for shape in shapes]
        blobs = b"".join(field(6 if old else 7, blob(array, old)) for array in arrays)
        binary += field(2 if old else 100, field(4 if old else 1, name.encode()) + blobs)
    path = Path(folder) / "net.prototxt"
    path.write_text("\n".join(text) + "\n")
    path.with_suffix(".caffemodel").write_bytes(binary)
    return path


if __name__ == "__main__":
    import cv2

    results = {}
    for old, layers in (False, LAYERS), (True, OLD_LAYERS):
        with tempfile.TemporaryDirectory() as folder:
            path = write_net(folder, old)
            for name, *_ in layers:
                net = cv2.dnn.readNetFromCaffe(str(path), str(path.with_suffix(".caffemodel")))
                net.enableFusion(False)
                net.setInput(numbers(SHAPE))
                results[f"{'old' if old else 'new'}.{name}"] = net.forward(name)
    np.savez_compressed(RECORDED, **results)

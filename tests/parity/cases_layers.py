"""Modules: each layer, the bookkeeping of the base class, and initialisation."""

import copy
import pickle
import warnings
from collections import OrderedDict

import numpy as np

import megengine as mge
import megengine.module as M
from parity.declare import case, check, check_module, fill_weights, raises
from parity.inputs import integers, normal

image, rows = normal(3, 4, 6, 5), normal(5, 4)
LAYERS = {
    "M.ReLU()": image,
    "M.Sigmoid()": image,
    "M.SiLU()": image,
    "M.GELU()": image,
    "M.Softmax()": image,
    "M.Softmax(-1)": image,
    "M.LeakyReLU(0.3)": image,
    "M.PReLU()": rows,
    "M.PReLU(4, 0.1)": image,
    "M.Identity()": rows,
    "M.QuantStub()": rows,
    "M.DequantStub()": rows,
    "M.Dropout()": rows,
    "M.Elemwise('relu')": rows,
    "M.Concat()": [rows, normal(2, 4)],
    "M.Linear(4, 3)": rows,
    "M.Linear(5, 3, bias=False, name='head')": image,
    "M.LinearRelu(4, 3)": rows,
    "M.LinearBn1d(4, 3)": rows,
    "M.LinearBnRelu1d(4, 3, bias=False, momentum=0.5)": rows,
    "M.BatchMatMulActivation(2, 3, 4)": normal(2, 3, 4),
    "M.BatchMatMulActivation(2, 3, 4, False, 'relu')": normal(2, 3, 5),
    "M.Conv2d(4, 6, 3)": image,
    "M.Conv2d(4, 6, (3, 1), 2, (1, 0), 2, 2, False)": image,
    "M.Conv2d(4, 4, 3, padding=1, groups=4)": image,
    "M.Conv2d(4, 2, 3, padding=(1, 2), padding_mode='reflect')": image,
    "M.Conv2d(4, 2, 3, padding=2, padding_mode='replicate')": image,
    "M.ConvRelu2d(4, 2, 1)": image,
    "M.ConvBn2d(4, 2, 3, 2, 1, bias=False)": image,
    "M.ConvBnRelu2d(4, 2, 1, groups=2, eps=0.1, affine=False)": image,
    "M.Conv3d(4, 2, (1, 2, 3), 2, 1)": normal(2, 4, 3, 4, 5),
    "M.Conv3d(4, 6, 2, groups=2, bias=False)": normal(2, 4, 3, 4, 5),
    "M.ConvTranspose2d(4, 2, 3)": image,
    "M.ConvTranspose2d(4, 6, 3, 2, 1, groups=2)": image,
    "M.ConvTranspose2d(4, 6, 3, 2, 1, 1)": image,
    "M.ConvTransposeRelu2d(4, 2, 2, 2, bias=False)": image,
    "M.ConvTransposeBn2d(4, 2, 2, 2)": image,
    "M.ConvTransposeBnRelu2d(4, 2, 3, 2, 1, 1)": image,
    "M.ConvTranspose3d(4, 2, 2, 2)": normal(2, 4, 2, 3, 2),
    "M.ConvTranspose3d(4, 2, 3, 2, 1, (1, 0, 1))": normal(2, 4, 2, 3, 2),
    "M.BatchNorm1d(4)": rows,
    "M.BatchNorm1d(4, 0.1, 0.5)": normal(3, 4, 5),
    "M.BatchNorm2d(4)": image,
    "M.BatchNorm2d(1)": normal(2, 1, 3, 3),
    "M.BatchNorm2d(4, affine=False)": image,
    "M.BatchNorm2d(4, track_running_stats=False)": image,
    "M.BatchNorm2d(4, freeze=True)": image,
    "M.SyncBatchNorm(4)": image,
    "M.SyncBatchNorm(4, freeze=True)": rows,
    "M.GroupNorm(2, 4)": image,
    "M.GroupNorm(4, 4, 0.1, False)": image,
    "M.InstanceNorm(4)": image,
    "M.LayerNorm(5)": image,
    "M.LayerNorm([6, 5], 0.1)": image,
    "M.LayerNorm((4, 1, 1))": normal(2, 4, 1, 1),
    "M.LayerNorm(4, affine=False)": rows,
    "M.GeneralNorm((4,), 1)": image,
    "M.GeneralNorm((4, 6), (1, 2))": image,
    "M.GeneralNorm((5,), [0], affine=False)": rows,
    "M.LocalResponseNorm(3, 1.0, 0.1)": image,
    "M.MaxPool2d(2)": image,
    "M.MaxPool2d((3, 2), 1, (1, 0))": image,
    "M.AvgPool2d(3, 2, 1)": image,
    "M.AvgPool2d(3, 2, 1, mode='average')": image,
    "M.AdaptiveAvgPool2d(1)": image,
    "M.AdaptiveMaxPool2d((4, 2))": image,
    "M.SlidingWindow(2, 1, 2)": image,
    "M.SlidingWindowTranspose((3, 4), 2)": normal(1, 2, 2, 3, 2, 2),
    "M.Pad(((1, 0), (2, 1)), constant_val=3.0)": rows,
    "M.Pad(((1, 0), (2, 1)), 'reflect')": rows,
    "M.PixelShuffle(2)": image,
    "M.Embedding(5, 3)": integers(2, 6, high=5),
    "M.Sequential(M.Linear(4, 3), M.Sequential(M.ReLU(), M.Linear(3, 2)))": rows,
    "M.Sequential(OrderedDict(b=M.Linear(4, 3), a=M.GELU()))": rows,
}


def described(module):
    """What a pickle of `module` holds."""
    found = {"class": f"{type(module).__module__}.{type(module).__name__}"}
    for name, value in vars(module).items():
        if isinstance(value, M.Module):
            found[name] = described(value)
        elif isinstance(value, mge.Tensor):
            found[name] = f"{type(value).__name__} {value.shape} {np.dtype(value.dtype)}"
        elif name != "group":
            found[name] = repr(sorted(value) if name == "_modules" else value)
    return found


def fixed_state(module):
    """The part of a new layer's state that is not random."""
    return {key: array for key, array in module.state_dict().items() if np.ptp(array) == 0}


for layer, x in LAYERS.items():
    # The original gives no gradient when the output is the attached tensor itself.
    check_module(layer, x, grad="Stub" not in layer and "Dropout" not in layer)
    if "Bn" in layer or "BatchNorm" in layer:
        check_module(layer, x, train=False)
    check(f"lambda: (lambda m: (repr(m), described(m), fixed_state(m)))({layer})", name=f"new {layer}")
for layer in "M.Conv1d(4, 6, 3)", "M.Conv1d(4, 2, 2, 2, 2, 2, bias=False, padding_mode='reflect')":
    check_module(layer, normal(2, 4, 9))
    check(f"lambda: described({layer})")
check_module("M.Dropout(0.5)", rows, train=False, grad=False)
check_module("M.Embedding(5, 3, freeze=True)", integers(4, high=5), grad=False)
check("lambda w, i: M.Embedding.from_pretrained(w)(i)", rows, integers(3, high=5), grad=False)
check("lambda w: M.Embedding(5, 4, initial_weight=w).weight", rows, grad=False)
for method in "add", "MUL", "fuse_add_relu", "fuse_add_h_swish", "fuse_add_sigmoid", "true_div", "max":
    check_module(f"M.Elemwise('{method}')", rows, rows)
check("lambda: M.Conv2d(2, 4, 1, padding=(1, 2)).get_pad_witdth()")

for faulty in (
    "M.Module()",
    "M.ReLU(name='')",
    "M.Linear(1, 1, size=1)",
    "M.Conv2d(3, 4, 1, groups=2)",
    "M.Conv2d(2, 4, 0)",
    "M.Conv2d(2, 4, 1, stride=0)",
    "M.GroupNorm(3, 4)",
    "M.GeneralNorm()",
    "M.BatchNorm2d(2, track_running_stats=False, freeze=True)",
    "M.Embedding(3, 4, padding_idx=0)",
    "M.Sequential(M.ReLU())[1]",
    "M.Linear(2, 1).load_state_dict({})",
    "M.Linear(2, 1).load_state_dict(3)",
    "M.ReLU().load_state_dict({'weight': np.ones(1)})",
    "M.PReLU().load_state_dict({'weight': np.ones(2)})",
    "M.PReLU().load_state_dict({'weight': [1.0]})",
    "setattr(M.ReLU(), 'parts', {1: M.ReLU()})",
    "M.init.calculate_gain('selu')",
    "M.init.calculate_gain('leaky_relu', 'steep')",
):
    raises(f"lambda: {faulty}")
raises("M.BatchNorm2d(4)", rows)
raises("M.BatchNorm1d(4)", image)
raises("M.Conv2d(4, 4, 1, padding_mode='wrap')", image)
raises("M.Elemwise('unknown')", rows)
raises("M.Embedding.from_pretrained", normal(3))


class Nested(M.Module):
    def __init__(self):
        super().__init__()
        self.z = M.Linear(1, 2)
        self.items = [M.ReLU(), (M.Linear(1, 1), 3), mge.Parameter([1.0])]
        self.table = {"b": M.BatchNorm2d(2), "a": mge.Tensor([1.0])}
        self.ordered = OrderedDict(y=M.ReLU(), x=M.GELU())
        self.same, self.weight = self.z, self.z.weight
        self._hidden, self.count, self.plain = mge.Parameter([2.0]), mge.Tensor([1]), {1: 2}
        self.chain = M.Sequential(*[M.PReLU() for _ in range(11)])

    def forward(self, x, factor=1):
        return x * factor


@case
def traversal():
    net, found = Nested(), {}
    for kind in "parameters", "buffers", "tensors", "modules":
        named = getattr(net, f"named_{kind}")
        found[kind] = [key for key, _ in named()], [key for key, _ in named("net", recursive=False)]
        found[f"{kind} agree"] = [id(x) for x in getattr(net, kind)()] == [id(x) for _, x in named()]
    return {
        **found,
        "children": ([key for key, _ in net.named_children()], len(list(net.children()))),
        "parents": [type(parent).__name__ for _, parent in net.modules(with_parent=True)],
        "names": [(module._name, module._short_name) for module in net.modules()],
        "state": (list(net.state_dict()), list(net.state_dict(prefix="net."))),
        "repr": repr(net),
        "_modules": net._modules,
    }


@case
def modes():
    net, seen = Nested(), []
    for change in net.eval, lambda: net.train(recursive=False), net.train, net.chain.disable_quantize:
        seen.append((change(), [(m.training, m.quantize_disabled) for m in net.modules()]))
    net.apply(lambda module: seen.append(type(module).__name__))
    return seen


@case
def attributes_come_and_go():
    net = Nested()
    net.z, net.plain, net.count = None, 3, M.ReLU()
    del net.same
    return net._modules, list(net.state_dict()), repr(net)


@case
def hooks():
    net, seen = Nested(), []
    before = net.register_forward_pre_hook(lambda module, inputs: inputs[0] * 2)
    net.register_forward_pre_hook(lambda module, inputs: seen.append(inputs))
    after = net.register_forward_hook(lambda module, inputs, outputs: outputs + inputs[0])
    seen.append(net(1, factor=5))
    before.remove(), before.remove()
    seen.append(net(1))
    after.remove()
    return seen, net(1)


@case
def loading():
    source, net = fill_weights(Nested(), 1), Nested()
    weight = net.weight
    net.load_state_dict(source.state_dict())
    whole = dict(net.state_dict())
    net.load_state_dict({"_hidden": np.ones(1, "float16"), "other": 1}, strict=False)
    net.table["b"].load_state_dict({"bias": np.ones((1, 2, 1, 1), "float32")}, strict=False)
    net.chain.load_state_dict(lambda key, tensor: tensor.numpy() * len(key))
    return whole, dict(net.state_dict(keep_var=True)), weight is net.weight, net.table["b"].weight


@case
def norms_load_the_shapes_of_older_releases():
    norm = M.GroupNorm(1, 2)
    norm.load_state_dict({key: np.full((1, 2, 1, 1), 3, "float32") for key in ("weight", "bias")})
    return norm.weight


@case
def copies():
    net, x = fill_weights(M.Sequential(M.ConvBn2d(4, 2, 3), M.ReLU())), image.tensor()
    net(x)
    twins = copy.deepcopy(net), pickle.loads(pickle.dumps(net))
    M.init.zeros_(net[0].conv.weight)
    return [(twin(x), dict(twin.state_dict()), repr(twin)) for twin in twins]


@case
def sequence_editing():
    chain = M.Sequential(M.ReLU(), M.GELU(), M.SiLU(), M.Sigmoid())
    seen = [repr(chain[1:]), repr(chain[-1]), len(chain)]
    del chain[0]
    chain[0] = M.Identity()
    del chain[1:2]
    return seen, chain.layer_keys, [repr(layer) for layer in chain], repr(chain.layer_values), repr(chain)


@case
def deprecated_methods():
    layer = fill_weights(M.Linear(2, 1))
    layer.weight.grad = mge.Tensor([[1.0, 2.0]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        layer.zero_grad()
        count = layer.replace_param({4: mge.Parameter([5.0])}, 4)
    return count, layer.bias, layer.weight, layer.weight.grad


@case
def running_statistics():
    norm = M.BatchNorm2d(4)
    for seed in range(3):
        norm(image.tensor(seed))
    norm.track_running_stats = False
    untracked, state = norm(image.tensor()), dict(norm.state_dict())
    norm.track_running_stats = True
    fill_weights(norm).reset_running_stats()
    partly = dict(norm.state_dict())
    norm.reset_parameters()
    return untracked, state, partly, dict(norm.state_dict())


# Initialisation
def spread(tensor):
    """The logarithm of the deviation, the mean in deviations, and whether the tails are a normal's."""
    values = tensor.numpy()
    deviation = values.std()
    long_tails = bool(np.abs(values - values.mean()).max() > 2 * deviation)
    return np.float32(np.log(deviation)), np.float32(values.mean() / deviation), long_tails


def filled(function, shape, *args):
    tensor = mge.Parameter(np.zeros(shape, "float32"))
    return function(tensor, *args), spread(tensor)


SAMPLED = (0.02, "estimated from over 50,000 draws")
for layer in (
    "M.Linear(200, 400)",
    "M.Conv1d(80, 400, 5, groups=2)",
    "M.Conv2d(40, 400, 3, groups=2)",
    "M.Conv3d(40, 400, 2, groups=2)",
    "M.ConvTranspose2d(40, 400, 3, groups=2)",
    "M.ConvTranspose3d(40, 400, 2, groups=2)",
    "M.Embedding(300, 300)",
    "M.BatchMatMulActivation(3, 100, 400)",
):
    check(f"lambda: spread({layer}.weight)", tol=SAMPLED)
for call in (
    "M.init.uniform_, (300, 300)",
    "M.init.uniform_, (300, 300), -3, 1",
    "M.init.normal_, (300, 300), 1, 3",
    "M.init.xavier_uniform_, (100, 900), 2",
    "M.init.xavier_normal_, (100, 90, 3, 3)",
    "M.init.msra_uniform_, (100, 900), 2",
    "M.init.msra_uniform_, (100, 900), 0, 'fan_out', 'tanh'",
    "M.init.msra_normal_, (2, 200, 30, 3, 3), 0, 'fan_out', 'relu'",
):
    check(f"lambda: filled({call})", tol=SAMPLED)
for shape in (2, 3), (2, 3, 5), (2, 3, 5, 7), (2, 3, 5, 7, 4):
    check("M.init.calculate_fan_in_and_fan_out", normal(*shape), grad=False)
    check("M.init.calculate_correct_fan", normal(*shape), "FAN_OUT", grad=False)
raises("M.init.calculate_fan_in_and_fan_out", normal(3))
raises("M.init.calculate_correct_fan", normal(3, 2), "fan")
raises("M.init.uniform_", normal(3), 1, 1)
for nonlinearity in "linear", "conv2d", "conv_transpose3d", "sigmoid", "tanh", "relu", "leaky_relu":
    check("M.init.calculate_gain", nonlinearity)
check("M.init.calculate_gain", "leaky_relu", 0.2)
for dtype in "float32", "float16", "int32":
    check("lambda x: (M.init.fill_(x, 2.5), x)", normal(2, 3, dtype=dtype), grad=False)
    check("lambda x, y: (M.init.zeros_(x), M.init.ones_(y), x, y)", *[normal(2, dtype=dtype)] * 2, grad=False)

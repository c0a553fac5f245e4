"""Statistics of modules, fusing them, and reaching into them."""

import numpy as np

import megengine.module as M
from megengine.utils import bn_fusion, module_stats, module_utils
from parity.declare import case, check, fill_weights
from parity.inputs import normal, uniform


def totals(layer, shape):
    return list(module_stats.module_stats(eval(layer), input_shapes=shape, logging_to_stdout=False)[0])


for layer in [
    "M.Conv2d(4, 6, (3, 2), 2, groups=2)",
    "M.ConvTranspose2d(4, 6, 3, 2, groups=2)",
    "M.ConvBn2d(4, 6, 3, bias=False)",
    "M.GroupNorm(2, 4)",
    "M.LayerNorm(9)",
    "M.AvgPool2d((2, 3))",
    "M.AdaptiveAvgPool2d(2)",
    "M.Linear(9, 5)",
    "M.ReLU()",
]:
    check(totals, layer, (2, 4, 9, 9))
check(totals, "M.Conv1d(4, 6, 3)", (2, 4, 9))
check(totals, "M.Conv3d(4, 6, 3)", [(2, 4, 4, 4, 4)])
check(
    "lambda: [module_stats.sizeof_fmt(n, s) for n in (0, 1000, 1024, -3e9, 1e30) for s in ('B', 'OPs', '')]"
)


class Gate(M.Module):
    def forward(self, x):
        return x * x


@case
def rows_of_statistics():
    module_stats.register_hook_module(Gate)
    module_stats.register_flops(Gate)(lambda module, inputs, outputs: 3 * outputs[0].size)
    module_stats.register_receptive_field(Gate)(lambda module, inputs, outputs: ((5, 5), (2, 2)))
    net = fill_weights(M.Sequential(M.Conv2d(4, 6, 3), M.BatchNorm2d(6), Gate(), M.MaxPool2d(2)))
    net[1].eval()
    module_stats.enable_receptive_field()
    total, details = module_stats.module_stats(net, inputs=np.ones((2, 4, 6, 6), "float32"))
    module_stats.disable_receptive_field()
    rows = [
        {key: float(value) if key in ("ratio", "flops_num") else str(value) for key, value in row.items()}
        for table in details
        for row in table
    ]
    return dict(total._asdict()), rows, [layer.training for layer in net]


def fused(layer, norm, relu, training, x):
    layer, linear = fill_weights(eval(layer)), "Linear" in layer
    parts = [layer, norm and fill_weights(eval(norm), 1), M.ReLU() if relu else None]
    for part in filter(None, parts):
        part.train(training)
    joint = (bn_fusion.fuse_linear_bn_relu_module if linear else bn_fusion.fuse_conv_bn_relu_module)(*parts)
    return type(joint).__name__, joint.training, " ".join(joint.state_dict()), joint(x)


for training in True, False:
    for relu in True, False:
        check(
            fused,
            "M.Conv2d(2, 4, 3, 2, 1, groups=2, bias=False)",
            "M.BatchNorm2d(4)",
            relu,
            training,
            normal(2, 2, 5, 5),
            grad=False,
        )
        check(
            fused,
            "M.ConvTranspose2d(2, 4, 3)",
            "M.BatchNorm2d(4)",
            relu,
            training,
            normal(2, 2, 3, 3),
            grad=False,
        )
        check(fused, "M.Linear(2, 4)", "M.BatchNorm1d(4)", relu, training, normal(6, 2), grad=False)
check(fused, "M.Conv2d(2, 4, 3)", None, True, True, normal(2, 2, 5, 5), grad=False)
STATISTICS = *[normal(1, 4, 1, 1)] * 3, uniform(1, 4, 1, 1, low=0.5, high=2)
check("bn_fusion.fold_weight_bias", normal(2, 3, 2, 3, 3), None, *STATISTICS, transpose=True, grad=False)
check(
    "bn_fusion.fold_weight_bias",
    normal(4, 3, 3, 3),
    normal(1, 4, 1, 1),
    None,
    None,
    *STATISTICS[2:],
    grad=False,
)


@case
def paths_into_modules():
    net = M.Sequential(M.ReLU(), M.Sequential(M.Linear(2, 3)))
    net[0].extras = {"heads": [M.Linear(2, 4)]}
    module_utils.set_expand_structure(net, "0.extras.heads.0", M.Linear(2, 5))
    module_utils.set_expand_structure(net, "1.0", M.Linear(2, 6))
    with module_utils.set_module_mode_safe(net) as same:
        inside = same[1][0].training
    return (
        inside,
        net[1][0].training,
        [module_utils.get_expand_structure(net, key).shape for key in net.state_dict()],
    )

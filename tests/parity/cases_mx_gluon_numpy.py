"""Gluon with NumPy's semantics."""

import mxnet as mx
from mxnet import gluon
from mxnet.gluon import nn, rnn
from parity.declare_gluon import add, flat, indices, numbers


class Gate(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.weight = self.params.get("weight", shape=(3, 3))

    def hybrid_forward(self, F, x, weight):
        return F.npx.relu(F.np.dot(x, weight) + 1) * x - x.mean(axis=0, keepdims=True) + F.np.ones((3,))


def network():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(2, 2, use_bias=False), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    net.add(nn.Dense(3), nn.LayerNorm(), Gate())
    return net


def trained(make, shape, hybridize):
    x = numbers(*shape)
    mx.npx.set_np()
    try:
        net, loss, x = make(), gluon.loss.SoftmaxCELoss(), x.as_np_ndarray()
        shapes = [str(tuple(p.shape)) for p in net.collect_params().values()]
        net.initialize()
        net.hybridize(hybridize)
        net(x)
        for seed, param in enumerate(net.collect_params().values()):
            param.set_data(
                numbers(*param.shape, seed=seed, low=0.1 if "var" in param.name else -1).as_np_ndarray()
            )
        trainer, losses = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.5}), []
        for _ in range(3):
            with mx.autograd.record():
                y = net(x)
                losses.append(loss(y, indices(*y.shape[:-1], high=3).as_np_ndarray()).sum())
            losses[-1].backward()
            trainer.step(1)
        found = [net(x), losses, [p.data() for p in net.collect_params().values()]]
        return shapes, found, [type(array).__name__ for array in flat(found)]
    finally:
        mx.npx.reset_np()


for hybridize in False, True:
    add(f"layers {hybridize}", trained, network, (4, 1, 5, 5), hybridize)
    add(f"GRU {hybridize}", trained, lambda: rnn.GRU(3), (4, 2, 5), hybridize)

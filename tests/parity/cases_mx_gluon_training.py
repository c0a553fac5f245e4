"""Optimizers, schedules, initializers, trainers and stores."""

import numpy as np

import mxnet as mx
from mxnet import gluon, nd
from mxnet.gluon import nn
from parity.declare_gluon import add, case, fill, indices, numbers


def steps(text, dtype="float32", sparse=False, **common):
    name, _, arguments = text.partition(" ")
    optimizer = mx.optimizer.create(name, **eval(f"dict({arguments})"), **common)
    update, weights = (
        mx.optimizer.get_updater(optimizer),
        [numbers(4, 3).astype(dtype), numbers(2, 2).astype(dtype)],
    )
    for step in range(4):
        for index, weight in enumerate(weights):
            grad = numbers(*weight.shape, seed=step + 9).astype(dtype)
            if sparse:
                grad[step % 2] = 0
            update(index, grad.tostype("row_sparse") if sparse else grad, weight)
    return weights


for text in """sgd; sgd momentum=0.9; ccsgd momentum=0.5; nag; nag momentum=0.9; signum wd_lh=0.1
    signum momentum=0; ftml; lars momentum=0.9, eta=1; lbsgd momentum=0.5, batch_scale=2, updates_per_epoch=2
    lbsgd warmup_strategy='lars'
    lamb; lamb bias_correction=False, upper_bound=1; dcasgd; adam; adagrad; rmsprop; adadelta; ftrl
    rmsprop centered=True, clip_weights=0.8; adamax; nadam; test""".replace("\n", ";").split(";"):
    text = text.strip()
    add(text, steps, text, learning_rate=0.1)
    # When the original's NAG clips, its momentum decays the weight after the step instead of before.
    decay = 0 if text == "nag momentum=0.9" else 0.1
    add(f"{text} clipped", steps, text, learning_rate=0.1, wd=decay, rescale_grad=0.7, clip_gradient=0.4)
for text in "sgd momentum=0.9", "sgd momentum=0.9, lazy_update=False", "adam", "adagrad", "groupadagrad":
    add(f"{text} sparse", steps, text, sparse=True, learning_rate=0.1)
for text in "sgd momentum=0.9", "nag momentum=0.9", "adam", "lamb":
    add(f"{text} float16", steps, text, "float16", multi_precision=True, learning_rate=0.1)


@case
def schedules():
    kinds = mx.lr_scheduler
    warmup = {"base_lr": 1.0, "warmup_steps": 3, "warmup_begin_lr": 0.1}
    made = [
        kinds.FactorScheduler(3, 0.5, 0.2, **warmup),
        kinds.MultiFactorScheduler([4, 9], 0.1, warmup_mode="constant", **warmup),
        kinds.PolyScheduler(10, pwr=3, final_lr=0.1, **warmup),
        kinds.CosineScheduler(10, **warmup),
    ]
    return [np.array([schedule(step) for step in range(14)], float) for schedule in made]


@case
def multipliers():
    data = mx.sym.FullyConnected(
        mx.sym.var("x"), mx.sym.var("a_weight", lr_mult=3, wd_mult=2), num_hidden=1, name="a"
    )
    optimizer = mx.optimizer.SGD(sym=data, wd=1.0, param_idx2name={0: "a_weight", 1: "a_bias", 2: "b_gamma"})
    return np.array([optimizer._get_lrs([0, 1, 2, 3]), optimizer._get_wds([0, 1, 2, 3])])


@case
def initializers():
    def made(init, *shape, name="a_weight"):
        init(mx.init.InitDesc(name), array := nd.full(shape, 9))
        return array

    kinds = mx.init
    fused = kinds.FusedRNN(kinds.Constant(2), 2, 2, "lstm", True, 3.0)
    mixed = kinds.Mixed([".*bias", ".*"], [kinds.Zero(), kinds.Load({"arg:a_weight": numbers(2)})])
    return [
        made(kinds.Bilinear(), 2, 1, 4, 4), made(kinds.Bilinear(), 1, 1, 3, 5), made(kinds.LSTMBias(2), 8),
        made(fused, 240), made(mixed, 2), made(kinds.Constant(nd.array([1, 2])), 2), fused.dumps(),
        [made(kinds.Constant(5), 1, name=name) for name in ("a_bias", "a_gamma", "a_beta", "a_min", "a_max")],
        [kinds.create(name).dumps() for name in ("xavier", "msraprelu", "zeros", "orthogonal", "normal")],
    ]  # fmt: skip


def network(contexts=None):
    net = nn.HybridSequential()
    with net.name_scope():
        net.add(nn.Conv2D(3, 2, use_bias=False), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(3))
    net.initialize(ctx=contexts)
    net(numbers(1, 2, 3, 3))
    fill(net)
    return net


def trained(hybridize, count=1, request="write", **options):
    contexts = [mx.cpu(i) for i in range(count)]
    net, loss = network(contexts), gluon.loss.SoftmaxCELoss()
    net.hybridize(hybridize)
    net.collect_params(".*weight").setattr("grad_req", request)
    net[3].bias.lr_mult, net[1].beta.grad_req = 2, "null"
    settings = {
        "momentum": 0.9,
        "wd": 0.01,
        "lr_scheduler": mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.5),
    }
    trainer = gluon.Trainer(net.collect_params(), "sgd", settings, **options)
    seen = []
    for step in range(3):
        batch = numbers(4, 2, 3, 3, seed=step), indices(4, high=3, seed=step)
        with mx.autograd.record():
            losses = [
                loss(net(x), y)
                for x, y in zip(*[gluon.utils.split_and_load(a, contexts) for a in batch], strict=True)
            ]
        mx.autograd.backward(losses)
        trainer.step(4)
        seen += [net(batch[0]).asnumpy(), np.array(trainer.learning_rate)]
    return seen, [[x.asnumpy() for x in p.list_data()] for p in net.collect_params().values()]


add("eager", trained, False)
add("hybridized", trained, True)
add("adding gradients", trained, True, request="add")
add("two contexts", trained, True, 2)
add("two contexts, updated apart", trained, False, 2, update_on_kvstore=False)
add("two contexts, no store", trained, False, 2, kvstore=None)


def embedded(make, hybridize=False):
    net = make()
    net.initialize(mx.init.Constant(numbers(6, 2)))
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9, "wd": 0.5, "learning_rate": 0.1})
    for step in range(3):
        with mx.autograd.record():
            loss = net(indices(3, high=6, seed=step)).square()
        loss.backward()
        trainer.step(1)
    return net(nd.arange(6)), net.weight.grad().stype


add("sparse gradient", embedded, lambda: nn.Embedding(6, 2, sparse_grad=True))
add("hybridized sparse gradient", embedded, lambda: nn.Embedding(6, 2, sparse_grad=True), True)
add("sparse weight", embedded, lambda: gluon.contrib.nn.SparseEmbedding(6, 2))


@case
def splitting_and_clipping():
    arrays = [numbers(3, 2), numbers(4)]
    norm = gluon.utils.clip_global_norm(arrays, 0.5)
    return np.float32(norm), arrays, gluon.utils.split_data(numbers(2, 7), 3, 1, even_split=False)


@case
def store():
    kv, out, rows = mx.kv.create("local"), nd.zeros((3, 2)), nd.sparse.zeros("row_sparse", (3, 2))
    kv.init(["a", "b"], [numbers(3, 2), numbers(3, 2).tostype("row_sparse")])
    kv.push("a", [numbers(3, 2, seed=1), numbers(3, 2, seed=2)])
    kv.pull("a", out)
    summed = out.copy()
    kv.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
    kv.pushpull("a", numbers(3, 2, seed=3), out)
    kv.row_sparse_pull("b", rows, row_ids=nd.array([2, 0, 2]))
    return summed, out, rows, rows.indices, kv.type, kv.rank, kv.num_workers


@case
def name_scopes():
    class Pair(gluon.Block):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.outside = nn.Dense(1)
            with self.name_scope():
                self.first, self.own = nn.Dense(1), self.params.get("own", shape=(1,))
                self.second = nn.Dense(1, params=self.first.params)
                self.inner = nn.Sequential(prefix="")
                with self.inner.name_scope():
                    self.inner.add(nn.Dense(1), nn.Conv1D(1, 1, prefix="c_"))

    first = Pair()
    blocks = first, Pair(prefix="p_"), Pair(params=first.params), Pair(prefix="")
    return [[block.name, block.second.name, *block.collect_params()] for block in blocks[:3]]

"""Optimizers, schedules and clipping."""

import warnings

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine import optimizer as optim
from parity.declare import case, check, fill_weights, raises
from parity.inputs import integers, normal


def model():
    layers = M.Conv2d(2, 4, 3, groups=2, bias=False), M.BatchNorm2d(4), M.SiLU(), M.Conv2d(4, 3, 2)
    return fill_weights(M.Sequential(*layers))


def train(net, optimizer, steps=3):
    manager = mge.autodiff.GradManager().attach(net.parameters())
    for seed in range(steps):
        with manager:
            logits = net(normal(4, 2, 5, 5).tensor(seed))
            manager.backward(F.nn.cross_entropy(logits, integers(4, 2, 2, high=3).tensor(seed)))
        optimizer.step().clear_grad()
    return dict(net.state_dict()), optimizer.state_dict()


def three_steps(make):
    net = model()
    return train(net, make(net.parameters()))


def resumed(make):
    first, second = model(), model()
    weights, state = train(first, make(first.parameters()), 2)
    state["param_groups"][0]["lr"] /= 2
    optimizer = make(second.parameters())
    second.load_state_dict(weights)
    optimizer.load_state_dict(state)
    return train(second, optimizer, 1)


def grouped(params):
    params = list(params)
    return [{"params": params[3:], "lr": 0.02, "label": "late"}, {"params": params[0], "weight_decay": 0.5}]


class SignDescent(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def _create_state(self, param_group):
        for param in param_group["params"]:
            self._add_state(param, "total")
            self._add_state(param, "step", initializer=1.0)

    def _updates(self, param_group):
        for param in param_group["params"]:
            state = self._state[param]
            state["total"] += param.grad
            state["step"] += 1
            param -= param_group["lr"] * F.sign(state["total"]) / state["step"]


STATELESS = "optim.SGD(p, 0.1)", "optim.SGD(p, 0.1, weight_decay=0.1)"
for call in (
    *STATELESS,
    "optim.SGD(p, 0.1, 0.9)",
    "optim.SGD(p, 0.1, 0.8, True, 0.05)",
    "optim.SGD(grouped(p), 0.1, 0.9)",
    "optim.Adam(p, 0.01)",
    "optim.Adam(p, 0.01, (0.5, 0.9), 1e-3, 0.1)",
    "optim.Adam(grouped(p), 0.01)",
    "optim.AdamW(p, 0.01)",
    "optim.AdamW(p, 0.01, (0.0, 0.9), 1e-3, 0.5)",
    "optim.Adagrad(p)",
    "optim.Adagrad(p, 0.1, 0.5, 1e-2, 0.1)",
    "optim.Adadelta(p)",
    "optim.Adadelta(p, 0.5, 0.6, 1e-3, 0.1)",
    "SignDescent(p, 0.01)",
):
    check(f"lambda: three_steps(lambda p: {call})")
    if call not in STATELESS:  # The original cannot load a state dict that holds no state.
        check(f"lambda: resumed(lambda p: {call})")


def parameter(*grad):
    param = mge.Parameter(np.ones(len(grad), "float32"))
    param.grad = mge.Tensor(np.float32(grad))
    return param


def sgd():
    return optim.SGD(parameter(1, 2), 1.0)


for faulty in (
    "optim.SGD([], 0.1)",
    "optim.SGD(3, 0.1)",
    "optim.SGD([mge.Tensor([1.0])], 0.1)",
    "optim.SGD([parameter(1), {'params': parameter(1)}], 0.1)",
    "optim.SGD([{'params': p} for p in [parameter(1)] * 2], 0.1)",
    "optim.SGD([{'lr': 1}], 0.1)",
    "optim.SGD(parameter(1), -0.1)",
    "optim.SGD(parameter(1), 0.1, nesterov=True)",
    "optim.Adam(parameter(1), -0.1)",
    "optim.AdamW(parameter(1), 0.1, (1, 0.5))",
    "optim.Adagrad(parameter(1), lr_decay=-1)",
    "optim.Adadelta(parameter(1), rho=2)",
    # The original cannot create these two at all, so tests/megengine/optimizer checks their steps.
    "optim.LAMB(parameter(1), -1)",
    "optim.LAMBFp16(parameter(1), 0.1, (0.9, 1))",
    "optim.Optimizer([parameter(1)], {})",
    "SignDescent([parameter(1)], optim.optimizer.required)",
    "sgd().add_param_group([parameter(1)])",
    "sgd().backward(1)",
    "sgd().bcast_param()",
    "sgd().load_state_dict({'param_groups': [], 'state': {}})",
    "sgd().load_state_dict({'param_groups': [{'params': [0, 1]}], 'state': {}})",
    "sgd().load_state_dict({'param_groups': [{'params': [0], 'lr': 3}], 'state': {0: {}}})",
    "optim.LRScheduler(sgd())",
    "optim.MultiStepLR(3, [1])",
    "optim.MultiStepLR(sgd(), [3, 1])",
    "optim.MultiStepLR(sgd(), [3], current_epoch=2)",
    "optim.MultiStepLR(sgd(), [3]).load_state_dict({'milestones': [1]})",
):
    raises(f"lambda: {faulty}")


@case
def gradients_may_be_missing_zeroed_or_cleared():
    used, unused = parameter(1, 2), mge.Parameter([1.0])
    optimizer = optim.Adam([used, unused], 0.1)
    optimizer.step()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        optimizer.zero_grad()
    zeroed = used.grad
    return zeroed, optimizer.step().clear_grad(), used.grad, used, unused, optimizer.state_dict(keep_var=True)


@case
def a_step_leaves_copies_and_gradients_alone():
    param = parameter(1, 2)
    optimizer = optim.SGD([param], 0.1, 0.9, weight_decay=0.5)
    array, state = param.numpy().copy(), optimizer.step().state_dict()
    optimizer.param_groups[0]["lr"] = mge.Tensor(0.5)
    optimizer.step()
    return array, state, param, param.grad


@case
def added_group():
    optimizer, late = sgd(), parameter(3)
    optimizer.add_param_group({"params": late, "lr": 0.1})
    return optimizer.step().state_dict(), late


@case
def multi_step_schedule():
    optimizer = optim.SGD([{"params": parameter(1)}, {"params": parameter(1), "lr": 0.5}], 1.0)
    schedule, rates = optim.MultiStepLR(optimizer, [1, 3, 3], 0.5), []
    for epoch in None, None, None, None, 1:
        schedule.step(epoch)
        rates.append([group["lr"] for group in optimizer.param_groups])
    later = optim.MultiStepLR(optimizer, [3], current_epoch=2)
    rates.append(later.get_lr())
    later.load_state_dict(schedule.state_dict())
    return rates, later.get_lr(), later.state_dict(), optimizer.state_dict()


def clipped(clip, *args):
    params = [parameter(3, -4, 0), mge.Parameter([1.0]), parameter(-0.5, 2)]
    return clip(iter(params), *args), [param.grad for param in params]


for order in 1, 2.0, 3, "np.inf", "-np.inf":
    for limit in 0.25, 100:
        check(f"lambda: clipped(lambda p, *a: optim.clip_grad_norm(list(p), *a), {limit}, {order})")
check("lambda: clipped(optim.clip_grad_value, -1, 2.5)")
check("lambda: optim.clip_grad_norm(parameter(3, 4), 1)")
check("lambda: optim.clip_grad_norm([mge.Parameter([1.0])], 1)")

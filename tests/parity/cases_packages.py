"""Two packages from PyPI that were written for MegEngine, run unchanged.

PARITY_PACKAGES names a folder that holds them and their requirements; `make parity` prepares one.
"""

import copy
import importlib
import os
import sys
import tempfile
import unittest

import numpy as np

import megengine as mge
import megengine.functional as F
import megengine.module as M
from megengine.autodiff import GradManager
from parity.cases_models import adamw, initialise, sgd
from parity.declare import case
from parity.inputs import integers, normal, uniform

trained = case(tol=(2e-4, "rounding passes through a dozen layers and several updates"))


def load(name):
    folder = os.environ.get("PARITY_PACKAGES")
    if not folder:
        raise unittest.SkipTest("PARITY_PACKAGES is not set")
    if folder not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)


def sample(arrays):
    """A few numbers of each array, to keep the recording small."""
    return np.concatenate([array.ravel()[:: max(array.size // 4, 1)] for array in arrays])


def train_diffusion(model, **options):
    initialise(model)
    average, losses = copy.deepcopy(model), []
    diffusion = load("megdiffusion.diffusion").GaussionDiffusion(model=model, **options)
    optimizer, manager = adamw(model.parameters()), GradManager().attach(model.parameters())
    for step in range(3):
        images, times = uniform(2, 3, 8, 8, low=-1, high=1).tensor(step), mge.tensor([5 + step, 700])
        with manager:
            loss = diffusion.p_loss(images, times, normal(2, 3, 8, 8).tensor(step))
            manager.backward(loss.mean())
        losses.append(loss.numpy())
        if step == 0:
            grads = sample(weight.grad.numpy() for weight in model.parameters() if weight.grad is not None)
        mge.optimizer.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step().clear_grad()
        load("megdiffusion.model.ema").ema(model, average, 0.5)
    model.eval()
    denoised = diffusion.p_mean_variance(images, times)[0], diffusion.p_sample(images, times * 0)
    return losses, grads, denoised, sample(average.state_dict().values()), " ".join(model.state_dict())


@trained
def megdiffusion_ddpm():
    layout = {"channel_multiplier": [1, 2], "attention_resolutions": [4], "num_res_blocks": 1}
    return train_diffusion(load("megdiffusion.model.ddpm").UNet(1000, 8, 3, base_channel=32, **layout))


@trained
def megdiffusion_improved_ddpm():
    layout = {"channel_mult": (1, 2), "num_heads": 2, "use_scale_shift_norm": True}
    model = load("megdiffusion.model.iddpm").UNetModel(3, 32, 6, 1, [2], **layout)
    return train_diffusion(model, model_var_type="LEARNED_RANGE")


def basecore_classifier(network):
    return M.Sequential(
        network.ConvNormActivation2d(3, 8, 3, padding=1),
        network.Conv2d(
            8,
            8,
            3,
            2,
            norm=network.get_norm("GN", 8, num_groups=2),
            activation=network.get_activation("silu"),
        ),
        M.AdaptiveAvgPool2d(1),
        M.Conv2d(8, 5, 1),
    )


@trained
def basecore_training_and_resuming():
    engine, network, utils = (load(f"basecore.{name}") for name in ("engine", "network", "utils"))
    model, losses = basecore_classifier(network), []
    initialise(model)
    optimizer = sgd(model.parameters())
    schedule = engine.WarmUpScheduler(engine.CosineAnnealingLR(optimizer, 4), 2, lr_factor=0.1)
    clip = engine.clip_grad(list(model.parameters()), "norm", max_norm=0.5)
    solver = engine.Solver(optimizer, GradManager().attach(model.parameters()), grad_clip_fn=clip)

    def loss_of(images, labels):
        return {"loss": F.loss.cross_entropy(F.flatten(model(images), 1), labels)}

    class Trainer(engine.BaseTrainer):
        def train_one_iter(self):
            batch = normal(4, 3, 7, 7).tensor(len(losses)), integers(4, high=5).tensor(len(losses))
            losses.append(utils.all_reduce(self.solver.minimize(loss_of, *batch)["total_loss"]).numpy())
            schedule.step()

    Trainer(model, None, solver).train((1, 1), (2, 2))
    resumed = basecore_classifier(network)
    with tempfile.TemporaryDirectory() as folder:
        utils.Checkpoint(folder, model, optimizer=optimizer).save("last.pkl")
        utils.Checkpoint(folder, resumed, optimizer=sgd(resumed.parameters())).resume()
    with network.adjust_stats(network.freeze_norm(resumed)):
        scores = resumed(normal(2, 3, 7, 7).tensor(9))
    return losses, scores, dict(resumed.state_dict()), optimizer.param_groups[0]["lr"]

"""Train a small recurrent stereo matcher on several ranks, in mixed precision and with rematerialisation.

    python examples/train_stereo.py --ranks 2
    tensorboard --logdir runs/stereo

The scenes are random-dot stereograms, made on the fly. It saves after every epoch: stop it, and run the same
command again to go on. It also runs unchanged under `mpiexec -n 8`, without `--ranks`.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

import megengine as mge
import megengine.distributed as dist
import megengine.functional as F
import megengine.module as M
from megengine import amp, dtr
from megengine.autodiff import GradManager
from megengine.data import DataLoader, RandomSampler, SequentialSampler
from megengine.data.dataset import Dataset
from megengine.optimizer import AdamW, clip_grad_norm

MOST_DISPARITY = 8
# The shifts around the current estimate at which the two views are compared, at half resolution.
SHIFTS = (-2, -1, 0, 1, 2)


class Stereograms(Dataset):
    """A speckled wall and a few nearer boards, as (left view, right view, disparity of the left view)."""

    def __init__(self, count, size, seed):
        self.count, self.size, self.seed = count, size, seed

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        rng, height, width = np.random.default_rng([self.seed, index]), self.size, 2 * self.size
        disparity = np.full((height, width), rng.integers(0, MOST_DISPARITY // 2))
        for nearness in np.sort(rng.integers(MOST_DISPARITY // 2, MOST_DISPARITY + 1, 2)):
            top, start = rng.integers(0, height // 2), rng.integers(0, width * 2 // 3)
            disparity[top : top + height // 2, start : start + width // 3] = nearness
        scene = rng.normal(size=(3, height, width + MOST_DISPARITY)).astype("float32")
        columns = np.arange(width) + MOST_DISPARITY - disparity
        left = scene[:, np.arange(height)[:, None], columns]
        return left, scene[..., MOST_DISPARITY:], disparity[None].astype("float32")


class StereoMatcher(M.Module):
    """Refines a disparity with a convolutional GRU, which looks at matching costs around the estimate."""

    def __init__(self, width=16):
        super().__init__()
        self.encoder = M.Sequential(
            M.Conv2d(3, width, 3, padding=1, bias=False),
            M.SyncBatchNorm(width),
            M.ReLU(),
            M.Conv2d(width, width, 3, stride=2, padding=1),
        )
        both = width + len(SHIFTS) + 1
        self.gates = M.Conv2d(both, 2 * width, 3, padding=1)
        self.candidate = M.Conv2d(both, width, 3, padding=1)
        self.change = M.Conv2d(width, 1, 3, padding=1)

    def costs(self, left, right, disparity):
        height, width = left.shape[2:]
        xs, ys = (mge.tensor(grid, dtype="float32") for grid in np.meshgrid(range(width), range(height)))
        matches = xs - F.squeeze(disparity, 1)
        rows = F.broadcast_to(ys, matches.shape)
        views = [
            F.vision.remap(right, F.stack([matches - shift, rows], axis=3), border_mode="constant")
            for shift in SHIFTS
        ]
        return F.concat([F.mean(left * view, axis=1, keepdims=True) for view in views], axis=1)

    def forward(self, left, right, turns):
        """The estimate after each turn, at full resolution."""
        features = self.encoder(F.concat([left, right])).astype("float32")
        left, right = F.split(features, 2)
        hidden, disparity = F.zeros_like(left), F.zeros_like(left[:, :1]) + MOST_DISPARITY / 4
        estimates = []
        for _ in range(turns):
            disparity = disparity.detach()
            seen = F.concat([self.costs(left, right, disparity), disparity / MOST_DISPARITY], axis=1)
            keep, reset = F.split(F.sigmoid(self.gates(F.concat([hidden, seen], axis=1))), 2, axis=1)
            proposal = F.tanh(self.candidate(F.concat([reset * hidden, seen], axis=1)))
            hidden = keep * hidden + (1 - keep) * proposal
            disparity = disparity + self.change(hidden)
            estimates.append(2 * F.vision.interpolate(disparity, scale_factor=2))
        return estimates


def sequence_loss(estimates, truth):
    """Later turns count for more."""
    return sum(0.8**age * F.abs(estimate - truth).mean() for age, estimate in enumerate(reversed(estimates)))


def mean_over_ranks(numbers):
    return F.distributed.all_reduce_sum(mge.tensor(np.mean(numbers))).item() / dist.get_world_size()


def train(options):
    """One rank's work. Returns the mean error in pixels on held-out scenes."""
    is_first, path = dist.get_rank() == 0, options.out / "checkpoint.pkl"
    dtr.eviction_threshold = options.memory
    dtr.evictee_minimum_size = "16KB"
    dtr.enable()
    np.random.seed(0)
    mge.random.seed(0)
    model, scaler = StereoMatcher(), amp.GradScaler()
    optimizer, first_epoch = AdamW(model.parameters(), options.lr, weight_decay=1e-4), 0
    # With several hosts, the folder must be one that they share.
    if path.exists():
        checkpoint = mge.load(path)
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        scaler.load_state_dict(checkpoint["scaler"])
        first_epoch = checkpoint["epoch"]
    dist.bcast_list_(model.tensors())
    manager = GradManager().attach(model.parameters(), dist.make_allreduce_cb("mean"))
    scenes = Stereograms(options.scenes, options.size, seed=0)
    held_out = Stereograms(1 + options.scenes // 16, options.size, seed=1)
    writer = SummaryWriter(str(options.out)) if is_first else None
    if is_first and first_epoch:
        print(f"Going on after epoch {first_epoch}")

    def held_out_error():
        model.eval()
        errors = []
        for batch in DataLoader(held_out, SequentialSampler(held_out, 1)):
            left, right, truth = map(mge.tensor, batch)
            errors.append(F.abs(model(left, right, options.turns)[-1] - truth).mean().item())
        return mean_over_ranks(errors)

    for epoch in range(first_epoch, options.epochs):
        model.train()
        optimizer.param_groups[0]["lr"] = options.lr / math.sqrt(1 + epoch)
        losses = []
        for batch in DataLoader(scenes, RandomSampler(scenes, options.batch_size, seed=epoch)):
            left, right, truth = map(mge.tensor, batch)
            with manager:
                with amp.autocast():
                    loss = sequence_loss(model(left, right, options.turns), truth)
                scaler.backward(manager, loss)
            clip_grad_norm(model.parameters(), 1.0)
            optimizer.step().clear_grad()
            losses.append(loss.item())
        loss, error = mean_over_ranks(losses), held_out_error()
        if is_first:
            print(f"Epoch {epoch + 1}: loss {loss:.3f}, held-out error {error:.2f} pixels", flush=True)
            for name, number in ("loss", loss), ("held-out/error", error), ("scale", scaler.scale_factor):
                writer.add_scalar(name, number, epoch + 1)
            writer.flush()
            states = {"model": model, "optimizer": optimizer, "scaler": scaler}
            mge.save({name: part.state_dict() for name, part in states.items()} | {"epoch": epoch + 1}, path)
    if is_first:
        writer.close()
    return held_out_error()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, help="on this host (default: one for each GPU, or one)")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--scenes", type=int, default=512, help="for training")
    parser.add_argument("--size", type=int, default=32, help="the height of a scene, which is twice as wide")
    parser.add_argument("--turns", type=int, default=3, help="of the recurrent unit")
    parser.add_argument("--batch-size", type=int, default=4, help="of each rank")
    parser.add_argument("--lr", type=float, default=4e-3)
    parser.add_argument("--memory", default="4MB", help="above this, saved values are dropped and recomputed")
    parser.add_argument("--out", type=Path, default=Path("runs/stereo"), help="for logs and the checkpoint")
    options = parser.parse_args(argv)
    if options.size < 4 or options.size % 2 or options.turns < 1:
        parser.error("--size must be even and at least 4, and --turns at least 1")
    options.out.mkdir(parents=True, exist_ok=True)
    return dist.launcher(train, n_gpus=options.ranks)(options)[0]


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Stopped. Run the same command to go on from the last epoch.")

"""Learn x'Qx/2 with n^2 planes: by Adam, as a max and as a log-sum-exp at tau = 1/(2n), and by `reluc.fit`.

Usage: python examples/learn_quadratic.py [n] [picture.png]
"""

import copy
import sys
import time

import numpy as np
import torch

import reluc

Q = np.array([[1.5, 0.4], [0.4, 0.8]])
n = int(sys.argv[1]) if len(sys.argv) > 1 else 4
rng = np.random.default_rng(0)
torch.set_num_threads(1)


def target(X):
    return ((X @ Q) * X).sum(axis=1) / 2


def grid(side):
    return np.indices((side, side)).reshape(2, -1).T * 2 / (side - 1) - 1


def batch():
    """256 stratified points inside the square, and 32 on its boundary."""
    inside = (np.indices((16, 16)).reshape(2, -1).T + rng.random((256, 2))) / 8 - 1
    boundary = rng.uniform(-1, 1, (32, 2))
    boundary[np.arange(32), rng.integers(2, size=32)] = rng.choice([-1, 1], 32)
    return np.vstack([inside, boundary])


def train(start):
    """2,000 Adam steps, keeping the checkpoint that is best on a 33 x 33 grid."""
    module = start.to_torch()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2000)

    def loss(X):
        return (module(torch.tensor(X)) - torch.tensor(target(X))).square().mean()

    best = np.inf, module
    for step in range(1, 2001):
        optimizer.zero_grad()
        loss(batch()).backward()
        optimizer.step()
        schedule.step()
        if step % 20 == 0 and (validation := loss(grid(33)).item()) < best[0]:
            best = validation, copy.deepcopy(module)
    return best[1].to_envelope()


centres, X = rng.uniform(-1, 1, (n * n, 2)), rng.uniform(-1, 1, (4096, 2))
planes = reluc.max_affine(centres @ Q, -target(centres))
soft = planes.smooth(1 / (2 * n))
methods = {
    "Adam, max": lambda: train(planes),
    "Adam, log-sum-exp": lambda: train(soft - np.mean(soft(X) - target(X))),
    "fit": lambda: reluc.fit(X, target(X), n * n),
    "fit, smooth": lambda: reluc.fit(X, target(X), n * n, smooth=True),
}
models = []
for name, method in methods.items():
    began = time.perf_counter()
    models.append(method())
    seconds, errors = time.perf_counter() - began, models[-1](grid(201)) - target(grid(201))
    print(f"{name:<18} RMSE {np.sqrt(np.mean(errors**2)):.2e}   largest {abs(errors).max():.2e}   {seconds:.1f} s")
if len(sys.argv) > 2:
    reluc.plot(models, sys.argv[2], "error", target=target)

"""From torch to a proved bound: how far can a learned, clamped controller stray from the law that it imitates?"""

import tempfile
from pathlib import Path

import numpy as np
import torch

import provers
import reluc

GAIN = np.array([-1.2, -0.7])
LO, HI = [-1.0, -1.0], [1.0, 1.0]

torch.manual_seed(0)
policy = torch.nn.Sequential(torch.nn.Linear(2, 12), torch.nn.ReLU(), torch.nn.Linear(12, 1))
optimizer = torch.optim.Adam(policy.parameters(), lr=0.02)
for _ in range(300):
    states = 2 * torch.rand(256, 2) - 1
    loss = (policy(states)[:, 0] - states @ torch.tensor(GAIN, dtype=torch.float32)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

learned = reluc.clip(reluc.from_torch(policy, (2,)), -1, 1)
intended = reluc.clip(GAIN @ reluc.inputs(2), -1, 1)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "gap.onnx"
    report = reluc.export(learned - intended, path, form="dense", domain=(LO, HI))
    print(f"{report.units} units, depth {report.depth}")
    for upper in (False, True):
        extreme, _ = provers.highs(path, LO, HI, maximise=upper)
        beyond = extreme + (0.001 if upper else -0.001)
        verdict, _, _ = provers.marabou(path, LO, HI, beyond, at_least=upper)
        print(f"HiGHS: the gap reaches {extreme:.4f}. Marabou, asked for {beyond:.4f}: {verdict}")

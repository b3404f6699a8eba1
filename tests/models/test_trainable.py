"""Envelopes as torch modules."""

import pytest
import torch
from numpy.testing import assert_allclose

import reluc
from support.cases import random_pieces


@pytest.mark.parametrize("tau", [None, 0.1])
def test_a_trained_module_comes_back_as_an_envelope(tau, rng):
    f = reluc.min_affine(*random_pieces(rng, 6, 2)).named(["a", "b"])
    module, X = (f.smooth(tau) if tau else f).to_torch(), torch.tensor(rng.uniform(-1, 1, (200, 2)))
    assert sum(parameter.numel() for parameter in module.parameters()) == 18
    optimizer, losses = torch.optim.Adam(module.parameters(), lr=0.05), []
    for _ in range(150):
        optimizer.zero_grad()
        losses.append((module(X) + X.square().sum(dim=1)).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 10
    assert_allclose(reluc.from_torch(module)(X), module(X).detach())
    assert module.to_envelope().input_names == ["a", "b"]

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from reluc_runtime.staged.numpy import NumpyOps
from reluc_runtime.staged.ops import Want
from reluc_runtime.staged.routing import Locations
from reluc_runtime.staged.stages import Stages
from support.cases import random_envelope

FLOAT64 = np.dtype(np.float64)


@pytest.mark.parametrize("seed", range(20))
def test_a_route_collects_its_slots_and_returns_them_to_their_places(seed):
    rng = np.random.default_rng(seed)
    locations = Locations(12)
    arrays = {locations.add(slots): slots for slots in np.split(rng.permutation(12), [3, 4, 9])}
    slots = rng.integers(0, 12, rng.integers(1, 20))
    route = locations.route(slots)
    assert_array_equal(route.collect(NumpyOps(FLOAT64), arrays), slots)

    sent = rng.integers(1, 9, len(slots))
    received = np.zeros(12)
    for array, matrix in route.returns.items():
        received[arrays[array]] = matrix @ sent
    assert_array_equal(received, np.bincount(slots, sent, 12))


@pytest.mark.parametrize("seed", range(40))
def test_both_directions_give_the_same_gradient(seed):
    f, X, _ = random_envelope(seed)
    want = Want(winner=f.plan.no_winner is None, gradient=True)

    def gradient(backward):
        stages = Stages(f.plan)
        stages.goes_backward = backward
        ops = NumpyOps(FLOAT64)
        return stages.run(ops, X, want, stages.head(ops, X, want)).gradient

    assert_array_equal(gradient(backward=True), gradient(backward=False))

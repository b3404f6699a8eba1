"""Names, precision, domain and actions, through each kind of operation."""

import pickle

import numpy as np
import pytest

import reluc
from support.samples import SAMPLES

POLICY = (
    reluc.read(SAMPLES / "doors.policy").named(["left", "right"], ["calm", "storm"]).astype("float32").prune((0, 1))
)
BOTH = ("calm", "storm")

# Each operation, the output names that it leaves, and whether the actions survive it.
OPERATIONS = {
    "shift": (lambda f: f + 1, BOTH, True),
    "scale": (lambda f: 3 - f / 2, BOTH, True),
    "scale away": (lambda f: f * np.float32([1, 0]), BOTH, False),
    "select": (lambda f: f[["storm"]], ("storm",), True),
    "repeat": (lambda f: f[[0, 0]], None, True),
    "stack": (lambda f: reluc.stack(f[1], f[0]), ("storm", "calm"), True),
    "stack a stranger": (lambda f: reluc.stack(f, 1), None, False),
    "add itself": (lambda f: f + f, BOTH, False),
    "add a stranger": (lambda f: f + reluc.inputs(2), None, False),
    "matrix": (lambda f: np.float32([[0, 2]]) @ f, None, False),
    "limit": (lambda f: reluc.maximum(0, f), BOTH, False),
    "abs": (abs, BOTH, False),
    "max": (lambda f: f.max(), None, False),
    "as the inner function": (lambda f: reluc.inputs(2).max().named(outputs=["best"]).of(f), ("best",), False),
    "smooth": (lambda f: f.smooth(1), BOTH, True),
    "train": (lambda f: f.to_torch().to_envelope(), BOTH, True),
    "from torch": (lambda f: reluc.from_torch(f.to_torch()), BOTH, True),
    "pickle": (lambda f: pickle.loads(pickle.dumps(f)), BOTH, True),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_what_an_operation_keeps(name):
    operation, outputs, keeps_actions = OPERATIONS[name]
    f = operation(POLICY)
    assert (f.named_inputs, f.precision, f.domain.to_json()) == (("left", "right"), "float32", [[0, 0], [1, 1]])
    assert f.named_outputs == outputs
    assert f.actions == (POLICY.actions if keeps_actions else None)


@pytest.mark.parametrize("name", ["shift", "scale", "train"])
def test_actions_that_survive_still_belong_to_the_winner(name, rng):
    f = OPERATIONS[name][0](POLICY)
    X = rng.random((50, 2))
    assert (np.array(f.actions)[f.winner(X)] == np.array(POLICY.actions)[POLICY.winner(X)]).all()


def test_precision_is_the_widest_that_went_in():
    x = reluc.inputs(2)
    assert (2 * x + 1).precision is None
    assert (x * np.float32(2) + 1).precision == "float32"
    assert (POLICY + np.float64(1)).precision == reluc.maximum(x * np.float64(2), POLICY).precision == "float64"


def test_an_order_that_was_set_by_hand_is_kept():
    x = reluc.inputs(["p", "v"])
    assert (x - x[::-1])([5, 2]).tolist() == [3, -3]
    assert reluc.maximum(x, x[["v", "p"]])([5, 2]).tolist() == [5, 5]
    assert (x + 0.5 * reluc.stack(x["v"], -x["p"]))([4, 2]).tolist() == [5, 0]
    assert (x + reluc.stack({"v": -x["p"], "p": x["v"]}))([4, 2]).tolist() == [6, -2]

"""The best value of each action."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reluc


@pytest.mark.parametrize(("build", "best"), [(reluc.max_affine, np.max), (reluc.min_affine, np.min)])
def test_each_action_gets_its_best_piece(rng, build, best):
    A = rng.normal(size=(60, 3))
    b = rng.normal(size=60)
    actions = rng.permutation(60) % 12 - 1
    policy = build(A, b, actions=actions).named(["p", "q", "r"])
    X = rng.normal(size=(20, 3))
    expected = np.column_stack([best((X @ A.T + b)[:, actions == action], axis=1) for action in range(-1, 11)])
    assert policy.action_names == [str(action) for action in range(-1, 11)]
    assert_allclose(policy.action_values(X), expected)
    assert_allclose(policy.action_values(X[0]), expected[0])
    assert_allclose(policy.action_values({"r": X[:, 2], "q": X[:, 1], "p": X[:, 0]}), expected)
    assert_allclose(reluc.stack(policy, -policy).action_values(X), np.stack([expected, -expected], axis=1))


def test_an_action_with_no_piece_left_never_wins():
    policy = reluc.max_affine([[0], [1]], [-9, 0], actions=["idle", "go"]).prune((0, 1))
    assert_array_equal(policy.action_values([[0.5], [np.nan]]), [[0.5, -np.inf], [np.nan, np.nan]])
    assert_array_equal((-policy).action_values([0.5]), [-0.5, np.inf])
    assert reluc.max_affine([[1]], actions=["go"]).action_values([2]).shape == (1,)
    with pytest.raises(reluc.Error, match="outside the domain"):
        policy.action_values([2])


def test_autograd_reaches_the_points():
    torch = pytest.importorskip("torch")
    policy = reluc.max_affine([[0], [2], [-1]], [-9, 0, 1], actions=["c", "a", "b"]).prune((0, 1))
    X = torch.tensor([[0.5]], dtype=torch.float64, requires_grad=True)
    values = policy.action_values(X)
    values.sum().backward()
    assert (values.tolist(), X.grad.tolist()) == ([[1, 0.5, -np.inf]], [[1]])


@pytest.mark.parametrize("actions", ["ab", ["a"], ["a", None], [1.0, np.nan], ["a", ""], [[1], [2]]])
def test_bad_actions(actions):
    with pytest.raises(reluc.Error, match="action"):
        reluc.max_affine(np.eye(2), actions=actions)


def test_only_a_plain_policy_has_action_values():
    with pytest.raises(reluc.Error, match="no actions"):
        reluc.parse("abs(x)").action_values([1])
    with pytest.raises(reluc.Error, match="plain max or min"):
        reluc.max_affine(np.eye(3), groups=[0, 0, 1], actions=[1, 2, 3]).action_values([1, 2, 3])


def test_actions_may_be_bytes():
    assert reluc.max_affine([[1], [2]], actions=np.array([b"go", b"wait"])).action_names == ["go", "wait"]

"""`f(X, output=...)` is `f(X)[arange(n), output]`, and so are its winners and gradients."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from reluc_runtime import one_output, sessions, tensors
from reluc_runtime.cpu import chosen, chosen_kernel, loading
from reluc_runtime.plain_outputs import NOT_PLAIN, plain_outputs
from reluc_runtime.subplan import subplan
from support.cases import random_envelope

POINTS = np.array([[3.0, 1.0], [3.0, 1.0], [0.0, 5.0]])


@pytest.fixture(params=["numpy", "kernel"])
def way(request, monkeypatch):
    loaded = {np.dtype("float32"), np.dtype("float64")} if request.param == "kernel" else set()
    monkeypatch.setattr(loading, "_loaded", loaded)
    monkeypatch.setattr(chosen_kernel, "BLOCK_POINTS", 128)


def nodes(*names):
    formulas = ["max(x, y)", "min(x, 2*y)", "max(x + y, 0, 2*y)"]
    return reluc.stack({name: reluc.parse(formula) for name, formula in zip(names, formulas)})


def plain_mixture(rng, d):
    """Maxima, minima, single pieces, constants and inputs, with many ties and zeros."""

    def pieces(m):
        return rng.integers(-2, 3, (m, d)).astype(float), rng.integers(-2, 3, m).astype(float)

    x = reluc.inputs(d)
    maxima = [reluc.max_affine(*pieces(m)) for m in (1, 2, 3, 5, 40)]
    minima = [reluc.min_affine(*pieces(m)) for m in (1, 2, 9)]
    bounded = [reluc.maximum(reluc.max_affine(*pieces(m)), 1) for m in (1, 2, 7)] + [reluc.maximum(maxima[-1], 1)]
    return reluc.stack([*maxima, *minima, *bounded, x[0], 0 * x[0] + 3, x.sum() - 1, x.max(), abs(x[0])])


def assert_picks(f, X, output):
    asked = [f, f.gradient] if f.plan.no_winner else [f, f.gradient, f.winner]
    for ask in asked:
        expected = ask(X) if f.size == 1 else ask(X)[np.arange(len(X)), output]
        assert_array_equal(ask(X, output=output), expected, strict=True)
        for i in range(min(len(X), 12)):
            assert_array_equal(ask(X[i], output=output[i]), expected[i], strict=True)


@pytest.mark.parametrize(("d", "dtype"), [(2, "float64"), (12, "float64"), (3, "float32")])
def test_plain_outputs_go_by_their_own_pieces(d, dtype, way, rng):
    f = plain_mixture(rng, d).astype(dtype)
    X = rng.integers(-2, 3, (400, d)).astype(dtype)
    odd = X.copy()
    odd[np.arange(200), rng.integers(d, size=200)] = rng.choice([np.nan, np.inf, -np.inf], 200)
    for g in [f, 2 * f + 1, -f, f[[4, 4, 0, 7, 14]], f.prune((-2, 2))]:
        assert NOT_PLAIN not in plain_outputs(g.plan).group
        output = rng.integers(g.size, size=len(X))
        assert_array_equal(g(X, output=output), g.reference(X)[np.arange(len(X)), output])
        assert_picks(g, X if g.domain else odd, output)
        assert_picks(g, X[:2], output[:2])
        assert_picks(g, X[:1], output[:1])
        assert_picks(g, X[:0], output[:0])


def test_outputs_of_very_different_sizes(way, rng, monkeypatch):
    monkeypatch.setattr(chosen, "BATCH_VALUES", 1000)
    tables = [(rng.integers(-9, 10, (m, 5)), rng.integers(-9, 10, m)) for m in (2000, 1, 300, 4, 7)]
    f = reluc.stack([reluc.min_affine(A, b) for A, b in tables])
    X = rng.integers(-2, 3, (200, 5))
    output = rng.integers(f.size, size=len(X))
    values = [tables[i][0] @ x + tables[i][1] for x, i in zip(X, output)]
    winners = [row.argmin() for row in values]
    assert_array_equal(f(X, output=output), [row.min() for row in values])
    assert_array_equal(f.winner(X, output=output), winners)
    assert_array_equal(f.gradient(X, output=output), [tables[i][0][row] for i, row in zip(output, winners)])


@pytest.mark.parametrize("seed", range(25))
def test_nested_outputs(seed, rng, monkeypatch):
    monkeypatch.setattr(one_output, "CALL_WORK", 0 if seed % 3 else 1 << 40)
    monkeypatch.setattr(one_output, "BATCH_RESULTS", 64)
    f, X, _ = random_envelope(seed, steps=10)
    f = reluc.stack([f, reluc.inputs(f.inputs).max(), f.min()])
    output = rng.integers(f.size, size=len(X))
    for position in range(f.size):
        subplan(f.plan, position).validate()
    assert_picks(f, X, output)
    smooth = f.smooth(0.5)
    assert_allclose(smooth(X, output=output), smooth.reference(X)[np.arange(len(X)), output], atol=1e-9)


def test_a_cell_index_serves_chosen_outputs(rng):
    slopes = rng.uniform(-1, 1, (2, 2000, 2))
    f = reluc.stack([reluc.max_affine(A, -(A**2).sum(axis=1) / 2) for A in slopes]).warm_up((-1, 1))
    X = rng.uniform(-1, 1, (200, 2))
    output = rng.integers(2, size=200)
    assert f.runner.evaluator(f.dtype).looks_up(X)
    assert_allclose(f(X, output=output), f.reference(X)[np.arange(200), output])


def test_many_outputs_take_bounded_memory(rng):
    f = rng.normal(size=(2000, 3)) @ abs(reluc.inputs(3))
    X = rng.normal(size=(10_000, 3))
    tracemalloc.start()
    f(X, output=rng.integers(f.size, size=len(X)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(X) * f.size / 3


NAMES = ["a", "b", "c"]


@pytest.mark.parametrize(
    "output",
    [
        NAMES,
        (0, 1, 2),
        range(3),
        ["a", 1, 2.0],
        np.array(NAMES),
        np.arange(3, dtype=np.uint8),
        np.arange(3.0),
        pd.Series(NAMES),
        pd.Series([0, 1, 2], dtype="Int64"),
        pd.Categorical(NAMES, categories=["unused", "c", "b", "a"]),
        pl.Series(NAMES, dtype=pl.Categorical),
        pa.array(NAMES),
        torch.arange(3),
        list(torch.arange(3)),
    ],
)
def test_every_kind_of_entry(output):
    assert nodes(*NAMES)(POINTS, output=output).tolist() == [3, 2, 10]


def test_one_entry_serves_all_points_or_a_single_one():
    f = nodes(*NAMES)
    for entry in ["b", 1, 1.0, np.int8(1), np.array("b"), torch.tensor(1)]:
        assert f(POINTS, output=entry).tolist() == [2, 2, 0]
        assert f({"y": 1, "x": 3}, output=entry).tolist() == 2
    assert f.gradient(POINTS[0], output=["b"]).tolist() == [0, 2]
    assert f["b"](POINTS, output="b").tolist() == [2, 2, 0]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ([0, 1, 3], r"output\[2\] is 3, but positions run from 0 to 2"),
        ([0, -1, 2], r"output\[1\] is -1"),
        ([0, 1, 10**30], r"output\[2\] is 1000"),
        (["a", "z", "c"], r"output\[1\] is 'z', but no output"),
        ([0, 1.5, 2], r"output\[1\] is 1.5"),
        (np.array([0, np.inf, 2]), r"output\[1\] is inf"),
        ([0, True, 2], r"output\[1\] is True"),
        (np.array([True, False, True]), r"output\[0\] is True"),
        (torch.tensor([True, False, True]), r"output\[0\] is True"),
        (True, "output is True"),
        (["a", None, "c"], r"output\[1\] is None"),
        (pd.Series([0, None, 2], dtype="Int64"), r"output\[1\] is (nan|<NA>)"),
        (pl.Series(["a", None, "c"]), r"output\[1\] is None"),
        (np.ma.array([0, 1, 2], mask=[0, 1, 0]), r"output\[1\] is None"),
        ([[0], [1], [2]], r"output\[0\] is \[0\]"),
        ([0], "each of the 3 points; got shape"),
        (np.zeros((3, 1), int), "each of the 3 points; got shape"),
        ({0, 1, 2}, "neither"),
    ],
)
def test_a_bad_entry_is_named(output, words):
    with pytest.raises(reluc.Error, match=words):
        nodes(*NAMES)(POINTS, output=output)


def test_a_node_number_is_never_silently_a_position():
    f = nodes("1", "2", "3")
    with warnings.catch_warnings(action="error"):
        assert f(POINTS, output=["1", "2", "3"]).tolist() == f(POINTS, output=[0, 1, 2]).tolist() == [3, 2, 10]
        assert nodes("0", "1", "2")(POINTS, output=pd.Series([1, 1, 2])).tolist() == [2, 2, 10]
    for column in [pd.Series([1, 1, 2]), pd.Categorical([1, 1, 2]), pl.Series([1, 1, 2]), pa.array([1, 1, 2])]:
        with pytest.raises(reluc.Error, match="position 1 is the output named '2'"):
            f(POINTS, output=column)
    with pytest.raises(reluc.Error, match="pass the text '3'"):
        f(POINTS, output=[1, 2, 3])
    with pytest.warns(UserWarning, match="position 1 is the output named '2'") as caught:
        assert f(POINTS[0], output=1) == f(POINTS[0], output=1) == 2
    assert [warning.filename for warning in caught] == [__file__]


def test_frames_and_domains():
    f = nodes(*NAMES).prune((0, 5))
    frame = pd.DataFrame({"node": NAMES, "y": POINTS[:, 1], "x": POINTS[:, 0]})
    assert f(frame, output=frame["node"]).tolist() == [3, 2, 10]
    for labelled in [frame, dict(frame)]:
        with pytest.raises(reluc.Error, match="different indexes"):
            f(labelled, output=frame["node"][::-1])
    for X in [POINTS + 1, torch.tensor(POINTS + 1)]:
        with pytest.raises(reluc.Error, match="point 2 is outside"):
            f(X, output=NAMES)


@pytest.mark.parametrize("in_numpy", [True, False])
def test_tensors_and_autograd(in_numpy, monkeypatch):
    monkeypatch.setattr(tensors, "is_served_by_numpy", lambda device: in_numpy)
    monkeypatch.setattr(tensors, "BATCH_SLOPES", 6)
    f = nodes(*NAMES)
    X = torch.tensor(POINTS, requires_grad=True)
    output = torch.arange(3)
    values = f(X, output=output)
    output.zero_()
    values.backward(torch.tensor([1.0, 2.0, 3.0]))
    assert values.tolist() == [3, 2, 10]
    assert X.grad.tolist() == [[1, 0], [0, 4], [0, 6]]
    assert f.winner(X, output=NAMES).tolist() == [0, 1, 2]
    assert f.gradient(X[0], output="b").tolist() == [0, 2]


def test_action_values(way, rng):
    A = rng.normal(size=(9, 2))
    actions = np.arange(9) % 3
    high = reluc.max_affine(A, [0, 0, -99] * 3, actions=actions).prune((-1, 1))
    policy = reluc.stack({"high": high, "low": -high, "all": reluc.max_affine(-A, actions=actions)})
    X = rng.uniform(-1, 1, (30, 2))
    X[1] = np.nan
    output = np.arange(30) % 3
    expected = policy.action_values(X)[np.arange(30), output]
    assert np.isinf(expected).any()
    assert_allclose(policy.action_values(X, output=output), expected)
    assert_allclose(policy.action_values(X[0], output="high"), expected[0])
    assert_allclose(high.action_values(X, output=0), high.action_values(X))
    assert policy.action_values(X[:0], output=[]).shape == (0, 3)

    points = torch.tensor(X, requires_grad=True)
    values = policy.action_values(points, output=output)
    assert_allclose(values.detach(), expected)
    values[2].max().backward()
    assert_allclose(points.grad[2], policy.gradient(X[2], output="all"))


def test_a_loaded_model(path, monkeypatch):
    monkeypatch.setitem(sessions.BATCH_VALUES, "cpu", 1)
    reluc.export(nodes(*NAMES), path, form="fast", winner=True, gradient=True)
    model = reluc.load(path)
    assert model(POINTS, output=NAMES).tolist() == [3, 2, 10]
    assert model.winner(POINTS, output=[0, 1, 2]).tolist() == [0, 1, 2]
    assert model.gradient(POINTS, output=NAMES).tolist() == [[1, 0], [0, 2], [0, 2]]
    assert model([3, 1], output="b").tolist() == 2
    assert model.gradient(POINTS[:0], output=[]).shape == (0, 2)

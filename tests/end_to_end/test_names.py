"""Names are matched wherever both sides have them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import reluc
from support.samples import SAMPLES

F = reluc.parse("max(level + 100*inflow, 0)")  # Its inputs are in the order inflow, level.
COLUMNS = {"level": [1.0, 3.0], "day": ["Mon", "Tue"], "inflow": [2.0, 4.0]}
TABLES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "table": pa.table,
    "batch": pa.record_batch,
    "records": lambda columns: np.asarray(pd.DataFrame(columns).to_records(index=False)),
}
T = reluc.inputs(1)
AB = reluc.stack({"a": T, "b": 10 * T})
BA = reluc.stack({"b": 200 * T, "a": 3 * T})
SERIES = pd.Series({"b": 20, "a": 2})


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    path = tmp_path_factory.mktemp("names") / "f.onnx"
    reluc.export(F, path)
    net = reluc.compile(F)
    return [F, F.reference, net, reluc.load(path), F.to_torch(), net.to_torch(), reluc.from_torch(net.to_torch())]


@pytest.mark.parametrize("kind", TABLES)
def test_columns_are_matched_by_name(kind, functions):
    for f in functions:
        assert f(TABLES[kind](COLUMNS)).tolist() == [201, 403]
        with pytest.raises(reluc.Error, match="no column is named 'inflow'"):
            f(TABLES[kind]({"level": [1], "rain": [2]}))


def test_one_point_is_matched_by_name(functions):
    frame = pd.DataFrame(COLUMNS)
    for point in ({"level": 1, "inflow": 2}, frame.iloc[0], next(frame.itertuples()), frame.to_records()[0]):
        assert [f(point).tolist() for f in functions] == [201] * len(functions)
        assert F([point, point]).tolist() == [201, 201]
        assert (F.winner(point), F.gradient(point).tolist(), F.hessian(point).shape) == (0, [100, 1], (2, 2))


def test_a_column_of_structs_is_matched_by_name():
    assert F(pl.DataFrame(COLUMNS).to_struct()).tolist() == [201, 403]


def test_columns_keep_their_gaps_and_their_gradients():
    assert_array_equal(F(pl.DataFrame({"level": [1, None], "inflow": [2, 2]})), [201, np.nan])
    inflow = torch.tensor([2.0, 4.0], requires_grad=True)
    F({"level": 1, "inflow": inflow}).sum().backward()
    assert inflow.grad.tolist() == [100, 100]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame([[1, 2, 3]], columns=["level", "inflow", "level"]), "2 columns are named 'level'"),
        (pa.table([[1], [2], [3]], names=["level", "inflow", "level"]), "2 columns are named 'level'"),
        ({"level": [1], "inflow": [2, 3]}, "of one length"),
        ({"level": SERIES, "inflow": SERIES[::-1]}, "different indexes"),
        ({"level": "high", "inflow": 2}, "column 'level' must be real"),
    ],
)
def test_unclear_columns_are_refused(X, message):
    with pytest.raises(reluc.Error, match=message):
        F(X)


def test_without_names_columns_go_in_order():
    unnamed = reluc.max_affine([[100, 1]])
    assert F(pd.DataFrame([[2, 1]])) == 201
    for table in TABLES.values():
        assert unnamed(table({"b": [2], "a": [1]})) == unnamed(table({"x1": [1], "y": [7], "x0": [2]})) == 201


@pytest.mark.parametrize("kind", TABLES)
def test_a_fit_takes_its_names_from_any_table(kind, rng):
    a, b = rng.random((2, 30))
    f = reluc.fit(TABLES[kind]({"b": b, "a": a}), a - 100 * b, pieces=1, monotone={"a": 1, "b": -1})
    assert f({"a": 1, "b": 2}) == pytest.approx(-199)


@pytest.mark.parametrize("kind", ["pandas", "polars", "table"])
def test_a_frame_of_slopes_names_the_inputs(kind):
    slopes = TABLES[kind]({"inflow": [100.0], "level": [1.0]})
    for f in (reluc.max_affine(slopes), reluc.min_affine(slopes, [0], groups=["only"])):
        assert f({"level": 1, "inflow": 2}) == f([2, 1]) == 201
    assert reluc.max_affine(pd.DataFrame([[100, 1]])).named_inputs is None


def test_an_approximation_keeps_an_envelopes_names():
    f = reluc.approximate(F.smooth(1), {"level": (1, 2), "inflow": (2, 3)}, pieces=1)
    assert f({"level": 1, "inflow": 2}) == pytest.approx(201)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: AB + BA, [4, 210]),
        (lambda: AB - BA, [-2, -190]),
        (lambda: reluc.maximum(0, AB, BA), [3, 200]),
        (lambda: AB + SERIES, [3, 30]),
        (lambda: SERIES - AB, [1, 10]),
        (lambda: AB - SERIES, [-1, -10]),
        (lambda: SERIES * AB, [2, 200]),
        (lambda: AB / SERIES, [0.5, 0.5]),
        (lambda: AB @ SERIES, 202),
        (lambda: AB @ SERIES.to_frame("total"), 202),
        (lambda: pl.DataFrame({"b": [20], "a": [2]}) @ AB, 202),
        (lambda: reluc.maximum(SERIES, AB), [2, 20]),
        (lambda: reluc.clip(AB, hi=pd.Series({"b": 5, "a": np.inf})), [1, 5]),
        (lambda: AB + pd.Series({"p": 20, "q": 2}), [21, 12]),
        (lambda: reluc.parse("a - b").of(BA), -197),
        (lambda: reluc.parse("a - b").of({"b": T, "a": 5}), 4),
        (lambda: reluc.parse("a - b").of(list(BA)), 197),
        (lambda: reluc.parse("p - q").of(BA), 197),
    ],
)
def test_outputs_are_matched_by_name(build, expected):
    assert_allclose(build()([1]), expected)


def test_names_that_match_in_part_are_refused():
    with pytest.raises(reluc.Error, match="match only some"):
        reluc.parse("a - c").of(BA)
    with pytest.raises(reluc.Error, match="match only some"):
        AB + pd.Series({"b": 1, "c": 2})


def test_composing_does_not_undo_an_order_that_was_set_by_hand():
    g = reluc.parse("a - b")
    for h in (AB[::-1], reluc.stack(AB["b"], AB["a"]), AB[["b", "a"]] + 1):
        with pytest.raises(reluc.Error, match="would undo"):
            g.of(h)
        assert g.of(list(h))([1]) == 9
        assert g.of(h[g.input_names])([1]) == -9


def test_actions_are_looked_up_by_winners(tmp_path, rng):
    (tmp_path / "p.alpha").write_text("never\n-9 -9\n\nleft\n1 0\n\nright\n0 1\n")
    policy = reluc.read(tmp_path / "p.alpha")
    reluc.export(policy, tmp_path / "p.onnx", form="fast", winner=True, domain=(0, 1), prune=True)
    model = reluc.load(tmp_path / "p.onnx")
    X = np.array([[0.2, 0.8], [np.nan, 0], [1, 0]])
    for f in (policy, policy.prune("simplex") + 1, model):
        for actions in (f.actions, pickle.loads(pickle.dumps(f.actions))):
            assert actions[f.winner(X)].tolist() == [actions[f.winner(x)] for x in X] == ["right", None, "left"]
    assert policy.actions[policy.winner(torch.tensor(X))].tolist() == ["right", None, "left"]
    assert policy.actions[policy.winner(torch.tensor(X[0]))] == "right"
    assert (policy.actions, model.actions) == (("never", "left", "right"), ["never", "left", "right"])

    only_right = policy.prune(([0, 0.6], [0.4, 1]))
    assert only_right.actions[only_right.winner(X[0])] == "right"


def test_pruning_leaves_each_winner_its_action(rng):
    policy = reluc.read(SAMPLES / "doors.policy")
    pruned = policy.prune((0, 0.5))
    X = rng.uniform(0, 0.5, (100, 2))
    assert_array_equal(pruned.actions[pruned.winner(X)], np.array(policy.actions)[policy.winner(X)])

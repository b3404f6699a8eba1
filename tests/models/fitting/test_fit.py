import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import reluc
from reluc_models.io.tables.observations import read_observations
from support.cases import bowl, quadratic


def error(f, func, d=2):
    T = np.random.default_rng(99).uniform(-1, 1, (50_000, d))
    return np.sqrt(np.mean((f(T) - func(T)) ** 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("func", "d", "n", "pieces", "peer"),
    [(quadratic, 2, 4096, 16, 0.0141), (quadratic, 2, 4096, 64, 0.00377), (bowl, 5, 5000, 32, 0.0906)],
)
def test_it_is_as_accurate_as_partitioning_with_restarts(func, d, n, pieces, peer, seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (n, d))
    f = reluc.fit(X, func(X), pieces, seed=seed)
    assert error(f, func, d) <= peer
    assert len(set(f.winner(X))) == pieces
    assert f.record.train_error == pytest.approx(np.sqrt(np.mean((f(X) - func(X)) ** 2)))
    assert f.record.validation_error == pytest.approx(peer, rel=0.25)


def test_a_smooth_fit(rng):
    X = rng.uniform(-1, 1, (4096, 2))
    f = reluc.fit(X, quadratic(X), 16, smooth=True)
    assert error(f, quadratic) <= 1e-5
    assert_allclose(f.hessian([0.2, 0.1]), [[1.5, 0.4], [0.4, 0.8]], atol=1e-2)


def test_it_is_seeded_and_ignores_the_scale_of_columns(rng):
    X = rng.uniform(-1, 1, (400, 2))
    f, again = (reluc.fit(X, -quadratic(X), 6, "concave", seed=3) for _ in range(2))
    assert_array_equal(f(X), again(X))
    wide = np.c_[X * [1e6, 1e-6] + [1e7, 0], np.full(400, 0.1)]
    scaled = reluc.fit(wide, 5e8 - 1e4 * quadratic(X), 6, "concave", seed=3)
    assert scaled.record.train_error / 1e4 == pytest.approx(f.record.train_error, rel=0.1)
    assert f.record.train_error < 0.05 and (-f).epigraph().A_ub.shape == (6, 3)


@pytest.mark.parametrize("smooth", [False, True])
def test_a_difference_fits_what_is_not_convex(smooth, rng):
    def wave(X):
        return np.sin(3 * X[:, 0]) * X[:, 1]

    X = rng.uniform(-1, 1, (1500, 2))
    assert error(reluc.fit(X, wave(X), 10, "difference", smooth), wave) < (0.005 if smooth else 0.05)


@pytest.mark.parametrize(
    ("shape", "smooth"), [("convex", False), ("concave", False), ("difference", False), ("convex", True)]
)
def test_monotone_inputs(shape, smooth, rng):
    X = rng.uniform(-1, 1, (300, 3))
    y = (bowl(X) + X[:, 0] / 2) * (-1 if shape == "concave" else 1)
    f = reluc.fit(X, y, 5, shape, smooth, monotone={0: 1, 2: -1})
    slopes = f.gradient(10 * rng.normal(size=(999, 3)))
    assert slopes[:, 0].min() >= 0 >= slopes[:, 2].max() and slopes[:, 1].min() < 0 < slopes[:, 1].max()


def test_validation_chooses_the_pieces(rng):
    X, noise = rng.uniform(-1, 1, (600, 2)), 0.05 * rng.normal(size=600)
    assert reluc.fit(X, X @ [1, 2] + noise).pieces == 1
    assert reluc.fit(X, abs(X).sum(axis=1) + noise).pieces == 4


def test_bad_data():
    with pytest.raises(reluc.Error, match="row 1"):
        reluc.fit([[1], [np.nan]], [1, 2])
    with pytest.raises(reluc.Error, match="shape"):
        reluc.fit([[1], [2]], [1, 2, 3])
    with pytest.raises(reluc.Error, match="monotone"):
        reluc.fit([[1], [2]], [1, 2], monotone=[1, 1])
    assert reluc.fit([[1], [2]], [3, 3], 4)([1.5]) == pytest.approx(3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator_passes_scikit_learns_checks():
    assert {result["status"] for result in check_estimator(reluc.EnvelopeRegressor())} <= {"passed", "skipped"}


@pytest.mark.parametrize(
    ("name", "target", "inputs"),
    [("electricityFirms", "TOTEX", "Energy,Length,Customers"), ("abatementCost", "VALK", "HRSN,CPNK,GHG")],
)
def test_on_real_data_it_is_no_worse_than_a_linear_fit(name, target, inputs, corpus):
    X, y, *_ = read_observations(corpus / "regression" / f"{name}.csv", target, [inputs])
    folds = KFold(5, shuffle=True, random_state=0)
    ours, linear = (
        -cross_val_score(model, X, y, cv=folds, scoring="neg_mean_squared_error").mean()
        for model in (reluc.EnvelopeRegressor(), LinearRegression())
    )
    assert ours <= linear * (1 + 1e-6)


def test_the_command(cli, tmp_path, rng):
    X = rng.uniform(-1, 1, (200, 2))
    rows = [f"site {i};{a};{max(a, 2 * b)};{b}".replace(".", ",") for i, (a, b) in enumerate(X)]
    (tmp_path / "data.csv").write_text("\n".join(["Name;Left;Cost;Right", *rows]))
    status, out, _ = cli(
        "fit",
        tmp_path / "data.csv",
        "--target",
        "cost",
        "--increasing",
        "left,right",
        "-o",
        tmp_path / "f.json",
        "--json",
    )
    assert (status, json.loads(out)["pieces"]) == (0, 2)
    f = reluc.read(tmp_path / "f.json")
    assert (f.input_names, f.output_names, f([1, 0.25])) == (["Left", "Right"], ["Cost"], pytest.approx(1))
    assert "no 'price'" in cli("fit", tmp_path / "data.csv", "--target", "price")[2]

"""`fit`: from data to an envelope, with the number of pieces chosen by validation."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reluc_models.builders import max_affine
from reluc_models.envelope import Envelope
from reluc_models.fitting.partition import SIGNS, Data, assign, descend, start
from reluc_models.fitting.soft import descend_soft, soft_residuals
from reluc_models.records import Fit
from reluc_models.smoothing import soften
from reluc_runtime.base.arguments import real, whole
from reluc_runtime.base.errors import Error, choose, show
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.types import Array
from reluc_runtime.cpu.evaluator import load_kernels

CANDIDATES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
MOST_STARTS, FIRST_STEPS, STEPS = 16, 10, 120
SEARCH_PAIRS = 1 << 22  # Of rows and pieces, over all the starts.
FOLDS, FOLDED_ROWS = 5, 1000  # With more rows, one held-out part is enough.
LOADING_PAIRS = 1 << 18  # Of rows and pieces. With fewer, all the steps together take less time than loading.
MOST_VALIDATING_ROWS = 300_000
MOST_WEIGHTS, MOST_SMOOTH_WEIGHTS, MOST_CHOSEN_SMOOTH_WEIGHTS = 1 << 22, 5000, 250


@dataclass(frozen=True, eq=False)
class _Model:
    weights: Array
    tau: float | None = None

    def residuals(self, data: Data) -> Array:
        return assign(self.weights, data)[0] if self.tau is None else soft_residuals(self.weights, self.tau, data)


def _search(data: Data, terms: int, pieces: int, rng: np.random.Generator, thorough: bool = False) -> Array:
    """Follow several starts a little way, and the best to their ends. A sample of the rows is enough for that."""
    sample = data.rows(slice(max(20_000, 40 * terms * pieces * data.Z.shape[1])))
    count = (
        1 if pieces == 1 else int(np.clip(SEARCH_PAIRS // (len(sample) * pieces), 4, MOST_STARTS)) if thorough else 2
    )
    results = []
    for attempt in range(count):
        reached(attempt / (2 * count))
        results.append(descend(start(sample, terms, pieces, rng), sample, terms * FIRST_STEPS, rng))
    results.sort(key=lambda result: result[1])
    results = [descend(model, sample, terms * STEPS, rng) for model, _ in results[: 1 + count // 6]]
    best = min(results, key=lambda result: result[1])[0]
    return descend(best, data, int(np.clip(2e6 / len(data), 8, 40)), rng)[0] if len(sample) < len(data) else best


def _validate(data: Data, terms: int, pieces: int, smooth: bool, folds: int, rng: np.random.Generator) -> Array:
    """The squared errors of quicker fits on the rows held out of them: each fold in turn, or else a tenth."""
    errors, size = [], -(-len(data) // folds) if folds > 1 else min(len(data) // 10, 50_000)
    for first in range(0, len(data) if folds > 1 else 1, size):
        training = data.rows(np.r_[:first, first + size : min(len(data), MOST_VALIDATING_ROWS)])
        weights = _search(training, terms, pieces, rng)
        model = _Model(*descend_soft(weights, training, 0.15)) if smooth and pieces > 1 else _Model(weights)
        errors.append(model.residuals(data.rows(slice(first, first + size))) ** 2)
    return np.concatenate(errors)


def _choose(data: Data, terms: int, smooth: bool, rng: np.random.Generator) -> tuple[dict[int, Array], int]:
    """More pieces are taken only if they lower the held-out error by twice the standard error of that change."""
    tried: dict[int, Array] = {}
    best, misses = 1, 0
    for pieces in CANDIDATES:
        weights = terms * pieces * data.Z.shape[1]
        if pieces > 1 and (misses > 3 or 3 * weights > len(data) or (smooth and weights > MOST_CHOSEN_SMOOTH_WEIGHTS)):
            break
        with working(f"validating {pieces} pieces"):
            tried[pieces] = _validate(data, terms, pieces, smooth, FOLDS if len(data) <= FOLDED_ROWS else 1, rng)
        gain = tried[best] - tried[pieces]
        best, misses = (pieces, 1) if gain.mean() > 2 * gain.std() / np.sqrt(len(gain)) + 1e-12 else (best, misses + 1)
    return tried, best


def _directions(monotone: Any, inputs: int) -> Array:
    signs = np.zeros(inputs)
    try:
        if isinstance(monotone, dict):
            signs[list(monotone)] = list(monotone.values())
        elif monotone is not None:
            signs[:] = np.reshape(monotone, inputs) if np.ndim(monotone) else monotone
        if np.isin(signs, (-1, 0, 1)).all():
            return signs
    except (ValueError, TypeError, IndexError):
        pass
    raise Error(
        f"monotone must give 1 (rising), -1 (falling) or 0 for each of the {inputs} inputs; got {show(monotone)}"
    )


def _checked(X: Any, y: Any) -> tuple[Array, Array]:
    X, y = real(X, "X"), real(y, "y")
    X, y = X[:, None] if X.ndim == 1 else X, y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if X.ndim != 2 or not X.size or y.shape != (len(X),):
        raise Error(f"expected X of shape (n, d) and y of shape (n,), not empty; got {X.shape} and {y.shape}")
    for name, bad in (("X", ~np.isfinite(X).all(axis=1)), ("y", ~np.isfinite(y))):
        if bad.any():
            raise Error(f"{name} is NaN or infinite in row {bad.argmax()}; drop or fill such rows")
    return X, y


def _scaling(values: Array) -> tuple[Array, Array]:
    """The mean and the spread of each column. One that never varies is left at its own scale."""
    varies = values.min(axis=0) < values.max(axis=0)
    return np.where(varies, values.mean(axis=0, dtype=float), values[0]), np.where(
        varies, values.std(axis=0, dtype=float), 1.0
    )


def fit(
    X: Any,
    y: Any,
    pieces: int | None = None,
    shape: str = "convex",
    smooth: bool = False,
    seed: int = 0,
    *,
    monotone: Any = None,
) -> Envelope:
    """The least-squares envelope of the data; its `record` holds the training and validation errors.

    `shape` is "convex", "concave", or "difference": of two convex models, each with `pieces`, for any target.
    `smooth` fits log-sum-exp and its temperature. `monotone` gives 1, -1 or 0 for each input, as a list or by position.
    """
    began, names = time.perf_counter(), list(getattr(X, "columns", []))
    terms = 2 if choose("shape", shape, ("convex", "concave", "difference")) == "difference" else 1
    (X, y), rng = _checked(X, y), np.random.default_rng(whole(seed, "seed", 0))
    limit = MOST_SMOOTH_WEIGHTS if smooth else MOST_WEIGHTS // (X.shape[1] + 1)
    pieces = None if pieces is None else whole(pieces, "pieces")
    if terms * (pieces or 1) * (X.shape[1] + 1) > limit:
        raise Error(f"so many pieces in {X.shape[1]} inputs are past the limit of {limit:,} weights")
    order, flip = rng.permutation(len(X)), -1.0 if shape == "concave" else 1.0
    (centre, spread), (level, scale) = _scaling(X), _scaling(y)
    signs = np.append(flip * _directions(monotone, X.shape[1]), 0)
    bounds = np.where(signs > 0, 0.0, -np.inf), np.where(signs < 0, 0.0, np.inf)
    data = Data(np.ascontiguousarray((X[order] - centre) / spread), flip * (y[order] - level) / scale, *bounds)
    if len(data) * (pieces or 16) >= LOADING_PAIRS:
        load_kernels()

    tried: dict[int, Array]
    with working("fitting"):
        if len(data) < 10:
            tried, pieces = {}, pieces or 1
        elif pieces is None:
            tried, pieces = _choose(data, terms, smooth, rng)
        else:
            tried = {pieces: _validate(data, terms, pieces, smooth, 1, rng)}
        weights = _search(data, terms, pieces, rng, thorough=True)
        model = _Model(*descend_soft(weights, data)) if smooth else _Model(weights)

    slopes = model.weights[..., :-1] * scale / spread
    intercepts = model.weights[..., -1] * scale - slopes @ centre
    intercepts[0] += flip * level
    f = sum(flip * sign * max_affine(A, b) for sign, A, b in zip(SIGNS, slopes, intercepts))
    assert isinstance(f, Envelope)
    tau = model.tau and float(model.tau * scale)
    rms = {count: float(scale * np.sqrt(errors.mean())) for count, errors in tried.items()}
    train = float(scale * np.sqrt(np.mean(model.residuals(data) ** 2)))
    record = Fit(shape, pieces, len(data), train, rms.get(pieces), rms, tau, time.perf_counter() - began)
    f = replace(f, node=soften(f.node, tau) if tau else f.node, record=record)
    return f.named(names) if names and all(isinstance(name, str) for name in names) else f

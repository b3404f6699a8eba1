"""Finding a model of the data: descents from several starts, and the number of pieces chosen by validation."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from reluc_models.fitting.data import Data
from reluc_models.fitting.partition import descend, partition
from reluc_models.fitting.soft import SoftModel, descend_soft, soft_residuals
from reluc_models.fitting.starts import random_start
from reluc_runtime.base.progress import reached, working
from reluc_runtime.base.ragged import batches
from reluc_runtime.base.types import Array

# The search for weights.
QUICK_STARTS = 2
LEAST_STARTS = 4
MOST_STARTS = 16
SEARCH_PAIRS = 1 << 22  # Of rows and pieces, over all the starts.
FIRST_STEPS = 10  # For each term, from every start.
STEPS = 120  # For each term, from the best starts.
POLISHING_ROWS = 2e6  # Over all the last steps, which see every row.

# Validation.
CANDIDATES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)  # The numbers of pieces to try after 1.
MOST_MISSES = 3  # After so many candidates in a row that are no better, no more are tried.
LEAST_ROWS_PER_WEIGHT = 3
MOST_CHOSEN_SMOOTH_WEIGHTS = 250  # Validating a larger smooth model takes too long.
LEAST_VALIDATING_ROWS = 10
MOST_VALIDATING_ROWS = 300_000
MOST_HELD_OUT_ROWS = 50_000
FOLDS = 5
MOST_FOLDED_ROWS = 1000  # With more rows, one held-out part is enough.
QUICK_EFFORT = 0.15

Trials: TypeAlias = dict[int, Array]  # For each number of pieces that was tried, the held-out rows' squared errors.


class Model(NamedTuple):
    """Weights of shape (terms, pieces, d + 1), and the temperature if the terms are smooth."""

    weights: Array
    tau: float | None = None

    @property
    def pieces(self) -> int:
        return self.weights.shape[1]

    def residuals(self, data: Data) -> Array:
        if self.tau is None:
            return partition(self.weights, data).residuals
        return soft_residuals(SoftModel(self.weights, self.tau), data)


class Search(NamedTuple):
    """The kind of model to search for, and the source of its random starts."""

    terms: int
    smooth: bool
    rng: np.random.Generator

    def run(self, data: Data, pieces: int | None) -> tuple[Model, Trials]:
        """The best model found, and the validation of its number of pieces. That is chosen if it is None."""
        trials: Trials = {}
        if len(data) < LEAST_VALIDATING_ROWS:
            pieces = pieces or 1
        elif pieces is None:
            pieces, trials = self._choose_pieces(data)
        else:
            trials[pieces] = self._validate(data, pieces, [_first_tenth(len(data))])
        weights = self._best_weights(data, pieces, thorough=True)
        model = Model(*descend_soft(weights, data)) if self.smooth else Model(weights)
        return model, trials

    def _best_weights(self, data: Data, pieces: int, thorough: bool) -> Array:
        """Follow several starts a little way, and the best to their ends. A sample of the rows is enough for that."""
        sample = data.first(max(20_000, 40 * self._weight_count(data, pieces)))
        starts = _start_count(len(sample), pieces, thorough)
        begun = []
        for start in range(starts):
            reached(start / (2 * starts))
            weights = random_start(sample, self.terms, pieces, self.rng)
            begun.append(descend(weights, sample, self.terms * FIRST_STEPS, self.rng))
        begun.sort(key=lambda result: result.loss)

        promising = begun[: 1 + starts // 6]
        finished = [descend(result.weights, sample, self.terms * STEPS, self.rng) for result in promising]
        best = min(finished, key=lambda result: result.loss)
        if len(sample) < len(data):
            steps = int(np.clip(POLISHING_ROWS / len(data), 8, 40))
            best = descend(best.weights, data, steps, self.rng)
        return best.weights

    def _choose_pieces(self, data: Data) -> tuple[int, Trials]:
        """Try ever more pieces, and take more only where they are clearly better."""
        held_out = _folds(len(data)) if len(data) <= MOST_FOLDED_ROWS else [_first_tenth(len(data))]

        def validate(pieces: int) -> Array:
            with working(f"validating {pieces} pieces"):
                return self._validate(data, pieces, held_out)

        trials = {1: validate(1)}
        best = 1
        misses = 0
        for pieces in CANDIDATES:
            if misses == MOST_MISSES or not self._is_worth_trying(data, pieces):
                break
            trials[pieces] = validate(pieces)
            if _is_clearly_better(trials[pieces], trials[best]):
                best = pieces
                misses = 0
            else:
                misses += 1
        return best, trials

    def _is_worth_trying(self, data: Data, pieces: int) -> bool:
        weights = self._weight_count(data, pieces)
        is_too_slow = self.smooth and weights > MOST_CHOSEN_SMOOTH_WEIGHTS
        return len(data) >= LEAST_ROWS_PER_WEIGHT * weights and not is_too_slow

    def _validate(self, data: Data, pieces: int, held_out: list[slice]) -> Array:
        """The squared errors on each held-out part in turn, of a quicker fit to the other rows."""
        errors = []
        for part in held_out:
            before = np.arange(part.start)
            after = np.arange(part.stop, min(len(data), MOST_VALIDATING_ROWS))
            training = data.rows(np.append(before, after))
            model = Model(self._best_weights(training, pieces, thorough=False))
            if self.smooth and pieces > 1:
                model = Model(*descend_soft(model.weights, training, QUICK_EFFORT))
            errors.append(model.residuals(data.rows(part)) ** 2)
        return np.concatenate(errors)

    def _weight_count(self, data: Data, pieces: int) -> int:
        return self.terms * pieces * data.width


def _start_count(rows: int, pieces: int, thorough: bool) -> int:
    if pieces == 1:
        return 1
    if not thorough:
        return QUICK_STARTS
    return int(np.clip(SEARCH_PAIRS // (rows * pieces), LEAST_STARTS, MOST_STARTS))


def _folds(rows: int) -> list[slice]:
    return list(batches(rows, math.ceil(rows / FOLDS)))


def _first_tenth(rows: int) -> slice:
    return slice(0, min(rows // 10, MOST_HELD_OUT_ROWS))


def _is_clearly_better(errors: Array, rival_errors: Array) -> bool:
    """Whether the mean of the squared errors is lower by twice the standard error of that change."""
    gains = rival_errors - errors
    return gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) + 1e-12

"""`fit` as a scikit-learn estimator."""

from typing import Any

import numpy as np

from reluc_models.fitting.fit import fit
from reluc_runtime.base.optional import require
from reluc_runtime.base.types import Array

require("sklearn", "EnvelopeRegressor", extra="sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data  # noqa: E402


class EnvelopeRegressor(RegressorMixin, BaseEstimator):
    """Its parameters are those of `reluc.fit`. After `fit`, `envelope_` is the envelope."""

    def __init__(
        self,
        pieces: int | None = None,
        shape: str = "convex",
        smooth: bool = False,
        monotone: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.pieces, self.shape, self.smooth = pieces, shape, smooth
        self.monotone, self.random_state = monotone, random_state

    def fit(self, X: Any, y: Any) -> "EnvelopeRegressor":
        X, y = validate_data(self, X, y, y_numeric=True)
        seed = (
            self.random_state
            if isinstance(self.random_state, int)
            else check_random_state(self.random_state).randint(2**31 - 1)
        )
        envelope = fit(X, y, self.pieces, self.shape, self.smooth, seed, monotone=self.monotone)
        self.envelope_ = envelope.named(getattr(self, "feature_names_in_", None))
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.envelope_(validate_data(self, X, reset=False, dtype=np.float64))

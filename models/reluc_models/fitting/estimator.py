"""`fit` as a scikit-learn estimator."""

from typing import Self

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.fitting.fit import Monotone, Shape, fit
from reluc_runtime.base.optional import require
from reluc_runtime.base.types import Array, Numbers

require("sklearn", "EnvelopeRegressor", extra="sklearn")

from sklearn.base import BaseEstimator, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data  # noqa: E402


class EnvelopeRegressor(RegressorMixin, BaseEstimator):
    """A scikit-learn regressor that fits an envelope. After `fit`, that is its `envelope_`.

    Args:
        pieces, shape, smooth, monotone: As for `reluc.fit`.
        random_state: The seed, or a RandomState to draw one from. None draws it from numpy's global state.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 1))
    >>> regressor = reluc.EnvelopeRegressor(pieces=2).fit(X, abs(X[:, 0]))
    >>> regressor.predict([[-2], [3]]).round(3), regressor.envelope_.pieces
    (array([2., 3.]), 2)
    """

    envelope_: Envelope

    def __init__(
        self,
        pieces: int | None = None,
        shape: Shape = "convex",
        smooth: bool = False,
        monotone: Monotone = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        # scikit-learn requires each argument to be stored as it is, unchecked and under its own name.
        self.pieces = pieces
        self.shape = shape
        self.smooth = smooth
        self.monotone = monotone
        self.random_state = random_state

    def fit(self, X: Numbers, y: Numbers) -> Self:
        """Fit the points `X`, of shape (n, d), to the targets `y`, of shape (n,). Returns the regressor.

        >>> reluc.EnvelopeRegressor(pieces=1).fit([[0], [1]], [1, 3]).envelope_.gradient([0]).round(3)
        array([2.])
        """
        X, y = validate_data(self, X, y, y_numeric=True)
        envelope = fit(X, y, self.pieces, self.shape, self.smooth, self._seed(), monotone=self.monotone)
        names = getattr(self, "feature_names_in_", None)  # `validate_data` sets them only for a data frame.
        self.envelope_ = envelope.named(names)
        return self

    def predict(self, X: Numbers) -> Array:
        """The envelope's values at the points `X`, of shape (n, d). They have shape (n,).

        >>> reluc.EnvelopeRegressor(pieces=1).fit([[0], [1]], [1, 3]).predict([[2]]).round(3)
        array([5.])
        """
        check_is_fitted(self)
        points: Array = validate_data(self, X, reset=False, dtype=np.float64)
        return self.envelope_(points)

    def _seed(self) -> int:
        if isinstance(self.random_state, int):
            return self.random_state
        return check_random_state(self.random_state).randint(2**31 - 1)

"""The rows to fit, and what else is asked of the weights: to keep within bounds, and to stay near a linear fit."""

import functools
from dataclasses import dataclass

import numpy as np

from reluc_runtime.base.types import Array

SIGNS = (1.0, -1.0)  # Of the terms of a model.
BATCH_VALUES = 1 << 21
SHRINKAGE = 1.0  # The ridge on a slope, when the model does no better than the linear fit.


@dataclass(frozen=True, eq=False)
class Data:
    """Standardised rows, in random order, so that the first few are a fair sample.

    `lo` and `hi` bound the d + 1 weights of each piece, times the sign of its term. They make a model monotone.
    """

    X: Array
    y: Array
    lo: Array
    hi: Array

    def __len__(self) -> int:
        return len(self.y)

    @property
    def inputs(self) -> int:
        return self.X.shape[1]

    @property
    def width(self) -> int:
        """The number of weights in a piece."""
        return self.inputs + 1

    def rows(self, chosen: Array | slice) -> "Data":
        return Data(self.X[chosen], self.y[chosen], self.lo, self.hi)

    def first(self, count: int) -> "Data":
        """A sample of at most so many rows."""
        return self.rows(slice(count))

    @functools.cached_property
    def design(self) -> Array:
        """The rows (x, 1), so that a piece's values are `design @ piece`."""
        return np.column_stack([self.X, np.ones(len(self))])

    @functools.cached_property
    def linear_fit(self) -> Array:
        """The best single piece."""
        gram = self.design.T @ self.design
        ridge = 1e-10 * len(self) * np.eye(self.width)  # The columns may depend on each other.
        return np.linalg.solve(gram + ridge, self.design.T @ self.y)

    @functools.cached_property
    def linear_loss(self) -> float:
        """The mean squared error of the linear fit. It is never 0, so that it can divide."""
        return float(np.mean((self.y - self.design @ self.linear_fit) ** 2)) + 1e-20

    def prior(self, weights: Array, loss: float) -> tuple[Array, Array]:
        """The ridge on each of a piece's weights, and its pull on all the weights.

        It draws the first term's slopes to the linear fit's and the second's to 0, as far as the data looks noisy.
        """
        terms, pieces, _ = weights.shape
        ridge = np.zeros(self.width)
        if pieces > 1:
            ridge[:-1] = SHRINKAGE * min(1.0, loss / self.linear_loss)
        anchors = np.array([self.linear_fit, np.zeros(self.width)])[:terms, None]
        return ridge, ridge * (anchors - weights)

    def clipped(self, weights: Array) -> Array:
        """The nearest weights within the bounds."""
        return weights.clip(*self._bounds(len(weights)))

    def can_move(self, weights: Array, pulls: Array) -> Array:
        """Which weights can follow their pull: all but those that stand on a bound and are pulled past it."""
        lo, hi = self._bounds(len(weights))
        is_held = ((weights <= lo) & (pulls < 0)) | ((weights >= hi) & (pulls > 0))
        return ~is_held

    def _bounds(self, terms: int) -> tuple[Array, Array]:
        """The lower and the upper bounds, each of shape (terms, 1, d + 1)."""
        lo = np.array([self.lo, -self.hi])
        hi = np.array([self.hi, -self.lo])
        return lo[:terms, None], hi[:terms, None]

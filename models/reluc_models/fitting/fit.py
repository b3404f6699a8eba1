"""`fit`: from the user's data to an envelope. The search between them sees only standardised rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from reluc_models.builders import max_affine
from reluc_models.envelope import Envelope
from reluc_models.fitting.data import SIGNS, Data
from reluc_models.fitting.search import Search
from reluc_models.records import Fit  # Old pickles look for it in this module.
from reluc_models.smoothing import soften
from reluc_runtime.base.arguments import real, whole
from reluc_runtime.base.errors import Error, choose, show
from reluc_runtime.base.labels import by_name, column, column_names, labels_of
from reluc_runtime.base.progress import working
from reluc_runtime.base.types import Array, Numbers, Points
from reluc_runtime.cpu.loading import load_kernels

Shape: TypeAlias = Literal["convex", "concave", "difference"]
Monotone: TypeAlias = int | Sequence[int] | Array | Mapping[int, int] | Mapping[str, int] | None

MOST_GRAM_ENTRIES = 1 << 22  # A max has a Gram matrix for each piece, with d + 1 entries for each weight.
MOST_SMOOTH_WEIGHTS = 5000  # A smooth model has one Gram matrix over all its weights.
LOADING_PAIRS = 1 << 18  # Of rows and pieces. With fewer, all the steps together take less time than loading.
USUAL_PIECES = 16  # A guess at the work, while the number is still to be chosen.


class _Scaling(NamedTuple):
    """The standardised values are `(values - mean) / spread`."""

    mean: Array
    spread: Array

    @staticmethod
    def of(values: Array) -> "_Scaling":
        """For each column. One that never varies is left at its own scale."""
        varies = values.min(axis=0) < values.max(axis=0)
        mean = np.where(varies, values.mean(axis=0, dtype=float), values[0])
        spread = np.where(varies, values.std(axis=0, dtype=float), 1.0)
        return _Scaling(mean, spread)


class _Units(NamedTuple):
    """How the user's data turns into what the search sees, and the search's results back into the user's units."""

    x: _Scaling
    y: _Scaling
    flip: float  # -1 for a concave fit, which is a convex fit of -y.

    def standardised(self, X: Array, y: Array, directions: Array) -> Data:
        signs = np.append(self.flip * directions, 0)  # An intercept is free.
        return Data(
            X=np.ascontiguousarray((X - self.x.mean) / self.x.spread),
            y=self.flip * (y - self.y.mean) / self.y.spread,
            lo=np.where(signs > 0, 0.0, -np.inf),
            hi=np.where(signs < 0, 0.0, np.inf),
        )

    def envelope(self, weights: Array) -> Envelope:
        """The signed sum of the terms' maxima."""
        slopes = weights[..., :-1] * self.y.spread / self.x.spread
        intercepts = weights[..., -1] * self.y.spread - slopes @ self.x.mean
        intercepts[0] += self.flip * self.y.mean
        f = sum(self.flip * sign * max_affine(A, b) for sign, A, b in zip(SIGNS, slopes, intercepts))
        assert isinstance(f, Envelope)
        return f

    def root_mean(self, squared_errors: Array) -> float:
        return float(self.y.spread * np.sqrt(squared_errors.mean()))


def fit(
    X: Points,
    y: Numbers,
    pieces: int | None = None,
    shape: Shape = "convex",
    smooth: bool = False,
    seed: int = 0,
    *,
    monotone: Monotone = None,
) -> Envelope:
    """The least-squares envelope of the data. Its `record` holds the training and validation errors.

    Args:
        X: The points, of shape (n, d), or (n,) for one input. The columns of a data frame, an Arrow table or a
            dict give the inputs their names.
        y: The targets, of shape (n,).
        pieces: The number of pieces. By default it is chosen by validation, up to 128.
        shape: "convex", "concave", or "difference": of two convex models with `pieces` each, which suits any target.
        smooth: Whether to fit a log-sum-exp, and its temperature, in place of a max.
        seed: The same seed gives the same result.
        monotone: 1 (rising), -1 (falling) or 0 for each input: as a list, as a dict by position or by name, or
            one for all.

    >>> X = np.random.default_rng(0).uniform(-1, 1, (100, 1))
    >>> f = reluc.fit(X, abs(X[:, 0]), pieces=2)
    >>> f([[-2], [3]]).round(3), f.record.train_error < 1e-6
    (array([2., 3.]), True)
    """
    began = time.perf_counter()
    names = _input_names(X)
    shape = choose("shape", shape, get_args(Shape))
    terms = 2 if shape == "difference" else 1
    X, y = _checked_rows(by_name(X, names, len(names)) if names else X, y)
    inputs = X.shape[1]
    rng = np.random.default_rng(whole(seed, "seed", 0))
    pieces = None if pieces is None else whole(pieces, "pieces")
    _require_few_weights(terms * (pieces or 1), inputs, smooth)

    units = _Units(_Scaling.of(X), _Scaling.of(y), flip=-1.0 if shape == "concave" else 1.0)
    order = rng.permutation(len(X))
    data = units.standardised(X[order], y[order], _directions(monotone, inputs, names))
    if len(data) * (pieces or USUAL_PIECES) >= LOADING_PAIRS:
        load_kernels()
    with working("fitting"):
        model, trials = Search(terms, smooth, rng).run(data, pieces)

    f = units.envelope(model.weights)
    tau = None if model.tau is None else float(model.tau * units.y.spread)
    tried = {count: units.root_mean(errors) for count, errors in trials.items()}
    record = Fit(
        shape=shape,
        pieces=model.pieces,
        rows=len(data),
        train_error=units.root_mean(model.residuals(data) ** 2),
        validation_error=tried.get(model.pieces),
        tried=tried,
        tau=tau,
        seconds=time.perf_counter() - began,
    )
    node = soften(f.node, tau) if tau else f.node
    f = replace(f, node=node, record=record)
    return f.named(names) if names else f


def _input_names(X: object) -> list[str]:
    """The names of a table's columns, if they all have one."""
    is_one_column = getattr(X, "ndim", None) == 1 and not isinstance(X, np.ndarray)  # Its labels are those of rows.
    return [] if is_one_column else column_names(X)


def _checked_rows(points: object, targets: Numbers) -> tuple[Array, Array]:
    """X of shape (n, d) and y of shape (n,), all finite."""
    X = real(points, "X")
    y = real(targets, "y")
    if X.ndim == 1:
        X = X[:, None]
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if X.ndim != 2 or not X.size or y.shape != (len(X),):
        raise Error(f"expected X of shape (n, d) and y of shape (n,), not empty; got {X.shape} and {y.shape}")
    _require_finite("X", X)
    _require_finite("y", y[:, None])
    return X, y


def _require_finite(name: str, rows: Array) -> None:
    row_is_finite = np.isfinite(rows).all(axis=1)
    if not row_is_finite.all():
        raise Error(f"{name} is NaN or infinite in row {row_is_finite.argmin()}; drop or fill such rows")


def _require_few_weights(all_pieces: int, inputs: int, smooth: bool) -> None:
    width = inputs + 1
    limit = MOST_SMOOTH_WEIGHTS if smooth else MOST_GRAM_ENTRIES // width
    if all_pieces * width > limit:
        raise Error(f"so many pieces in {inputs} inputs are past the limit of {limit:,} weights")


def _directions(monotone: Monotone, inputs: int, names: list[str]) -> Array:
    """1, -1 or 0 for each input."""
    directions = np.zeros(inputs)
    try:
        labels = labels_of(monotone)
        if labels is not None and (isinstance(monotone, Mapping) or not set(labels).isdisjoint(names)):
            for label in labels:
                position = names.index(label) if isinstance(label, str) else whole(label, "an input", -inputs)
                directions[position] = real(column(monotone, label), "a direction")
        elif monotone is not None:
            given = real(monotone, "monotone")
            directions[:] = given.reshape(inputs) if given.ndim else given
        if np.isin(directions, (-1, 0, 1)).all():
            return directions
    except (ValueError, TypeError, IndexError):
        pass
    raise Error(
        f"monotone must give 1 (rising), -1 (falling) or 0 for each of the {inputs} inputs; got {show(monotone)}"
    )

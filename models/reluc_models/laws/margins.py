"""How far an affine function that was given in inexact numbers may be from the true one.

Rounding moves `a @ x + b` by a share of `|a| @ |x| + |b|`. So a function's margin is a row over (|u|, 1): it is small
near 0 and grows with the distance, and a wide box or a steep law elsewhere changes nothing.

Fixed decimals and a solver's noise move every number by the same step, however small it is. Where the numbers show
such a step, it sets a floor under the margins.
"""

from dataclasses import dataclass, replace

import numpy as np

from reluc_models.laws.law import Law
from reluc_runtime.base.types import Array

EXACT = 0.0  # The share for numbers that are exact. Their margins hold only the rounding of our own arithmetic.
SOLVED = 1e-10  # The least share for any other. A solver's output is rarely worse.
TOLERANCE = 1e-6  # The most, by default. It has room for 8 digits, and for float32.

FLOAT64_ROUNDING = 2.0**-52
FLOAT32_ROUNDING = 2.0**-24
LP_ROUNDING = 1e-14  # What the LP solver may overlook, as a share of a row's length times a point's.
SUM_ROUNDING = 1e-15  # Of an intercept that was moved to the frame.
SPILL = 1e-4  # Each entry of a row is as inexact as this much of the largest, as a solver mixes them.
MOST_LEVEL = 10.0  # An intercept past so many times the steepest slope is a shift, which buys no margin.
LEAST_DIGITS = 5  # Shorter numbers are taken to be exact, and not rounded.
MOST_DIGITS = 14
LEAST_DECIMALS = 4  # Numbers with fewer are not taken to be rounded to fixed decimals.
ALMOST_ZERO = 1e-7  # A slope that is this small, and this share of its like in the frame, shows a solver's noise.
ROOM = 20.0  # How many roundings a jump may add up to.


@dataclass(frozen=True)
class Digits:
    """The rounding that a law's numbers show, as a share of each. It is that of float64 if they show none."""

    slopes: float  # Of the slopes and the normals.
    all: float
    last_place: float  # Not a share: half a unit of the last decimal that any number has, or 0.
    last_place_of_facets: float  # The same if H and h use that decimal too. Rounder facets are taken to be exact.

    @staticmethod
    def of(law: Law) -> "Digits":
        slopes = _rounding(np.append(law.H, law.slopes))
        numbers = np.concatenate([law.H, law.slopes, law.h, law.intercepts], axis=None)
        last_place = _last_place(numbers) if slopes > FLOAT64_ROUNDING else 0.0
        facets_use_it = _last_place(np.append(law.H, law.h)) == last_place
        return Digits(
            slopes=slopes,
            all=min(slopes, _rounding(numbers)),
            last_place=last_place,
            last_place_of_facets=last_place if facets_use_it else 0.0,
        )

    @property
    def tolerance(self) -> float:
        return max(TOLERANCE, ROOM * self.slopes)

    @property
    def of_shifts(self) -> float:
        """How much of a shift counts toward a margin: all of it if it was rounded, and next to none otherwise."""
        return min(1.0, ROOM * self.all / TOLERANCE)


def noise_in(slopes: Array, unit: Array, steepest: Array | float) -> float:
    """The largest slope that is a solver's attempt at 0. `unit` is the frame's, and `steepest` is in the frame."""
    sizes = abs(slopes)
    is_noise = (sizes <= ALMOST_ZERO) & (sizes * unit <= ALMOST_ZERO * steepest)
    return float(sizes[is_noise].max(initial=0))


def _last_place(numbers: Array) -> float:
    """The most that rounding to fixed decimals may have moved these.

    >>> _last_place(np.array([123.456789, 0.000012])), _last_place(np.array([12345.6]))
    (5e-07, 0.0)
    """
    sizes = np.unique(abs(numbers[abs(numbers) < 1 / FLOAT64_ROUNDING]))  # A larger one has no decimals.
    for decimals in range(MOST_DIGITS):
        if (abs(sizes.round(decimals) - sizes) <= SUM_ROUNDING * sizes).all():
            return float(f"5e-{decimals + 1}") if decimals >= LEAST_DECIMALS else 0.0
    return 0.0


def _rounding(numbers: Array) -> float:
    """The most that rounding may have moved any of these, going by their digits and by whether float32 holds them.

    >>> _rounding(np.array([1.2345678, 30.0])), _rounding(np.array([0.05, 30.0])) == FLOAT64_ROUNDING
    (5e-08, True)
    """
    sizes = np.unique(abs(numbers[abs(numbers) > 1e-290]))
    mantissas = sizes / 10 ** np.floor(np.log10(sizes))
    digits = 1
    while digits < MOST_DIGITS and (abs(mantissas.round(digits - 1) - mantissas) > 1e-14).any():
        digits += 1
    if digits < LEAST_DIGITS:
        return FLOAT64_ROUNDING
    printing = float(f"5e-{digits}") if digits < MOST_DIGITS else FLOAT64_ROUNDING
    with np.errstate(over="ignore"):
        is_single = (sizes.astype(np.float32) == sizes).all()
    return max(printing, FLOAT32_ROUNDING) if is_single else printing


@dataclass(frozen=True, eq=False)
class Inexact:
    """Affine functions, with what their margins depend on."""

    rows: Array  # Over (u, 1).
    at_centre: Array  # The size of each one's terms at u = 0, as the user wrote them.
    floors: Array  # Over (|u|, 1). They count in full from the default tolerance on, and in proportion below it.
    of_shifts: float  # As in Digits.
    steepest: float = 1.0  # The largest slope among all the functions of this kind.
    noise: float = 0.0  # An entry that is no larger may be a 0 that a solver computed.

    def only(self, chosen: Array) -> "Inexact":
        return replace(self, rows=self.rows[chosen], at_centre=self.at_centre[chosen], floors=self.floors[chosen])

    def margins(self, share: float) -> Array:
        """For numbers that are off by this share: a row over (|u|, 1) for each function."""
        sizes = abs(self.rows)
        steepness = sizes[:, :-1].max(axis=1, keepdims=True)
        level = self.at_centre.clip(max=MOST_LEVEL * self.steepest)
        counted = np.maximum(level, self.of_shifts * self.at_centre)

        margins = share * np.column_stack([sizes[:, :-1], counted])
        margins += max(SPILL * share, LP_ROUNDING) * steepness
        margins += min(share / TOLERANCE, 1.0) * self.floors
        margins[:, -1] += SUM_ROUNDING * self.at_centre
        if share > EXACT:
            margins += np.where(sizes <= self.noise, sizes, 0)
        return margins


def with_one(points: Array) -> Array:
    """(u, 1) for each point u."""
    return np.concatenate([points, np.ones((*points.shape[:-1], 1))], axis=-1)


def at(rows: Array, points: Array) -> Array:
    """Each row's value at its own point. For a margin, pass `abs(points)`."""
    return np.vecdot(rows, with_one(points))

"""Envelopes for Hypothesis, as recipes that shrink well, print readably, and can be run without reluc.

All their numbers are small integers, so arithmetic is exact and ties are common.
"""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import reluc
from reluc_runtime.base.box import Box

REACH = 3  # No point lies further out.
small = st.integers(-3, 3)


@dataclass(frozen=True)
class Piece:
    slopes: list
    bias: int


@dataclass(frozen=True)
class Extreme:
    """The max (sign 1) or min (sign -1) of earlier lines, given by position, and of pieces of its own."""

    sign: int
    members: list


@dataclass(frozen=True)
class Sum:
    terms: list  # Pairs of a coefficient and an earlier line.
    bias: int


@dataclass(frozen=True)
class Recipe:
    inputs: int
    lines: list
    outputs: list

    @property
    def envelope(self):
        x = reluc.inputs(self.inputs)
        values = self._run(lambda piece: piece.slopes @ x + piece.bias, reluc.maximum, reluc.minimum)
        return reluc.stack(values)

    @property
    def points(self):
        return np.random.default_rng(0).integers(-REACH, REACH + 1, (24, self.inputs)).astype(float)

    @property
    def values(self):
        """The outputs at `points`, as (points, outputs), by numpy alone."""
        X = self.points
        return np.column_stack(
            self._run(lambda piece: X @ piece.slopes + piece.bias, np.maximum.reduce, np.minimum.reduce)
        )

    def _run(self, affine, largest, smallest):
        values = []
        for line in self.lines:
            if isinstance(line, Piece):
                values.append(affine(line))
            elif isinstance(line, Sum):
                values.append(sum(coefficient * values[i] for coefficient, i in line.terms) + line.bias)
            else:
                members = [affine(member) if isinstance(member, Piece) else values[member] for member in line.members]
                values.append(largest(members) if line.sign > 0 else smallest(members))
        return [values[i] for i in self.outputs]


@st.composite
def recipes(draw, sums=True):
    d = draw(st.integers(1, 3))
    pieces = st.builds(Piece, st.lists(small, min_size=d, max_size=d), small)
    constants = st.builds(Piece, st.just([0] * d), small)
    signs = st.sampled_from([1, -1])
    lines = [draw(pieces)]
    for _ in range(draw(st.integers(1, 10))):
        # Leaning towards the last line makes deep envelopes.
        earlier = st.just(len(lines) - 1) | st.integers(0, len(lines) - 1)
        kinds = [
            st.builds(Extreme, signs, st.lists(earlier | pieces | constants, min_size=1, max_size=5)),
            st.builds(Extreme, signs, st.tuples(earlier, earlier | constants).map(list)),
            st.builds(Extreme, signs, st.lists(pieces, min_size=3, max_size=12)),
        ]
        if sums:
            kinds.append(st.builds(Sum, st.lists(st.tuples(small, earlier), min_size=1, max_size=4), small))
        lines.append(draw(st.one_of(kinds)))
    others = draw(st.lists(st.integers(0, len(lines) - 1), max_size=2))
    return Recipe(d, lines, [len(lines) - 1, *others])


# All of these hold a recipe's points.
domains = st.sampled_from([None, (-REACH, REACH), (-np.inf, REACH), (-REACH, np.inf)])
spares = st.none() | st.integers(0, 3)


def box_of(recipe, domain):
    return Box.of(domain, recipe.inputs)

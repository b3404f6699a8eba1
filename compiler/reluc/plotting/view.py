"""The part of an envelope's inputs that a picture shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes

from reluc.network import Network
from reluc_models.envelope import Envelope
from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.box import Box, Domain, intersection
from reluc_runtime.base.errors import Error, show, show_point
from reluc_runtime.base.labels import by_name
from reluc_runtime.base.types import Array, Numbers, Points

Subject: TypeAlias = Envelope | Network
Inputs: TypeAlias = int | str | Sequence[int | str] | Array | None  # By position or by name.
TrueFunction: TypeAlias = Callable[[Array], Numbers]

MOST_FIXED_IN_TITLE = 3


def envelope_of(subject: Subject) -> Envelope:
    return subject.source.limited if isinstance(subject, Network) else subject


def is_on_simplex(f: Envelope) -> bool:
    """Whether it holds only where its inputs sum to 1."""
    return bool(f.domain and f.domain.strict)


@dataclass(frozen=True, eq=False)
class View:
    """One or two inputs that vary over the box, with the others fixed `at` a point.

    On the simplex the others cannot stay fixed. They share what is left of 1, in the proportions of `at`.
    """

    box: Box
    varying: list[int]
    at: Array
    names: list[str]  # Of all the inputs.
    target: TrueFunction | None
    on_simplex: bool

    @staticmethod
    def of(
        envelopes: list[Envelope],
        dimensions: int | None,
        *,
        domain: Domain,
        inputs: Inputs,
        at: Points | None,
        target: TrueFunction | None,
    ) -> "View":
        """Read the arguments of `plot`, for a picture in which so many inputs vary. None allows one or two."""
        f = envelopes[0]
        drawn = [*envelopes, target] if isinstance(target, Envelope) else envelopes
        holds = intersection([each.box(None) for each in drawn])
        box = intersection([holds, _wanted_box(f, domain)])
        if box.empty:
            raise Error("the box to show lies outside the domain on which what is drawn holds")
        box = box.within(1.0)

        on_simplex = any(map(is_on_simplex, drawn))
        free = f.inputs - 1 if on_simplex else f.inputs
        varying = _varying(f.input_names, inputs, dimensions or (1 if free == 1 else None))
        if len(varying) > free:
            raise Error(f"the inputs must sum to 1, so only {free} of them can vary; plot a line")
        point = (box.lo + box.hi) / 2 if at is None else finite(by_name(at, f.named_inputs, f.inputs), "at")
        if point.shape != (f.inputs,):
            raise Error(f"at must give all {f.inputs} inputs; got shape {point.shape}")
        is_outside = np.delete((point < holds.lo) | (point > holds.hi), varying)
        if is_outside.any():
            raise Error(f"at = {show_point(point)} lies outside the domain on which what is drawn holds")
        return View(box=box, varying=varying, at=point, names=f.input_names, target=target, on_simplex=on_simplex)

    @property
    def shares(self) -> Array:
        """For each input, the share of the remainder that it takes. They are all 0 off the simplex."""
        is_other = np.full(len(self.at), self.on_simplex)
        is_other[self.varying] = False
        weights = self.at * is_other
        if not weights.any():
            weights = is_other.astype(float)
        return weights / (weights.sum() or 1.0)

    def grid(self, count: int) -> tuple[list[Array], Array]:
        """A grid of `count` points a side: each varying input's values, as from `np.meshgrid`; and the points.

        A point that cannot be put on the simplex is NaN, and so is not drawn.
        """
        ticks = [np.linspace(self.box.lo[i], self.box.hi[i], count) for i in self.varying]
        coordinates = list(np.meshgrid(*ticks))
        varying = np.column_stack([values.ravel() for values in coordinates])
        if self.on_simplex:
            left = 1 - varying.sum(axis=1)
            points = np.outer(np.where(left < 0, np.nan, left), self.shares)
        else:
            points = np.tile(self.at, (len(varying), 1))
        points[:, self.varying] = varying
        return coordinates, points

    def random_points(self, count: int) -> Array:
        """Points in which all the inputs vary."""
        rng = np.random.default_rng(0)
        if self.on_simplex:
            return rng.dirichlet(np.ones(len(self.at)), count)
        return rng.uniform(self.box.lo, self.box.hi, (count, len(self.at)))

    def slopes(self, f: Envelope, points: Array) -> Array:
        """The slopes along the picture's axes, as (points, varying inputs)."""
        gradients = f.gradient(points)
        return gradients[:, self.varying] - (gradients @ self.shares)[:, None]

    def target_values(self, points: Array) -> Array:
        if self.target is None:
            raise Error("this kind of plot needs a target: the function that the envelope stands for")
        values = real(self.target(points), "the target's result")
        if values.size != len(points):
            raise Error(f"the target must give one value for each of {len(points)} points; got shape {values.shape}")
        return values.ravel()

    def label(self, ax: Axes, f: Envelope, note: str = "") -> None:
        """Name the axes and give a title. A name with dollar signs is still a name, and is not parsed as a formula."""
        ax.set_xlabel(self.names[self.varying[0]], parse_math=False)
        if len(self.varying) == 2:
            ax.set_ylabel(self.names[self.varying[1]], parse_math=False)
        smoothed = ", smoothed" if f.program.tau.any() else ""
        ax.set_title(f"{f.pieces:,} pieces{smoothed}{note}{self._fixed_text()}", fontsize=10, parse_math=False)

    def _fixed_text(self) -> str:
        """The title's second line, if some inputs are fixed."""
        if self.on_simplex:
            return "\nwhere the inputs sum to 1"
        fixed = [f"{name} = {self.at[i]:.3g}" for i, name in enumerate(self.names) if i not in self.varying]
        if not fixed:
            return ""
        if len(fixed) > MOST_FIXED_IN_TITLE:
            fixed = [*fixed[:MOST_FIXED_IN_TITLE], "..."]
        return f"\nat {', '.join(fixed)}"


def _wanted_box(f: Envelope, domain: Domain) -> Box:
    """The user's box; or else where the envelope and its error bound hold."""
    if domain is not None:
        return Box.of(domain, f.inputs, f.named_inputs)
    both = intersection([f.box(None), f.budget.box])
    return f.box(None) if both.empty else both


def _varying(names: list[str], inputs: Inputs, dimensions: int | None) -> list[int]:
    """The positions of the inputs that the user chose; by default the first ones."""
    chosen: list[int | str]
    if inputs is None:
        chosen = list(range(min(dimensions or 2, len(names))))
    elif isinstance(inputs, int | str):
        chosen = [inputs]
    else:
        chosen = list(inputs)

    positions = []
    for key in chosen:
        if isinstance(key, str) and key in names:
            positions.append(names.index(key))
        elif key in range(len(names)):
            positions.append(int(key))
    all_known_and_distinct = len(set(positions)) == len(chosen)
    allowed_counts = [dimensions] if dimensions else [1, 2]
    if not all_known_and_distinct or len(chosen) not in allowed_counts:
        raise Error(f"this plot needs {dimensions or 'one or two'} of the inputs {show(names)}; got {show(chosen)}")
    return positions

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
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.labels import by_name
from reluc_runtime.base.types import Array, Numbers, Points

Subject: TypeAlias = Envelope | Network
Inputs: TypeAlias = int | str | Sequence[int | str] | Array | None  # By position or by name.
TrueFunction: TypeAlias = Callable[[Array], Numbers]

MOST_FIXED_IN_TITLE = 3


def envelope_of(subject: Subject) -> Envelope:
    return subject.envelope if isinstance(subject, Network) else subject


@dataclass(frozen=True, eq=False)
class View:
    """One or two inputs that vary over the box, with the others fixed `at` a point."""

    box: Box
    varying: list[int]
    at: Array
    names: list[str]  # Of all the inputs.
    target: TrueFunction | None

    @staticmethod
    def of(
        subject: Subject,
        dimensions: int | None,
        *,
        domain: Domain,
        inputs: Inputs,
        at: Points | None,
        target: TrueFunction | None,
    ) -> "View":
        """Read the arguments of `plot`, for a picture in which so many inputs vary. None allows one or two."""
        f = envelope_of(subject)
        box = _known_box(subject) if domain is None else Box.of(domain, f.inputs, f.named_inputs)
        box = box.within(1.0)
        varying = _varying(f.input_names, inputs, dimensions)
        point = (box.lo + box.hi) / 2 if at is None else finite(by_name(at, f.named_inputs, f.inputs), "at")
        if point.shape != (f.inputs,):
            raise Error(f"at must give all {f.inputs} inputs; got shape {point.shape}")
        return View(box=box, varying=varying, at=point, names=f.input_names, target=target)

    def grid(self, count: int) -> tuple[list[Array], Array]:
        """A grid of `count` points a side: each varying input's values, as from `np.meshgrid`; and the points."""
        ticks = [np.linspace(self.box.lo[i], self.box.hi[i], count) for i in self.varying]
        coordinates = list(np.meshgrid(*ticks))
        points = np.tile(self.at, (coordinates[0].size, 1))
        points[:, self.varying] = np.column_stack([values.ravel() for values in coordinates])
        return coordinates, points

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
        fixed = [f"{name} = {self.at[i]:.3g}" for i, name in enumerate(self.names) if i not in self.varying]
        if not fixed:
            return ""
        if len(fixed) > MOST_FIXED_IN_TITLE:
            fixed = [*fixed[:MOST_FIXED_IN_TITLE], "..."]
        return f"\nat {', '.join(fixed)}"


def _known_box(subject: Subject) -> Box:
    """A network's domain, or else where the envelope and its error bound hold."""
    if isinstance(subject, Network) and not subject.domain.everywhere:
        return subject.domain
    f = envelope_of(subject)
    if f.domain is None:
        return f.budget.box
    both = intersection([f.domain, f.budget.box])
    return f.domain if both.empty else both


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

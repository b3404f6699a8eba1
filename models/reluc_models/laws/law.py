"""A piecewise-affine law as its user gave it, in arrays."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, Numbers

Halfspaces: TypeAlias = Sequence[Numbers]  # A region as users give it: the pair (H, h).

LARGEST = 1e100  # Of any number. Its square must fit in float64 with room to spare.
NOISY_ROW = 1e-14  # A row whose numbers are all this small, and this share of the usual row's, is a solver's 0 <= 0.


class CriticalRegion(Protocol):
    """A region of a PPOPT solution: on `E @ x <= f`, the continuous variables are `A @ x + b`."""

    E: Array
    f: Array
    A: Array
    b: Array
    y_fixation: Array  # The binaries' values, or None.
    x_indices: Sequence[int]  # Where the continuous variables are among all of them.
    y_indices: Sequence[int]


@runtime_checkable
class ParametricSolution(Protocol):
    """A PPOPT solution, told by its attributes, so that reluc needs no PPOPT."""

    @property
    def critical_regions(self) -> Sequence[CriticalRegion]: ...


class Law(NamedTuple):
    """Region r is `H @ x <= h` over the rows `offsets[r]:offsets[r + 1]`.

    The law there is `slopes[r] @ x + intercepts[r]`.
    """

    H: Array
    h: Array
    offsets: Array
    slopes: Array  # (regions, outputs, d)
    intercepts: Array  # (regions, outputs)

    @staticmethod
    def of(regions: Iterable[Halfspaces], slopes: Numbers | None, intercepts: Numbers | None) -> "Law":
        pairs, slopes, intercepts = _checked(regions, finite(slopes, "slopes"), finite(intercepts, "intercepts"))
        H = np.concatenate([normals for normals, _ in pairs])
        h = np.concatenate([limits for _, limits in pairs])
        offsets = offsets_of([len(limits) for _, limits in pairs])
        return Law(H, h, offsets, slopes, intercepts)

    @staticmethod
    def of_solution(solution: ParametricSolution) -> "Law":
        found = solution.critical_regions
        if not len(found):
            raise Error("the solution has no regions")
        rows = finite([_every_variable(region) for region in found], "the regions' laws")
        return Law.of([(region.E, region.f) for region in found], rows[..., :-1], rows[..., -1])

    def check_sizes(self) -> None:
        largest = abs(np.concatenate([self.H, self.h, self.slopes, self.intercepts], axis=None)).max()
        if largest > LARGEST:
            raise Error(
                f"the law or its domain has a number of size {largest:g}, and the limit is {LARGEST:g}. "
                "Leave out a side that stands for no limit, or change the units"
            )
        if 0 < abs(self.H).max(initial=0) < 1 / LARGEST:
            raise Error(f"every number in H is smaller than {1 / LARGEST:g}. Scale the rows up, or change the units")

    def without_noisy_rows(self) -> "Law":
        """The law with 0 <= 0 for each row that is only noise. Scaled to length 1, it would cut its region anywhere."""
        if not len(self.h):
            return self
        lengths = abs(self.H).max(axis=1)
        is_real = np.maximum(lengths, abs(self.h)) > NOISY_ROW * min(np.median(lengths), 1.0)
        return self._replace(H=self.H * is_real[:, None], h=self.h * is_real)

    def within(self, box: Box) -> "Law":
        """The law with the box's sides added to every region. An axis on which the box has no width is left whole."""
        d = len(box.lo)
        normals = np.vstack([-np.eye(d), np.eye(d)])
        limits = np.append(-box.lo, box.hi)
        is_added = np.isfinite(limits) & np.tile(box.lo < box.hi, 2)
        count = len(self.slopes)
        ends = self.offsets[1:].repeat(is_added.sum())
        return self._replace(
            H=np.insert(self.H, ends, np.tile(normals[is_added], (count, 1)), axis=0),
            h=np.insert(self.h, ends, np.tile(limits[is_added], count)),
            offsets=self.offsets + is_added.sum() * np.arange(count + 1),
        )


def _every_variable(region: CriticalRegion) -> Array:
    """A row over (x, 1) for each variable. A mixed-integer region keeps its binaries apart from the rest."""
    continuous = np.column_stack([region.A, np.ravel(region.b)])
    if getattr(region, "y_fixation", None) is None:
        return continuous
    binaries = np.ravel(region.y_fixation)
    rows = np.zeros((len(continuous) + len(binaries), continuous.shape[1]))
    rows[list(region.x_indices)] = continuous
    rows[list(region.y_indices), -1] = binaries
    return rows


def _checked(
    regions: Iterable[Halfspaces], slopes: Array, intercepts: Array
) -> tuple[list[tuple[Array, Array]], Array, Array]:
    """Each region's H and h, slopes of shape (regions, outputs, d), and intercepts of shape (regions, outputs)."""
    if slopes.ndim == 2:
        slopes = slopes[:, None]
    try:
        d = slopes.shape[-1]
        given = [(real(H, "H"), h) for H, h in regions]
        pairs = [(finite(H, "H").reshape(-1, d), finite(h, "h").ravel()) for H, h in given]
        rows_fit = all(len(H) == len(h) for H, h in pairs)
        columns_fit = all(_has_columns(H, d) for H, _ in given)
        intercepts = intercepts.reshape(slopes.shape[:2])
        if rows_fit and columns_fit and slopes.ndim == 3 and slopes.size and len(pairs) == len(slopes):
            return pairs, slopes, intercepts
    except Error:  # It is a ValueError too, and says more than the message below.
        raise
    except (ValueError, TypeError, IndexError):
        pass
    raise Error(
        "expected a pair (H, h) for each region, slopes of shape (regions, outputs, d) with H's d columns, and "
        f"intercepts of shape (regions, outputs); got slopes {slopes.shape} and intercepts {intercepts.shape}"
    )


def _has_columns(H: Array, count: int) -> bool:
    """An H without rows may be just [], which has no columns either."""
    return H.ndim > 0 and H.shape[-1] in (count, 0)

"""A max of any number of pieces in depth ceil(log2(r + 1)), where r is the dimension that its slopes span.

The max of all the pieces is the sum, over the interior faces F of their triangulation, of (-1)^(r - dim F) times the
max over F. No face has more than r + 1 pieces. In one input, for example:

    max(a, b, c) = max(a, b) + max(b, c) - b
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from reluc.lower.triangulation import Untriangulated, distinct, interior_faces, spanned, triangulate
from reluc_models.ir.analysis import is_max_of_pieces, leaf_range, levels, shallowest_first
from reluc_models.ir.program import Links, Program, Step
from reluc_models.ir.prune import prune
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error
from reluc_runtime.base.ragged import ceil_log2
from reluc_runtime.base.types import Array

HUGE = 1e9
SUBSTEPS = 8  # Each of the program's steps is spread into so many, to make room for the faces' own.


def make_shallow(program: Program, box: Box, depth: int) -> Program:
    """The program with its tallest maxima of pieces as signed sums over faces, so that it fits in `depth` layers."""
    if prunes_first(program):
        # A piece such as -1e30, which stands for "never", would squash the rest of the hull flat.
        pruned, _ = prune(program, Box(box.lo, box.hi))
        program = simplify(pruned)

    chosen = _maxima_to_replace(program, depth)
    lower_bound = leaf_range(program.leaf, box.within(1.0)).lo
    faces = _Faces(program.size)
    for value in chosen.nonzero()[0].tolist():
        pieces = program.links_of(value).source
        # In rising order, a triangle carries its third piece, which costs no unit.
        pieces = pieces[lower_bound[pieces].argsort(kind="stable")]
        try:
            simplices = triangulate(program.leaf[pieces].toarray())
        except Untriangulated as cause:
            least = levels(program).max()
            raise Error(f"depth {depth} cannot be reached: {cause}. The least depth without it is {least}") from None
        faces.add(value, SUBSTEPS * program.step[value], pieces, interior_faces(simplices))
    return _with_faces(program, chosen, faces)


def prunes_first(program: Program) -> bool:
    """Whether some intercept is so huge that `make_shallow` prunes. Its result then holds only on the box."""
    intercepts = abs(program.bias[program.bias != 0])
    return bool(len(intercepts) and intercepts.max() > HUGE * np.quantile(intercepts, 0.1))


def _maxima_to_replace(program: Program, depth: int) -> Array:
    """The tallest maxima of pieces, if replacing those is enough; and else all that would get shallower."""
    tree_level = ceil_log2(program.fan_in.clip(1))
    face_level = tree_level.copy()
    for value in is_max_of_pieces(program).nonzero()[0].tolist():
        slopes = program.leaf[program.links_of(value).source].toarray()[:, 1:]
        face_level[value] = ceil_log2(spanned(slopes).shape[1] + 1)

    def depth_with(replaced: Array) -> int:
        def level_of_max(step: Step, member_level: Array) -> Array:
            return np.where(replaced[step.values], face_level[step.values], shallowest_first(step, member_level))

        return int(levels(program, level_of_max).max())

    gains = face_level < tree_level
    excess = levels(program).max() - depth
    tallest = gains & (tree_level > tree_level[gains].max(initial=0) - excess)
    for replaced in (tallest, gains):
        if depth_with(replaced) <= depth:
            return replaced
    raise Error(f"depth {depth} cannot be reached; the least depth for this envelope is {depth_with(gains)}")


class _Use(NamedTuple):
    """Some faces of one size, and the value that uses each one's max."""

    faces: Array
    users: Array
    coefficient: float


class _Faces:
    """The faces' maxima, as new values after the program's own. Each is the max of its two halves, which are shared."""

    def __init__(self, first_value: int) -> None:
        self.count = first_value
        self.steps: list[Array] = []
        self.links: list[Links] = []

    def add(self, value: int, step: int, pieces: Array, interior: dict[int, Array]) -> None:
        """Make `value` the signed sum over these interior faces, which number the `pieces` from 0."""
        largest = max(interior)
        uses = {
            size: [_Use(faces, np.full(len(faces), value), coefficient=(-1.0) ** (largest - size))]
            for size, faces in interior.items()
        }
        for size in range(largest, 0, -1):  # Large faces first, as they add uses of their halves.
            faces, which = distinct(np.vstack([use.faces for use in uses[size]]))
            if size == 1:
                maxima = pieces[faces[:, 0]]
            else:
                maxima = self.count + np.arange(len(faces))
                self.count += len(faces)
                self.steps.append(np.full(len(faces), step + ceil_log2(size)))
                for half in np.split(faces, [(size + 1) // 2], axis=1):
                    uses[half.shape[1]].append(_Use(half, maxima, coefficient=1.0))
            users = np.concatenate([use.users for use in uses[size]])
            coefficients = np.concatenate([np.full(len(use.users), use.coefficient) for use in uses[size]])
            self.links.append(Links(users, maxima[which], coefficients, number=np.zeros(len(users))))


def _with_faces(program: Program, replaced: Array, faces: _Faces) -> Program:
    """The program with the faces' values added, and the replaced maxima as sums that come after them."""
    added = faces.count - program.size
    leaf = sparse.vstack([program.leaf, sparse.csr_array((added, program.leaf.shape[1]))], format="csr")
    is_max = np.append(program.is_max & ~replaced, np.ones(added, bool))
    step = np.concatenate([SUBSTEPS * program.step + np.where(replaced, SUBSTEPS - 1, 0), *faces.steps])
    links = Links.joined([program.links[~replaced[program.links.target]], *faces.links])

    order = step.argsort(kind="stable")
    new = order.argsort()
    return replace(
        program,
        leaf=leaf[order],
        is_max=is_max[order],
        tau=np.zeros(len(order)),
        step=step[order],
        links=links.renumbered(new).by_target(),
        outputs=new[program.outputs],
    ).trimmed()

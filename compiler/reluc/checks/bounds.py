"""What a network may cost at most. Every compile is checked against these bounds.

They are worked out from the program alone. Nothing here sees the trees, the schedule or the layers, so waste in any of
those shows.
"""

import numpy as np

from reluc_models.ir.analysis import after_all_members, is_max_of_pieces, levels, shallowest_first
from reluc_models.ir.program import Program, Step
from reluc_runtime.base.ragged import ceil_log2
from reluc_runtime.base.types import Array


def depth_bound(program: Program) -> int:
    """A max of m members is known at most ceil(log2 m) layers after the last of them."""
    return int(levels(program, after_all_members).max())


def unit_bound(program: Program, optimize: bool = True, spare: int = 0) -> int:
    """The most units that the program may take, if chains may make it `spare` layers deeper.

    It is the cost of the plainest construction, in which whatever crosses a layer takes two units:

        1 for each comparison
      + 2 for each comparison's carried operand, unless that is a constant
      + 2 for each layer that a value waits for its last use
      + 2d in each layer, for x; or for the pieces that cross in its place, which carry.py allows only if no dearer

    A single max of m pieces has a closed form, which is tighter.
    """
    latest = _latest_levels(program, spare) if optimize else levels(program, after_all_members)
    depth = int(latest.max())
    d = program.inputs
    members = program.fan_in[program.is_max]
    if _is_flat(program):
        return _flat_bound(int(members[0]), d, depth, optimize)

    is_exact = optimize and not spare  # Then each value has just one possible level.
    earliest = latest if is_exact else levels(program)
    if optimize:
        comparisons = (members - 1).sum()
        carried = comparisons - _count_relus(program)
        is_free = program.is_constant
    else:
        comparisons = (2 ** ceil_log2(members) - 1).sum()
        carried = comparisons
        is_free = np.zeros(program.size, bool)
    # An affine function of x is formed when it is needed, so it waits only if it is needed again.
    shared_affine = ((earliest == 0) & (program.uses > 1) & ~is_free).sum()
    waits = (
        shared_affine * depth + _waits_for_sums(program, earliest, latest) + _waits_in_trees(program, earliest, latest)
    )
    return int(comparisons + 2 * (carried + waits + d * depth))


def _flat_bound(m: int, d: int, depth: int, optimize: bool) -> int:
    """One max of m pieces. In the textbook it has 2^depth - 1 comparisons, and each takes 2 more units to carry v.

    Otherwise it has m - 1 comparisons, and the smaller of two bounds holds.

    `with_x` is the cost if x crosses every layer, in 2d units. A piece then takes no unit. A result is a piece plus a
    sum of ReLUs, and takes 1. Chains carry only pieces. The tree above them joins at most m / 2 results, so it carries
    fewer than that, and one more may wait in each layer.

    Dropping x does not exceed that. Without x, an operand has a surcharge in each layer: 2 for a piece, 1 for a result.
    carry.py drops x only when all the surcharges come to at most 2d. They never grow after that, since operands only
    merge, two into one result.

    `in_pairs` is the cost of a tree with no chains and without x: 2 units for each carried operand, and for the one
    that may wait in each layer. Keeping x does not exceed that, as carry.py keeps it only across layers where that is
    the cheaper. If x could cost m / 2 or more at the depth that the chains really take, search.py also tries the tree
    with no chains, and keeps the smaller network. If not, `with_x` at that depth is under 2m + depth: less still.
    """
    if not optimize:
        return 3 * (2**depth - 1)
    in_pairs = (m - 1) + 2 * (m - 1) + 2 * depth
    with_x = m + m // 2 + depth + 2 * d * depth
    return min(in_pairs, with_x)


def _latest_levels(program: Program, spare: int) -> Array:
    """Each value's level if every max of pieces takes all its spare layers. One chain of m takes m - 1."""
    if not spare:
        return levels(program)
    may_chain = is_max_of_pieces(program)

    def level_of_max(step: Step, member_level: Array) -> Array:
        level = shallowest_first(step, member_level)
        return np.where(may_chain[step.values], np.minimum(level + spare, step.fan_in - 1), level)

    return levels(program, level_of_max)


def _is_flat(program: Program) -> bool:
    """Whether the program is one max of pieces, perhaps scaled and shifted."""
    if program.is_max.sum() != 1 or len(program.outputs) != 1:
        return False
    terms = program.links[~program.is_member]
    return bool(
        (program.is_max[terms.source] & (program.fan_in[terms.target] == 1) & ~program.has_slope[terms.target]).all()
    )


def _count_relus(program: Program) -> int:
    """The maxima of two members of which one is a constant >= 0. That constant is always the one to be carried."""
    members = program.links[program.is_member]
    is_floor = program.is_constant[members.source] & (program.bias[members.source] >= 0)
    has_floor = np.bincount(members.target[is_floor], minlength=program.size) > 0
    return int((has_floor & (program.fan_in == 2)).sum())


def _waits_for_sums(program: Program, earliest: Array, latest: Array) -> int:
    """The layers that values above level 0 wait, for the last sum that uses them or for the output layer."""
    terms = program.links[~program.is_member]
    last_needed = earliest.copy()
    last_needed[program.outputs] = latest.max()
    np.maximum.at(last_needed, terms.source, latest[terms.target])
    return int((last_needed - earliest)[earliest > 0].sum())


def _waits_in_trees(program: Program, earliest: Array, latest: Array) -> int:
    """The layers that operands wait for their comparisons.

    Paired shallowest first, a max has at most one operand waiting in each layer. So each max is charged for every
    layer from its earliest member's level until just before its own last comparison. A value that is a member of
    several maxima needs no charge of its own: in each layer that it crosses, it is the waiting operand of one of them.
    """
    members = program.links[program.is_member]
    # In max(deep, piece) nothing waits, as the piece is formed when it is needed. In max(deep, piece, piece) the two
    # pieces' result does wait. So only a max of two leaves out a member at level 0. A larger one may be overcharged.
    is_put_off = (earliest[members.source] == 0) & (program.fan_in[members.target] == 2)
    members = members[~is_put_off]
    start = latest.copy()
    np.minimum.at(start, members.target, earliest[members.source])
    return int((latest - 1 - start).clip(0).sum())

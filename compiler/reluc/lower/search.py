"""Choosing how long the chains are, when the answer is in doubt."""

from collections.abc import Callable

from reluc.network import Network


def fewest_units(lower: Callable[[int | None], Network], spare: int) -> Network:
    """The smallest of the networks that `lower` makes with chains of up to `spare` more layers, or with None of them.

    Longer chains save carrying units, but x has to cross all their layers. If they save more than x could cost,
    they are surely best. Otherwise the shortest settings are tried too.
    """
    net = lower(spare)
    most_cost_of_x = 2 * net.envelope.inputs * net.depth
    if not 0 < net.trees.saved_by_chains <= most_cost_of_x:
        return net
    shorter = [lower(less) for less in (None, 0, 1) if less is None or less < spare]
    return min([*shorter, net], key=lambda candidate: candidate.units)

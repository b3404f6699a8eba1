"""Choosing how long the chains are, when the answer is in doubt."""

from collections.abc import Callable

from reluc.network import Network

NO_CHAINS = None
SHORT_CHAINS = (0, 1)  # As spare layers. Even with 0, chains fill the room that is left when m is not a power of two.


def fewest_units(lower: Callable[[int | None], Network], spare: int) -> Network:
    """The smallest network among a few that `lower` makes, given the spare layers that its chains may take.

    Longer chains save carrying units, but x has to cross all their layers. If they save more than x could cost, the
    longest are kept. Otherwise x is the larger cost, so the best setting is likely to be near the other end. Each try
    is a whole lowering, so only the three shortest are tried.

    A max of m pieces has `saved_by_chains` <= m / 2. So whenever x could cost more than m / 2, NO_CHAINS is one of the
    tries; unless nothing was saved, and then that max had no chain longer than a pair to begin with. The closed-form
    bound on units relies on that.
    """
    net = lower(spare)
    most_cost_of_x = 2 * net.envelope.inputs * net.depth
    if not 0 < net.trees.saved_by_chains <= most_cost_of_x:
        return net
    settings = [NO_CHAINS, *(less for less in SHORT_CHAINS if less < spare)]
    return min([*map(lower, settings), net], key=lambda candidate: candidate.units)

"""From an envelope to a checked network."""

from typing import Any

import numpy as np

from reluc.bounds import depth_bound, unit_bound
from reluc.layers import lower
from reluc.lifetimes import lifetimes
from reluc.network import Network
from reluc.probes import probes
from reluc.source import Source
from reluc.trees import Trees, plant
from reluc.verify import compare
from reluc_models.envelope import Envelope
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.arguments import whole
from reluc_runtime.base.errors import CheckFailed, Error
from reluc_runtime.base.progress import working

MOST_SPARE = 4096
SHALLOW_TOLERANCE = 1e-6


def compile(
    f: Envelope, domain: Any = None, optimize: bool = True, prune: bool = False, depth: int | None = None
) -> Network:
    """The ReLU network that equals `f`: everywhere, or only on `domain`, which saves units.

    `prune` drops the pieces that never win. `depth` is the most hidden layers to use: more than the tree's save units,
    and with few inputs fewer can be had for more units. `optimize=False` gives the textbook network, with
    3(2^L - 1) units for m pieces and L = ceil(log2 m).
    """
    source, textbook = Source.of(f, domain, prune), not optimize
    if f.program.tau.any():
        raise Error(
            'a log-sum-exp is curved, so no ReLU network equals it. Export it with form="fast", or compile the '
            "envelope from before smoothing, or a reluc.approximate of this one"
        )
    with working("compiling"):
        program, box = source.program if textbook else simplify(source.program), source.domain
        deepest, spare, shallow = depth_bound(source.program), 0, False
        if depth is not None:
            from reluc.shallow import depth_of, flattened

            if textbook:
                raise Error("the textbook network has a fixed depth; give either optimize=False or depth")
            deepest, spare = depth, whole(depth, "depth", 0) - depth_of(program)
            if shallow := spare < 0:
                program = flattened(program, box, depth)

        def build(trees: Trees) -> Network:
            life = lifetimes(trees, textbook)
            return Network(
                source, trees, lower(trees, life, box, textbook), unit_bound(program, trees, life, textbook), deepest
            )

        trees = plant(program, box, pad=textbook, spare=None if textbook else int(np.clip(spare, 0, MOST_SPARE)))
        net = build(trees)
        if 0 < trees.chained <= 2 * f.inputs * trees.depth:  # Chains keep x longer, which may cost more than they save.
            shorter = [build(plant(program, box, spare=less)) for less in (None, 0, 1) if less is None or less < spare]
            net = min([*shorter, net], key=lambda candidate: candidate.units)
        if net.units > net.unit_bound or net.depth > net.depth_bound:
            raise CheckFailed(
                f"{net} is past its bounds of {net.unit_bound} and {net.depth_bound}; this is a bug in reluc"
            )
        if shallow:  # Its faces come from a hull in floating point, and its terms cancel.
            comparison = compare(net, f, probes(program, box, "float64"))
            if worst := comparison.worst(comparison.error, SHALLOW_TOLERANCE):
                raise CheckFailed(
                    f"at depth {depth}, rounding puts the network off by {worst}; prune it on a domain, or go deeper"
                )
    return net

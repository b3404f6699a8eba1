"""From an envelope to a checked network."""

from typing import Any

from reluc.bounds import depth_bound, unit_bound
from reluc.layers import lower
from reluc.lifetimes import lifetimes
from reluc.network import Network
from reluc.trees import Trees, plant
from reluc_models.envelope import Envelope
from reluc_models.passes import simplify
from reluc_runtime.box import Box
from reluc_runtime.errors import CheckFailed, Error


def prepare(f: Envelope, domain: Any) -> tuple[Envelope, Box]:
    """The envelope to translate, and the box on which it must hold."""
    if not isinstance(f, Envelope):
        raise Error(f"expected an envelope; got {type(f).__name__}. Build one, or open a file with reluc.read")
    return f, Box.of(domain, f.inputs)


def compile(f: Envelope, domain: Any = None, optimize: bool = True) -> Network:
    """The ReLU network that equals `f`: everywhere, or only on `domain`, which saves units.

    `optimize=False` gives the textbook network, with 3(2^L - 1) units for m pieces and L = ceil(log2 m).
    """
    (f, box), textbook = prepare(f, domain), not optimize
    if f.program.tau.any():
        raise Error(
            'a log-sum-exp is curved, so no ReLU network equals it. Export it with form="fast", or compile the '
            "envelope from before smoothing, or a reluc.approximate of this one"
        )
    program = f.program if textbook else simplify(f.program)
    deepest = depth_bound(f.program)

    def build(trees: Trees) -> Network:
        life = lifetimes(trees, textbook)
        return Network(
            f, box, trees, lower(trees, life, box, textbook), unit_bound(program, trees, life, textbook), deepest
        )

    trees = plant(program, box, pad=textbook, spare=None if textbook else 0)
    net = build(trees)
    if 0 < trees.chained <= 2 * f.inputs * trees.depth:  # Chains keep x longer, which may cost more than they save.
        net = min(build(plant(program, box)), net, key=lambda candidate: candidate.units)
    if net.units > net.unit_bound or net.depth > net.depth_bound:
        raise CheckFailed(f"{net} is past its bounds of {net.unit_bound} and {net.depth_bound}; this is a bug in reluc")
    return net

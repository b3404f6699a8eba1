"""The error that pruning allows, against the size of the network that is left."""

from dataclasses import dataclass
from typing import NamedTuple

from reluc.pipeline import compile
from reluc.source import require_envelope
from reluc_models.envelope import Envelope, thinned
from reluc_models.ir.simplify import simplify
from reluc_models.thinning.ranges import output_ranges
from reluc_models.thinning.thinner import Thinner
from reluc_runtime.base.box import Domain
from reluc_runtime.base.errors import Error
from reluc_runtime.base.progress import reached, working

PERCENTAGES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01)


class Choice(NamedTuple):
    """What `f.prune(domain, error=allowed)` gives.

    Attributes:
        allowed: The error that was asked for, as a share of each output's range.
        error: The certified error that pruning adds, in the worst output.
        pieces: How many pieces are kept.
        units: The ReLUs of the compiled network.
        depth: Its hidden layers.
    """

    allowed: str
    error: float
    pieces: int
    units: int
    depth: int


@dataclass(frozen=True)
class Tradeoff:
    """What `tradeoff` found. It prints as a table.

    Attributes:
        choices: From the largest error to none.
        pieces: How many the envelope has before pruning.
    """

    choices: list[Choice]
    pieces: int

    def to_json(self) -> dict[str, object]:
        return {"pieces": self.pieces, "choices": [choice._asdict() for choice in self.choices]}

    def __str__(self) -> str:
        lines = [f"{'allowed':>8}{'error':>12}{'pieces':>10}{'units':>10}{'depth':>7}"]
        for choice in self.choices:
            lines.append(
                f"{choice.allowed:>8}{choice.error:>12.4g}{choice.pieces:>10,}{choice.units:>10,}{choice.depth:>7}"
            )
        return "\n".join([*lines, f"of {self.pieces:,} pieces; what is allowed is a share of each output's range"])


def tradeoff(f: Envelope, domain: Domain = None) -> Tradeoff:
    """Prune an envelope to errors from 10% of its range down to none, and count what is left of it.

    Args:
        f: The envelope.
        domain: Where it must hold: (lo, hi) or "simplex". By default that is the envelope's own, which it must have.

    >>> slopes = np.linspace(-1, 1, 41)
    >>> choices = reluc.tradeoff(reluc.max_affine(slopes[:, None], -(slopes**2) / 2), (-1, 1)).choices
    >>> [(choice.allowed, choice.pieces) for choice in choices[::7]]
    [('10%', 4), ('0%', 41)]
    """
    box = require_envelope(f).box(domain)
    if not box.bounded:
        raise Error('a trade-off needs a domain with no open side, such as (-1, 1) or "simplex"')
    with working("pruning"):
        thinner = Thinner(simplify(f.program), box)
        ranges = output_ranges(f, f.size, thinner.groups)
        choices = []
        for done, percentage in enumerate([*PERCENTAGES, 0]):
            reached(done / (len(PERCENTAGES) + 1))
            result = thinner.to_error(percentage / 100 * ranges)
            net = compile(thinned(f, result))
            error = result.budget.bound if result.budget else 0.0
            choices.append(Choice(f"{percentage:g}%", error, net.envelope.pieces, net.units, net.depth))
    return Tradeoff(choices, f.pieces)

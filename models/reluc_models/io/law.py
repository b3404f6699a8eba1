"""A piecewise-affine law as a file holds it. It stays in this form until the part that is wanted is known."""

from dataclasses import dataclass

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.laws.law import Law
from reluc_models.output_keys import OutputKey, chosen_rows
from reluc_runtime.base.box import Domain
from reluc_runtime.base.errors import Error
from reluc_runtime.base.printing import default_names


@dataclass(frozen=True, eq=False)
class StoredLaw:
    law: Law
    options: Options

    def __post_init__(self) -> None:
        if self.options.combine or self.options.bound is not None:
            raise Error("a piecewise-affine law takes neither combine nor bound")

    @property
    def inputs(self) -> int:
        return self.law.slopes.shape[2]

    @property
    def output_names(self) -> list[str]:
        moves = default_names("u", self.law.slopes.shape[1])
        return [*moves, "violation"] if self.options.feasibility else list(moves)

    def envelope(self, domain: Domain, outputs: OutputKey | None) -> Envelope:
        """Some outputs on a domain. The rest is never looked at, so it costs nothing, and may jump."""
        from reluc_models.laws.piecewise import envelope_of  # Other formats need none of its geometry.

        names = self.output_names
        rows = chosen_rows(slice(None) if outputs is None else outputs, len(names), names)
        is_move = rows < self.law.slopes.shape[1]
        moves = list(dict.fromkeys(rows[is_move].tolist()))
        law = self.law
        if not moves:  # The violation alone needs only the regions.
            law = law._replace(slopes=np.zeros_like(law.slopes), intercepts=np.zeros_like(law.intercepts))
        f = envelope_of(law, self.options.tolerance, not is_move.all(), domain, moves or [0])
        wanted = [names[row] for row in rows]
        return f if f.output_names == wanted else f[wanted]

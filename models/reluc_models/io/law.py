"""A piecewise-affine law as a file holds it. It stays in this form until the part that is wanted is known."""

from dataclasses import dataclass

import numpy as np

from reluc_models.envelope import Envelope
from reluc_models.io.options import Options
from reluc_models.output_keys import OutputKey, chosen_rows
from reluc_runtime.base.box import Domain
from reluc_runtime.base.errors import Error
from reluc_runtime.base.printing import default_names
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Law:
    """Region r is `H @ x <= h` over the rows `offsets[r]:offsets[r + 1]`.

    The law there is `slopes[r] @ x + intercepts[r]`. The arrays keep the type in which they were stored, since that
    tells how they were rounded.
    """

    H: Array
    h: Array
    offsets: Array
    slopes: Array  # (regions, outputs, inputs)
    intercepts: Array  # (regions, outputs)
    options: Options

    def __post_init__(self) -> None:
        if self.options.combine or self.options.bound is not None:
            raise Error("a piecewise-affine law takes neither combine nor bound")

    @property
    def inputs(self) -> int:
        return self.slopes.shape[2]

    @property
    def output_names(self) -> list[str]:
        moves = default_names("u", self.slopes.shape[1])
        return [*moves, "violation"] if self.options.feasibility else list(moves)

    def envelope(self, domain: Domain, outputs: OutputKey | None) -> Envelope:
        """Some outputs on a domain. The rest is never looked at, so it costs nothing, and may jump."""
        from reluc_models.laws.piecewise import from_arrays  # Other formats need none of its geometry.

        names = self.output_names
        rows = chosen_rows(slice(None) if outputs is None else outputs, len(names), names)
        is_move = rows < self.slopes.shape[1]
        moves = list(dict.fromkeys(rows[is_move].tolist()))
        f = from_arrays(
            self.H,
            self.h,
            self.offsets,
            self.slopes if moves else np.zeros_like(self.slopes),  # The violation alone needs only the regions.
            self.intercepts if moves else np.zeros_like(self.intercepts),
            tolerance=self.options.tolerance,
            feasibility=not is_move.all(),
            domain=domain,
            outputs=moves or [0],
        )
        wanted = [names[row] for row in rows]
        return f if f.output_names == wanted else f[wanted]

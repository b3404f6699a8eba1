"""What the torch modules of envelopes and of networks share: how they take points."""

from collections.abc import Sequence

import torch

from reluc_runtime.base.arguments import as_result, is_single, real
from reluc_runtime.base.box import Box
from reluc_runtime.base.labels import by_name
from reluc_runtime.gpu import card
from reluc_runtime.tensor_domain import is_outside, nan_where, refuse


class PointsModule(torch.nn.Module):
    """Maps (n, inputs) to (n, outputs), or to (n,) for one output. It matches names, and keeps to its domain.

    A traced, compiled or CUDA graph cannot raise an error, and nor can `vmap`. There a point outside gives NaN.
    """

    def __init__(self, inputs: int, names: Sequence[str] | None, domain: Box | None) -> None:
        super().__init__()
        self.inputs = inputs
        self.names = names
        self.domain = domain

    def evaluate(self, points: torch.Tensor) -> torch.Tensor:
        """From (n, inputs) points of any type to (n, outputs)."""
        raise NotImplementedError

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not isinstance(x, torch.Tensor):
            x = self._as_tensor(by_name(x, self.names, self.inputs))
        single = is_single(tuple(x.shape), self.inputs)
        points = x.reshape(-1, self.inputs)
        if self.domain is None:
            return as_result(self.evaluate(points), single)

        outside = is_outside(self.domain, points)
        any_outside = any_if_known(outside)
        if any_outside:
            refuse(self.domain, points)
        values = self.evaluate(points)
        if any_outside is None:
            values = nan_where(outside, values)
        return as_result(values, single)

    def _as_tensor(self, x: object) -> torch.Tensor:
        if isinstance(x, torch.Tensor):
            return x
        return torch.tensor(real(x, "points"), device=next(self.buffers()).device)


def any_if_known(flags: torch.Tensor) -> bool | None:
    """Whether any is set; None where code may not depend on a tensor's values."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not card.can_read(flags):
        return None
    try:
        return bool(flags.any())
    except RuntimeError:  # Under vmap, which torch has no public way to ask about.
        return None

"""Two names that the models import from here."""

from reluc_runtime.cpu.best_pieces import best_pieces
from reluc_runtime.cpu.loading import load_kernels

__all__ = ["best_pieces", "load_kernels"]

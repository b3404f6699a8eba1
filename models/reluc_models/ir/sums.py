"""Multiplying out a program's nested sums."""

import numpy as np
from scipy import sparse

from reluc_models.ir.program import Program
from reluc_runtime.base.types import Array


def written_out(program: Program, is_kept: Array) -> sparse.csr_array:
    """Every value as a row over (1, x, the values), in which only the kept values appear.

    Each max of several members must be kept. A kept value's row is 1 times itself.
    """
    terms = program.links[~is_kept[program.links.target]]
    substitute = sparse.csr_array((terms.coefficient, (terms.target, terms.source)), (program.size, program.size))
    own = sparse.hstack([program.leaf, sparse.diags_array(is_kept.astype(float))], format="csr")
    # rows = own + substitute @ rows, summed as a series that ends after the deepest nest of sums.
    rows = own
    deeper = substitute @ own
    while deeper.nnz:
        rows = rows + deeper
        deeper = substitute @ deeper
    rows.eliminate_zeros()
    return rows


def written_size(program: Program, own: Array) -> float:
    """The total of `own` over the outputs and all that is under them, counting a shared value once for each use."""
    size = own.astype(float)
    with np.errstate(over="ignore"):
        for step in program.linked_steps:
            size[step.linked] += step.total(size[step.links.source])
        return float(size[program.outputs].sum())

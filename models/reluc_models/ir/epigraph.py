"""A convex envelope as linear inequalities."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.ragged import owners
from reluc_runtime.base.types import Array


class Epigraph(NamedTuple):
    """`A_ub @ (x, t, s) <= b_ub` for some s exactly when t >= f(x). There is a t for each output, and all are free."""

    A_ub: Any
    b_ub: Array


def _over_maxima(program: Program, is_max: Array) -> Any:
    """Every value as a row over (1, x, the program's values), in which only maxima have entries."""
    size, sums = program.size, ~is_max[program.target]
    weight = np.where(program.is_max[program.target], 1.0, program.weight)  # A max of one member is that member.
    links = sparse.csr_array((weight[sums], (program.target[sums], program.source[sums])), (size, size))
    rows = term = sparse.hstack([program.leaf, sparse.diags_array(is_max.astype(float))], format="csr")
    while (term := links @ term).nnz:
        rows = rows + term
    rows.eliminate_zeros()
    return rows


def epigraph(program: Program, output_names: list[str]) -> Epigraph:
    if program.tau.any():
        raise Error("a log-sum-exp has no epigraph of linear inequalities; use the envelope from before smoothing")
    program = simplify(program)
    d, k, is_max = program.inputs, len(program.outputs), program.is_max & (program.fan_in > 1)
    # A variable for each max stands above its members. An output that is a max uses its t for that.
    variable = np.full(program.size, -1)
    variable[program.outputs[is_max[program.outputs]]] = d + np.flatnonzero(is_max[program.outputs])
    inner = is_max & (variable < 0)
    variable[inner] = d + k + np.arange(inner.sum())
    links, bounded = is_max[program.target], np.flatnonzero(variable[program.outputs] != d + np.arange(k))
    rows = _over_maxima(program, is_max)[np.append(program.source[links], program.outputs[bounded])]
    above = np.append(variable[program.target[links]], d + bounded)

    row, maxima = owners(rows.indptr), rows.indices > d
    if (wrong := maxima & (rows.data < 0)).any():
        entry = np.flatnonzero(wrong)[-1]
        at, count = above[row[entry]] - d, program.fan_in[rows.indices[entry] - d - 1]
        where = (
            f"output {show(output_names[at])}" if at < k else f"a max of {program.fan_in[variable == at + d][0]} values"
        )
        raise Error(
            f"the envelope is not convex as written: {where} holds a min, or a negated max, of {count} values "
            f"(its weight is {rows.data[entry]:g}). For a concave f, take the epigraph of -f"
        )
    slopes, count = rows.indices > 0, len(above)
    column = np.concatenate([np.arange(-1, d), variable])[rows.indices[slopes]]
    places = np.append(row[slopes], np.arange(count)), np.append(column, above)
    A = sparse.csr_array((np.append(rows.data[slopes], -np.ones(count)), places), (count, d + k + inner.sum()))
    return Epigraph(A, -np.bincount(row[~slopes], rows.data[~slopes], count).astype(float))

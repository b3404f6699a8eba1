"""Sparse rows as a plain list of entries. A deep network has many small matrices, and scipy is slow to make each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import owners
from reluc_runtime.base.types import Array


@dataclass(slots=True, eq=False)
class Rows:
    """Entry i adds `weight[i]` at (`row[i]`, `column[i]`). They are in no order, and several may share a place."""

    row: Array
    column: Array
    weight: Array

    @staticmethod
    def of(matrix: sparse.csr_array) -> "Rows":
        return Rows(owners(matrix.indptr), matrix.indices, matrix.data)

    @staticmethod
    def ones(row: Array, column: Array) -> "Rows":
        return Rows(row, column, np.ones(len(row)))

    @staticmethod
    def constants(row: Array, constant: Array) -> "Rows":
        """Entries in column 0, which is the column of the constant 1 in every matrix here."""
        return Rows(row, np.zeros(len(row), np.int32), constant)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            row=np.concatenate([part.row for part in parts]),
            column=np.concatenate([part.column for part in parts], dtype=np.int32),
            weight=np.concatenate([part.weight for part in parts]),
        )

    def __getitem__(self, is_chosen: Array) -> "Rows":
        """The marked entries."""
        chosen = is_chosen.nonzero()[0]
        return Rows(self.row[chosen], self.column[chosen], self.weight[chosen])

    def moved_down(self, rows: int) -> "Rows":
        return Rows(self.row + rows, self.column, self.weight)

    def matrix(self, height: int, width: int) -> sparse.csr_array:
        is_sorted = (self.row[:-1] <= self.row[1:]).all()  # The longest lists usually are, and then need no copy.
        order = slice(None) if is_sorted else self.row.argsort(kind="stable")
        offsets = np.zeros(height + 1, np.int32)
        np.bincount(self.row, minlength=height).cumsum(out=offsets[1:])
        columns = self.column[order].astype(np.int32, copy=False)
        return sparse.csr_array((self.weight[order], columns, offsets), (height, width))

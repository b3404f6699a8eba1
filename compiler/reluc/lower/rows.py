"""Sparse rows as a plain list of entries. A deep network has many small matrices, and scipy is slow to make each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from reluc_runtime.base.ragged import offsets_of, owners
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

    def __getitem__(self, chosen: Array) -> "Rows":
        """Some of the entries."""
        return Rows(self.row[chosen], self.column[chosen], self.weight[chosen])

    def matrix(self, height: int, width: int) -> sparse.csr_array:
        order = self.row.argsort(kind="stable")
        offsets = offsets_of(np.bincount(self.row, minlength=height)).astype(np.int32)
        return sparse.csr_array((self.weight[order], self.column[order].astype(np.int32), offsets), (height, width))

"""Parquet and .npy tables."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet

import reluc
from reluc_models.io.tables import binary

PIECES = np.array([[2, 0, -1], [0, -3, 1]])
POINTS = [[2, 0], [0, -2], [0, 0]]
VALUES = [3, 7, 1]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(binary, "BLOCK_VALUES", 1)

    def write_and_read(table):
        with open(tmp_path / "f", "wb") as file:
            if isinstance(table, dict):
                parquet.write_table(pa.table(table), file)
            else:
                np.save(file, table)
        return reluc.read(tmp_path / "f")

    return write_and_read


@pytest.mark.parametrize(
    "table",
    [
        PIECES,
        np.asfortranarray(PIECES, np.float16),
        PIECES.astype(">i2"),
        np.rec.fromarrays(PIECES.T[[2, 0, 1]], names="Bias,x,y"),
        {"Bias": [-1, 1], "x": [Decimal(2), Decimal(0)], "y": np.float32([0, -3]), "note": ["a", None]},
        {"x": [2, 0], "y": [0, -3], "c": [-1, 1], "__index_level_0__": [7, 9]},
        {"x": [2, 0], "y": [0, -3], "b": [-1, 1], "group": pa.array(["up", "down"]).dictionary_encode()},
    ],
)
def test_tables_as_programs_save_them(read, table):
    assert_array_equal(read(table)(POINTS), VALUES)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"x": [1, None], "b": [1, 2]}, "row 2, column 'x'.*null"),
        ({"x": [1, np.nan], "b": [1, 2]}, "row 2, column 'x'.*finite"),
        ({"x": ["1", "2"], "b": [1, 2]}, "row 1, column 'x'.*type is string"),
        ({"x": [True, False], "b": [1, 2]}, "type is bool"),
        ({"x": [1, 2], "b": [1, 2], "group": [1, np.nan]}, "row 2, column 'group'"),
        ({"x": [], "b": []}, "no rows"),
        (np.zeros((2, 2, 2)), r"shape \(rows, columns\)"),
        (np.zeros((2, 2), complex), "complex"),
        (np.array([[None, 1]]), "not a readable .npy"),
    ],
)
def test_what_is_not_a_number_is_refused(read, table, cause):
    with pytest.raises(reluc.Error, match=cause):
        read(table)


@pytest.mark.parametrize("name", ["f.parquet", "f.npy"])
def test_a_file_that_is_cut_short(tmp_path, name):
    reluc.max_affine(PIECES).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(reluc.Error, match="not a readable"):
        reluc.read(tmp_path / name)

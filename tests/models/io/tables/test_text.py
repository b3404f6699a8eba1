"""Where the blocks of a text table are cut changes neither what is read nor what is refused."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reluc
from reluc_models.io.tables import text as text_table
from reluc_models.io.tables.opening import open_table

HEAD_ROWS = 3


@pytest.fixture
def at_every_cut(tmp_path, monkeypatch):
    """Given a table's last lines, yields a function that reads its x and y, once for each size of block."""

    def read():
        blocks = open_table(tmp_path / "p.csv").blocks([0, 1], finite=False)
        return np.concatenate([block.values for block in blocks])[HEAD_ROWS:]

    def readers(tail, delimiter=","):
        head = "x,y,note\n" + "0,0,a\n" * HEAD_ROWS
        (tmp_path / "p.csv").write_text(head.replace(",", delimiter) + tail, encoding="utf-8")
        monkeypatch.setattr(text_table, "HEAD_LINES", HEAD_ROWS + 1)
        for size in range(len(tail) + 1):
            monkeypatch.setattr(text_table, "BLOCK_CHARACTERS", size)
            yield read

    return readers


@pytest.mark.parametrize(
    ("tail", "delimiter", "expected"),
    [
        ("1,2,a\n\n  \n# ,\n3,4,b\n,,\n\n,,\n", ",", [[1, 2], [3, 4]]),
        ('1,2,"a\n5,6,b"\n3,4,c', ",", [[1, 2], [3, 4]]),
        ('1,2, "a""\n,,\n"\n\n3,4,c\n', ",", [[1, 2], [3, 4]]),
        ('1,2,5" disk\n# "\n3,4,"b"c"\n', ",", [[1, 2], [3, 4]]),
        ('1  2 "a\n b"\n\t\n3 4 c\n', " ", [[1, 2], [3, 4]]),
        ("1.234;2;a\n1;2;a\n3;4.5;b\n", ";", [[1.234, 2], [1, 2], [3, 4.5]]),
        ("1,5;2;a\n-nan(ind);4;b\n", ";", [[1.5, 2], [np.nan, 4]]),
    ],
)
def test_the_same_points_are_read(at_every_cut, tail, delimiter, expected):
    for read in at_every_cut(tail, delimiter):
        assert_array_equal(read(), expected)


@pytest.mark.parametrize(
    ("tail", "delimiter", "cause"),
    [
        ("1,2,a\n,,\n3,4,b\n", ",", "row 6 has only empty cells"),
        ('1,2,a\n"",""\n\n# c\n,,\n3,4,b', ",", "row 6 has only empty cells"),
        ("1,2,a\n , , \n3,4,b\n", ",", "row 6 has only empty cells"),
        ("1\t2\ta\n\t\t\n3\t4\tb\n", "\t", "row 6 has only empty cells"),
        ('1 2 a\n"" "" ""\n3 4 b\n', " ", "row 6 has only empty cells"),
        ('1,2,"a\nb"\n,,\n3,4,b\n', ",", "row 7 has only empty cells"),
        ('1,2,a\n1,2,"b\n3,4,c\n', ",", "row 6 opens a quote that is never closed"),
        ("1;2;a\n1.234;2;a\n1;2;a\n5.678;4;b\n", ";", "row 6, column 'x': '1.234' is ambiguous"),
        ("1.5;2;a\n1;2;a\n2,5;4;b\n", ";", "both decimal points and decimal commas"),
        ("1,2,a\n\ufeff3,4,b\n", ",", "row 6, column 'x': .* is not a number"),
        ("1,2,a\n\n3,4\n", ",", "row 7 has 2 cells"),
    ],
)
def test_the_same_fault_is_found(at_every_cut, tail, delimiter, cause):
    for read in at_every_cut(tail, delimiter):
        with pytest.raises(reluc.Error, match=cause):
            read()


@pytest.mark.parametrize(("text", "row"), [("x,y\n,\n\n1,2\n", 2), ("# x,y\n,\n# a\n1,2\n", 2), (",\n1,2\n", 1)])
def test_a_gap_above_the_first_row_is_refused(text, row, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(reluc.Error, match=f"row {row} has only empty cells"):
        list(open_table(tmp_path / "p.csv").blocks([0, 1], finite=False))


def test_empty_cells_above_the_header_are_no_gap(tmp_path):
    (tmp_path / "p.csv").write_text("Title,\n,\nx,y\n1,2\n")
    (block,) = open_table(tmp_path / "p.csv").blocks([0, 1], finite=False)
    assert block.values.tolist() == [[1, 2]]

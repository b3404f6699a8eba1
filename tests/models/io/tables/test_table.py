import pytest
from numpy.testing import assert_array_equal

import reluc
from reluc_models.io.tables import text as text_table

CLEAN = "x,y,intercept\n1.5,0,-1\n0,-2.25,0.5\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "f.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return reluc.read(tmp_path / "f.csv")

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , ").upper(),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("-", "\u2212").strip(),
        "Cuts of stage 3\n\n" + CLEAN,
        "Cuts,,\nStage,3,\n,,\n" + CLEAN,
        "Cuts; 3 May, final\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN + "# the end\n",
        '"x", "y","intercept"\n"1,5", "0",-1\n0,"-2,25","0,5"\n',
        "x\ty\tb\n1,500\t0\t-1\n0\t-2,250\t0,500\n",
        "x,y,b,Remarks\n1.5,0,-1,checked\n0,-2.25,0.5,\n",
        "x,y,b,note\n1.5,0,-1,a\n0,-2.25,0.5,b; c\n",
        CLEAN.replace("\n", "\t\n"),
        CLEAN.replace(",", ",\t"),
        "2024,,\n" + CLEAN,
        "<Cuts>\n" + CLEAN,
        '"x" "y" "b"\n"1" 1.5 0 -1\n"2" 0 -2.25 0.5\n',
        "     x     y    b\n0  1.5  0.00 -1.0\n1  0.0 -2.25  0.5\n",
        "Bias,x,y\n-1,1.5,0\n0.5,0,-2.25\n",
        ",x,y,b\n0,1.5,0,-1\n1,0,-2.25,0.5\n",
        ",0,1,2\n0,1.5,0,-1\n1,0,-2.25,0.5\n",
        "1.5,0,-1\n0,-2.25,+.5e0\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert_array_equal(read(text)([[2, 0], [0, -2], [0, 0]]), [2, 5, 0.5])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("x,y,b\n", "no rows of numbers"),
        (CLEAN + "1,2\n", "row 4 has 2 cells"),
        ("1,2\n" + CLEAN[14:], "row 2 has 3 cells"),
        (CLEAN + "\n1,,2\n", "row 5, column 'y': '' is not a number"),
        (CLEAN + "1,nan,2\n", "row 4, column 'y'.*finite"),
        (CLEAN + "#N/A,1,2\n", "row 4, column 'x'"),
        (CLEAN + CLEAN, "row 4, column 'x'"),
        ("oops,0,-1\n0,-2.25,0.5\n", "row 1, column 1: 'oops'"),
        ("x,b\n1,2,3\n", "row 1 names 2 columns"),
        ("x,y,z,b\n1,2,3\n", "row 1 names 4 columns"),
        ("x,x,b\n1,2,3\n", "two columns are named"),
        ("a,b,c\n1,2,3\n", "intercept could be"),
        ("b,x\neur,kg\n1,2\n", "rows 1 and 2 could both be the header"),
        ("0,1,2\n1.5,0.0,-1.0\n", "could be a header or data"),
        ("x\tb\n1,234\t5\n", "row 2.*decimals or thousands"),
        ("name,x,b\na,1,2\n#2,3,4\n", "row 3 could be a comment"),
        ("y (m) x (m) b\n1 2 3\n", "row 1 names"),
        ("0;1;2\n1,5;2,5;1e-05\n", "could be a header or data"),
        ("x;b\n1.250;5\n", "row 2.*decimals or thousands"),
        ('x,b\n"1,250.5",5\n', "row 2.*thousands separators"),
        ("# \t y b\n1 2 3\n, 5,", "ragged"),
        ("x;b\n1,5;1.234\n", "row 2.*both decimal points and decimal commas"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_or_broken_tables_name_the_cause(read, text, cause):
    with pytest.raises(reluc.Error, match=cause):
        read(text)


def test_a_group_column_gives_a_max_of_mins(read):
    f = read("x,Group,b\n1,up,0\n-1,down,0\n0,up,2\n0,down,3\n")
    assert_array_equal(f([[-9], [-1], [1], [9]]), [3, 1, 1, 2])


def test_rows_are_numbered_across_blocks(read, monkeypatch):
    monkeypatch.setattr(text_table, "BLOCK_CHARACTERS", 50)
    assert read("x,b\n" + "1,2\n\n" * 300).pieces == 300
    with pytest.raises(reluc.Error, match="row 602"):
        read("x,b\n" + "1,2\n\n" * 300 + "1,?\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,b\n,0\n2,3\n", "row 2, column 'x': ''"),
        ("x,y,b\n,0,1\n5,6,7\n", "row 2, column 'x': ''"),
        ("name,x,b\nfirst,,\nsecond,1,2\n", "row 2, column 'x': ''"),
        ("name,group,x,b\nfirst,up,,\nsecond,up,1,2\n", "row 2, column 'x': ''"),
        ("x,b\nNA,\n1,2\n", "row 2, column 'x': 'NA'"),
        ("x,b\n1\n2,3\n", "row 2 has 1 cells, but row 3 has 2"),
        ("x b\n1 \n2 3\n", "row 2 has 1 cells, but row 3 has 2"),
    ],
)
def test_a_gap_in_the_first_row_is_blamed_on_that_row(read, text, cause):
    with pytest.raises(reluc.Error, match=cause):
        read(text)


def test_a_row_that_counts_is_data_under_a_header(read):
    assert_array_equal(read("x,b\n0,1\n0.5,0.5\n")([[0], [3]]), [1, 2])

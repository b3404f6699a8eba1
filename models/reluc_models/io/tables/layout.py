"""Working out from a table's first lines how it is laid out: its delimiter, its header, and where its data starts.

    Cuts of stage 3             a title
    ,x,y,intercept,note         the header
    0,1.5,0,-1,checked          the data, whose first cell is a row index
    # the second try            a comment
    1,0,-2.25,0.5,

What could be read in two ways is refused. A *place* is a cell's position in a row of the file. A *column* is a
position among the places that count, so here place 1 is column 0.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reluc_models.io.tables.rows import BLANKS, Row, split_rows, tidy
from reluc_runtime.base.errors import Error, show

# What is meant as a number, even one that is refused later, such as 1,250.5.
NUMBER = re.compile(r"(?i)[-+\u2212]?(?:[.,]?\d[\d.,]*(?:e[-+]?\d+)?|nan|inf|infinity)")
# A single number, so not the 1,2,3 that a wrong delimiter leaves in one cell.
PLAIN_NUMBER = re.compile(r"(?i)[-+\u2212]?(?:(?:\d*[.,])?\d+\.?(?:e[-+]?\d+)?|nan|inf|infinity)")
# Such as 1,234 or 1.234, where the mark may group thousands. Arrow uses it too, so it is not compiled.
THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# A lone name above rows such as 1,5.
ONE_COLUMN = re.compile(r"\s*[^\W\d][^,;\t\n]*\n([-+eE\d \n]|(?<=\d),(?=\d))+")
COMMENT = re.compile(r"(?m)^#(?![A-Z/0]+[!?]|N/A).*$")  # A spreadsheet's #N/A or #DIV/0! is a cell, not a comment.
NOTES = re.compile(r"(?i)(note|remark|comment|description|name|label)s?")
UNITS = "%$\u20ac\u00a3 "  # A column of 5% or $3 is refused as numbers, not passed over as text.
INDEX_NAMES = ("", "Unnamed: 0")  # The second is what pandas calls an index that it has read back as a column.
DELIMITER_LINES = 20


@dataclass(frozen=True)
class Layout:
    """What the first lines say about all the rows."""

    delimiter: str
    start: int  # How many lines come before the data.
    below_titles: int  # How many of those reach down to the last title or header that is not a comment.
    row_length: int  # The cells in each row.
    places: list[int]  # The place of each column.
    empty_places: list[int]  # These have neither a name nor values, and must stay empty.
    has_index: bool  # Whether a row index was left out of the columns.
    names: list[str] | None  # Of each column. None without a header.
    is_numeric: list[bool]  # For each column, whether it has any number.
    doubtful_mark: str | None  # A point or a comma that may mark either decimals or thousands, for all that is known.

    def without_comments(self, text: str, lines_before: int) -> str:
        """Part of the table with its comments emptied, so that its lines keep their numbers."""
        if "#" not in text:
            return text
        starts_with_label = 0 in self.places and not self.is_numeric[0]
        if starts_with_label:
            self._refuse_labels_like_comments(text, lines_before)
        return COMMENT.sub("", text)

    def _refuse_labels_like_comments(self, text: str, lines_before: int) -> None:
        """Below `a,1,2`, the line `#2,3,4` may well be data."""
        for comment in COMMENT.finditer(text):
            for _, cells in split_rows(tidy(comment[0], self.delimiter), self.delimiter):
                if len(cells) == self.row_length and _has_number(cells[1:]):
                    number = lines_before + text.count("\n", 0, comment.start()) + 1
                    raise Error(
                        f"row {number} could be a comment, or data with the label {show(cells[0])}; quote or delete it"
                    )


def find_layout(head: str, one_column: bool = False) -> Layout:
    """The layout of a table that starts with `head`.

    `one_column` says that the caller expects a single column. A lone name above rows such as 1,5 then heads decimal
    commas, and is not a title above two columns.

    >>> layout = find_layout("Cuts of stage 3\\n;x;b\\n0;1,5;2\\n1;-1;0\\n")
    >>> layout.delimiter, layout.start, layout.places, layout.names
    (';', 2, [1, 2], ['x', 'b'])
    """
    if "\0" in head:
        raise Error("not a table of UTF-8 text")
    delimiter = ";" if one_column and ONE_COLUMN.fullmatch(head) else _delimiter(head)
    rows = list(split_rows(tidy(head, delimiter), delimiter))
    data = _with_rows_under_header(rows, _Data(_data_rows(rows, delimiter), delimiter))
    above = [row for row in rows if row.line < data.start]
    header = _header(above, data)

    has_index = header is not None and header[data.first_used] in INDEX_NAMES
    places = _column_places(data, header, has_index)
    layout = Layout(
        delimiter=delimiter,
        start=data.start,
        below_titles=max((row.number for row in above if not COMMENT.match(row.cells[0])), default=0),
        row_length=data.row_length,
        places=places,
        empty_places=sorted(set(range(data.row_length)) - data.used - set(places)),
        has_index=has_index,
        names=None if header is None else distinct([header[place] for place in places]),
        is_numeric=[data.has_number_at(place) for place in places],
        doubtful_mark=_doubtful_mark(data),
    )
    layout.without_comments(head, 0)  # For its refusal: a doubtful comment may lie above the first row of data.
    return layout


def _has_number(cells: Iterable[str]) -> bool:
    return any(NUMBER.fullmatch(cell) for cell in cells)


def _filled(cells: Sequence[str]) -> set[int]:
    """The places that are not empty."""
    return {place for place, cell in enumerate(cells) if cell}


def _counting(first: int, length: int) -> list[str]:
    """Such as ["0", "1", "2"]."""
    return [str(first + i) for i in range(length)]


# The delimiter


def _delimiter(head: str) -> str:
    """The delimiter that makes the most numbers of the last lines, which lie below any title."""
    lines = [line for line in COMMENT.sub("", head).split("\n") if line.strip()]
    sample = "\n".join(lines[-DELIMITER_LINES:])

    def count_numbers(delimiter: str) -> int:
        rows = split_rows(tidy(sample, delimiter), delimiter)
        return sum(1 for row in rows for cell in row.cells if PLAIN_NUMBER.fullmatch(cell))

    unquoted = re.sub(r'"[^"]*"', "", sample)
    present = [delimiter for delimiter in ";\t," if delimiter in unquoted]
    return max([*present, ",", BLANKS], key=count_numbers)  # A tie goes to the first.


# Where the data starts


def _data_rows(rows: list[Row], delimiter: str) -> list[Row]:
    """The rows that have numbers, less any at the top that are titles or a header."""
    uncommented = [row for row in rows if not COMMENT.match(row.cells[0])]
    numeric = [row for row in uncommented if _has_number(row.cells)]
    if not numeric:
        raise Error("the table has no rows of numbers" if rows else "the file is empty")
    data = _without_titles(numeric, uncommented)
    # Between blanks, a title may have a word for each column by chance.
    has_header = delimiter != BLANKS and any(_names_all(row, data[0]) for row in uncommented)
    return data if has_header else _without_counting_header(data)


def _names_all(row: Row, below: Row) -> bool:
    return row.line < below.line and not _has_number(row.cells) and len(_filled(row.cells)) == len(below.cells)


def _without_titles(numeric: list[Row], uncommented: list[Row]) -> list[Row]:
    """Drop titles such as "Stage,3" or "Cuts of 3 May": rows above a header that are not shaped like the data."""
    last = numeric[-1]  # The row that is surest to be data.
    width = len(_filled(last.cells))

    def is_like_header(row: Row) -> bool:
        return row.line < last.line and not _has_number(row.cells) and len(_filled(row.cells)) >= width

    header_line = max((row.line for row in uncommented if is_like_header(row)), default=0)

    def is_title(row: Row) -> bool:
        words = [cell for cell in row.cells if cell]
        is_narrower = len(words) < width
        is_prose = len(row.cells) != len(last.cells) and not NUMBER.fullmatch(words[0])
        return row.line < header_line and (is_narrower or is_prose)

    return list(itertools.dropwhile(is_title, numeric))


def _without_counting_header(numeric: list[Row]) -> list[Row]:
    """pandas names columns 0,1,2 by default. Drop that header where it is sure to be one; refuse it where it may be."""
    first, *others = numeric
    if not others:
        return numeric
    counting = _counting(0, len(first.cells))
    is_above_index = first.cells == ["", *counting[:-1]] and others[0].cells[0] != ""
    if is_above_index:
        return others
    # Among whole numbers, 0,1,2 is ordinary data. Among decimals it stands out.
    if first.cells == counting and len(counting) > 1 and not _has_whole_number(others):
        raise Error(
            f"row {first.number} ({show(','.join(counting))}) could be a header or data; "
            "name the columns, or delete that row, or write its numbers with a decimal point"
        )
    return numeric


def _has_whole_number(rows: list[Row]) -> bool:
    return any(cell.lstrip("+-").isdigit() for row in rows for cell in row.cells)


class _Data:
    """The rows of data among the first lines, and what the rules below ask about them."""

    def __init__(self, rows: list[Row], delimiter: str) -> None:
        self.rows = rows
        self.delimiter = delimiter
        self.start = rows[0].line
        self.row_length = len(rows[0].cells)
        self.used = {place for row in rows for place in _filled(row.cells) if place < self.row_length}
        self.first_used = min(self.used)  # A row index would be here.

        first_cells = [row.cells[0] for row in rows]
        self.is_numbered = len(rows) > 1 and first_cells in (_counting(0, len(rows)), _counting(1, len(rows)))

    def has_number_at(self, place: int) -> bool:
        return _has_number(row.cells[place].strip(UNITS) for row in self.rows if place < len(row.cells))


# The header


class _Heading(NamedTuple):
    """A row above the data, read as if it were the header."""

    row: Row
    names: list[str]  # By place.
    is_comment: bool


def _with_rows_under_header(rows: list[Row], data: _Data) -> _Data:
    """Under a header, a row such as `a,,` has no number but is no title. It is data whose cells are empty."""
    above = [_as_heading(row, data) for row in rows if row.line < data.start]
    under: list[Row] = []
    for heading in reversed(above):
        if _can_be_header(heading, data):
            return _Data(under + data.rows, data.delimiter)
        if not heading.is_comment and len(heading.row.cells) == data.row_length:
            under.insert(0, heading.row)
    return data


def _header(above: list[Row], data: _Data) -> list[str] | None:
    """The name at each place, from the lowest row above the data that can be its header. Other rows are titles."""
    headings = [_as_heading(row, data) for row in above]
    if headings and not _can_be_header(headings[-1], data):
        _refuse_misfit(headings[-1], data)
    candidates = [heading for heading in headings if _can_be_header(heading, data)]
    if not candidates:
        return None
    if len(candidates) > 1:
        _refuse_two_headers(candidates[-2], candidates[-1], data)
    return candidates[-1].names


def _as_heading(row: Row, data: _Data) -> _Heading:
    names = row.cells
    is_comment = names[0].startswith("#")  # numpy.savetxt writes its header as a comment.
    if names[0] == "#" and data.delimiter == BLANKS:
        names = names[1:]
    elif is_comment:
        names = [names[0].removeprefix("#").strip(), *names[1:]]

    # Between blanks, the empty name of a row index cannot be seen.
    is_one_short = len(names) > 1 and len(names) == data.row_length - 1
    if data.delimiter == BLANKS and data.is_numbered and is_one_short:
        names = ["", *names]

    unnamed = ["" for _ in range(len(names), data.row_length)]
    return _Heading(row, names + unnamed, is_comment)


def _can_be_header(heading: _Heading, data: _Data) -> bool:
    """Whether it names every place with data, except perhaps a row index, and none past the end of the rows."""
    named = _filled(heading.names)
    if not named or max(named) >= data.row_length:
        return False
    return data.used - {data.first_used} <= named


def _refuse_misfit(lowest: _Heading, data: _Data) -> None:
    """Several names right above the data are meant as its header, so a wrong count of them is a fault."""
    count = len(_filled(lowest.names))
    # Between blanks, any title has several cells. There, only one with no gap below it is taken for a header.
    is_set_apart = data.delimiter == BLANKS and lowest.row.line + 1 != data.start
    if count <= 1 or lowest.is_comment or is_set_apart:
        return
    fitting = [row for row in data.rows if len(row.cells) == count != data.row_length]
    if fitting:  # Then the header is right, and the first row is not.
        raise Error(
            f"row {data.start + 1} has {data.row_length} cells, "
            f"but row {fitting[0].number} has {count}: the table is ragged"
        )
    raise Error(f"row {lowest.row.number} names {count} columns, but row {data.start + 1} has {len(data.used)}")


def _refuse_two_headers(upper: _Heading, lower: _Heading, data: _Data) -> None:
    """Such as names above units. A comment, or a title above one column or between blanks, may fit by chance."""
    may_be_title = upper.is_comment or len(data.used) == 1 or data.delimiter == BLANKS
    if not may_be_title:
        raise Error(f"rows {upper.row.number} and {lower.row.number} could both be the header; keep one")


# The columns


def _column_places(data: _Data, header: list[str] | None, has_index: bool) -> list[int]:
    if has_index:
        return sorted(data.used - {data.first_used})
    return sorted(data.used | _filled(header or []))  # A column with a name counts even while it is empty.


def distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise Error(f"two columns are named {show(max(names, key=names.count))}")
    return names


def _doubtful_mark(data: _Data) -> str | None:
    """A semicolon suggests decimal commas, and any other delimiter points. The other mark may group thousands.

    One number such as 1,25 settles that it does not.
    """
    mark = "." if data.delimiter == ";" else ","
    marked = [cell for row in data.rows for cell in row.cells if mark in cell and NUMBER.fullmatch(cell)]
    return mark if all(re.match(THOUSANDS, cell) for cell in marked) else None

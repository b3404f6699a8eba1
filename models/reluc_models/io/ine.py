"""cdd's and lrs's H-representations, as the largest violation. A row (c0, c) means `c0 + c @ x >= 0`.

This one says that x + y = 1 and x >= 0:

    linearity 1 1
    begin
    2 3 integer
    1 -1 -1
    0  1  0
    end
"""

import re
from dataclasses import replace

import numpy as np

from reluc_models.builders import affine
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_models.io.files import read_text
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array, PathLike

MOST_ENTRIES = 1 << 26
MOST_DIGITS = 18  # So that a count fits in 64 bits.
COUNT = rf"\d{{1,{MOST_DIGITS}}}"

# lrs may write stars for the number of rows. So a line that starts with a star is a comment, unless it is the header.
HEADER = re.compile(rf"({COUNT}|\*+) {COUNT} (integer|rational|real)", re.ASCII)
COMMENT = re.compile(r"(?m)^[ \t]*(?:\*(?!\*+[ \t]+\d+[ \t]+\w+[ \t]*$)|%).*")

# The options, which stand outside `begin` and `end`.
POINTS = re.compile(r"(?im)^[ \t]*(V-representation|hull[ \t]*$)")
EQUALITIES = re.compile(r"(?i)\b(?:linearity|equality|partial_enum)\s+(\d[\d\s]*)")
NONNEGATIVE = re.compile(r"(?im)(^|representation)[ \t]*nonnegative[ \t]*($|[*%]|H-|linearity)")


def read(path: PathLike) -> Envelope:
    before, body, after = _sections(COMMENT.sub("", read_text(path)))
    if POINTS.search(before + after):
        raise Error("this is a V-representation, which lists points; convert it to inequalities with cdd or lrs")
    listed = _matrix(body.split())
    count, width = listed.shape
    equalities = _equalities(f"{before}\nbegin\n{after}", count)  # The word keeps a list of rows from running on.
    nonnegative = _nonnegative_rows(before, width)

    # An equality holds with both signs, and both have its row's number.
    rows = np.vstack([listed, -listed[equalities], nonnegative])
    numbers = np.concatenate([np.arange(count), equalities, count + np.arange(len(nonnegative))])
    violations = affine(-rows[:, 1:], -rows[:, 0])
    return replace(violations, node=algebra.extreme(algebra.MAX, violations.node, numbers=numbers))


def _sections(text: str) -> tuple[str, str, str]:
    """The text before `begin`, that from there to `end`, and that after it."""
    before, *rest = re.split(r"(?im)^[ \t]*begin\b", text, maxsplit=1)
    body, *after = re.split(r"(?i)\bend\b", "".join(rest), maxsplit=1)
    if not after:
        raise Error("expected the rows between `begin` and `end`; the file may be cut short")
    return before, body, after[0]


def _matrix(words: list[str]) -> Array:
    """The rows, from the words between `begin` and `end`. Line breaks say nothing, as rows may wrap."""
    header = " ".join(words[:3])
    if not HEADER.fullmatch(header.lower()):
        raise Error(f"after begin, expected the rows, the columns and the type of number; got {show(header)}")
    stated_rows = words[0]
    width = int(words[1])
    entries = words[3:]
    if width < 2 or not entries or not _fills_rows(len(entries), stated_rows, width):
        raise Error(f"the header says {stated_rows} rows of {width} numbers, but {len(entries)} numbers follow")
    return np.array([_number(word) for word in entries]).reshape(-1, width)


def _fills_rows(entries: int, stated_rows: str, width: int) -> bool:
    if "*" in stated_rows:
        return entries % width == 0
    return entries == int(stated_rows) * width


def _number(word: str) -> float:
    """A decimal, or a fraction such as 9/2."""
    numerator, slash, denominator = word.partition("/")
    try:
        return int(numerator) / int(denominator) if slash else float(word)
    except (ValueError, ArithmeticError):
        raise Error(f"{show(word)} is not a number that fits float64") from None


def _equalities(options: str, count: int) -> Array:
    """The rows that are equalities, counted from 0. `linearity 2 1 4` lists two, the first and the fourth."""
    rows: list[int] = []
    for match in EQUALITIES.finditer(options):
        stated, *listed = [int(word[:MOST_DIGITS]) for word in match[1].split()]
        if stated != len(listed) or not all(1 <= row <= count for row in listed):
            raise Error(f"linearity must give a count, and then as many rows from 1 to {count}")
        rows += listed
    return np.unique(np.array(rows, np.int64)) - 1


def _nonnegative_rows(options: str, width: int) -> Array:
    """The rows `x[i] >= 0`, if lrs's `nonnegative` option stands for them."""
    count = width - 1 if NONNEGATIVE.search(options) else 0
    if count * width > MOST_ENTRIES:
        raise Error(f"its nonnegative option is past the limit of {MOST_ENTRIES:,} numbers")
    return np.eye(count, width, k=1)

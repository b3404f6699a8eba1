"""cdd's and lrs's H-representations, as the largest violation. A row (c0, c) means `c0 + c @ x >= 0`."""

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


def _number(word: str) -> float:
    numerator, slash, denominator = word.partition("/")
    try:
        return int(numerator) / int(denominator) if slash else float(word)
    except (ValueError, ArithmeticError):
        raise Error(f"{show(word)} is not a number that fits float64") from None


def _matrix(words: list[str]) -> Array:
    """From the words between `begin` and `end`. Rows may wrap, and lrs may write stars for their count."""
    if not re.fullmatch(r"(\d{1,18}|\*+) \d{1,18} (integer|rational|real)", " ".join(words[:3]).lower(), re.ASCII):
        raise Error(
            f"after begin, expected the rows, the columns and the type of number; got {show(' '.join(words[:3]))}"
        )
    width, count = int(words[1]), len(words) - 3
    if width < 2 or not count or count != width * (count // width if "*" in words[0] else int(words[0])):
        raise Error(f"the header says {words[0]} rows of {width} numbers, but {count} numbers follow")
    return np.array([_number(word) for word in words[3:]]).reshape(-1, width)


def _equalities(options: str, count: int) -> Array:
    rows: list[int] = []
    for match in re.finditer(r"(?i)\b(?:linearity|equality|partial_enum)\s+(\d[\d\s]*)", options):
        stated, *listed = (int(word[:18]) for word in match[1].split())
        if stated != len(listed) or not all(1 <= row <= count for row in listed):
            raise Error(f"linearity must give a count, and then as many rows from 1 to {count}")
        rows += listed
    return np.unique(np.array(rows, np.int64)) - 1


def read(path: PathLike) -> Envelope:
    text = re.sub(r"(?m)^[ \t]*(?:\*(?!\*+[ \t]+\d+[ \t]+\w+[ \t]*$)|%).*", "", read_text(path))
    before, *rest = re.split(r"(?im)^[ \t]*begin\b", text, maxsplit=1)
    body, *after = re.split(r"(?i)\bend\b", "".join(rest), maxsplit=1)
    if not after:
        raise Error("expected the rows between `begin` and `end`; the file may be cut short")
    if re.search(r"(?im)^[ \t]*(V-representation|hull[ \t]*$)", before + after[0]):
        raise Error("this is a V-representation, which lists points; convert it to inequalities with cdd or lrs")
    rows = _matrix(body.split())
    (count, width), equalities = rows.shape, _equalities(f"{before}\nbegin\n{after[0]}", len(rows))
    signs = (
        width - 1 if re.search(r"(?im)(^|representation)[ \t]*nonnegative[ \t]*($|[*%]|H-|linearity)", before) else 0
    )
    if signs * width > MOST_ENTRIES:
        raise Error(f"its nonnegative option is past the limit of {MOST_ENTRIES:,} numbers")
    rows = np.vstack([rows, -rows[equalities], np.eye(signs, width, 1)])
    pieces = affine(-rows[:, 1:], -rows[:, 0])
    numbers = np.concatenate([np.arange(count), equalities, count + np.arange(signs)])
    return replace(pieces, node=algebra.extreme(1.0, pieces.node, numbers=numbers))

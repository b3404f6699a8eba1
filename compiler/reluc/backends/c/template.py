"""Filling in the C templates beside this file. They have three kinds of marks.

    $word, ${word}               is replaced, as by `string.Template`
    @if one or other ... @end    keeps the lines between, if one of those features is present
    # on an indented line        writes the line once for each lane, with the lane's number in its place

Lanes are written out since at -O2 a compiler keeps separate variables in registers, but not an array.
"""

import string
from collections.abc import Mapping
from importlib import resources

LANES = 8


def filled(template: str, features: Mapping[str, bool], words: Mapping[str, object]) -> str:
    lines = []
    conditions: list[bool] = []
    for line in resources.files(__package__).joinpath(template).read_text("ascii").splitlines(keepends=True):
        if line.startswith("@if "):
            conditions.append(any(features[name.strip()] for name in line.removeprefix("@if ").split(" or ")))
        elif line.startswith("@end"):
            conditions.pop()
        elif not all(conditions):
            continue
        elif line.startswith(" ") and "#" in line:
            lines += [line.replace("#", str(lane)) for lane in range(LANES)]
        else:
            lines.append(line)
    return string.Template("".join(lines)).substitute(words)

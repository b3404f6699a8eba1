"""pomdp-solve's .alpha files: a line with an action, a line with its vector, and so on. Always a max."""

from dataclasses import replace

import numpy as np

from reluc_models.builders import max_affine
from reluc_models.envelope import Envelope
from reluc_models.io.files import read_text
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import Array, PathLike


def read(path: PathLike) -> Envelope:
    lines = _words_by_line(read_text(path))
    if not lines or len(lines) % 2:
        raise Error("expected lines in pairs, an action and then its vector; the file may be cut short")
    _, first_vector = lines[1]
    actions = []
    vectors = []
    for (action_line, action), (vector_line, vector) in zip(lines[::2], lines[1::2]):
        actions.append(_action(action_line, action))
        vectors.append(_vector(vector_line, vector, len(first_vector)))
    f = max_affine(vectors)
    return replace(f, metadata=f.metadata._replace(actions=tuple(actions)))


def _words_by_line(text: str) -> list[tuple[int, list[str]]]:
    """The number and the words of each line that has more than a comment."""
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        content, _, _ = line.partition("#")
        words = content.split()
        if words:
            lines.append((number, words))
    return lines


def _action(line: int, words: list[str]) -> str:
    if len(words) != 1:
        raise Error(f"line {line}: expected one action; got {show(' '.join(words))}")
    return words[0]


def _vector(line: int, words: list[str], length: int) -> Array:
    try:
        if len(words) == length:
            return np.array(words, float)
    except ValueError:
        pass  # A word is not a number.
    raise Error(f"line {line}: expected {length} numbers; got {show(' '.join(words))}")

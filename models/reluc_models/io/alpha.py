"""pomdp-solve's .alpha files: a line with an action, a line with its vector, and so on. Always a max."""

from dataclasses import replace

import numpy as np

from reluc_models.builders import max_affine
from reluc_models.envelope import Envelope
from reluc_models.io.files import read_text
from reluc_runtime.base.errors import Error, show
from reluc_runtime.base.types import PathLike


def read(path: PathLike) -> Envelope:
    numbered = enumerate(read_text(path).split("\n"), 1)
    lines = [(number, words) for number, line in numbered if (words := line.partition("#")[0].split())]
    if not lines or len(lines) % 2:
        raise Error("expected lines in pairs, an action and then its vector; the file may be cut short")
    vectors: list[np.ndarray] = []
    for (number, action), (following, words) in zip(lines[::2], lines[1::2]):
        if len(action) != 1:
            raise Error(f"line {number}: expected one action; got {show(' '.join(action))}")
        try:
            vectors.append(np.array(words, float).reshape(len(lines[1][1])))
        except ValueError:
            raise Error(f"line {following}: expected {len(lines[1][1])} numbers; got {show(' '.join(words))}") from None
    f = max_affine(vectors)
    return replace(f, metadata=f.metadata._replace(actions=tuple(words[0] for _, words in lines[::2])))

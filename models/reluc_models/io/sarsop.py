"""SARSOP's XML policies: an output for each observed state, the max of its alpha vectors.

    <Policy type="value">
      <AlphaVector vectorLength="2" numVectors="2">
        <Vector action="0" obsValue="0">1.5 -2</Vector>
        <SparseVector action="1" obsValue="0"><Entry>1 3.5</Entry></SparseVector>
      </AlphaVector>
    </Policy>

`obsValue` is the part of the state that is known for sure, and not an observation. So no max is taken across it.
"""

from dataclasses import replace
from xml.parsers import expat

import numpy as np

from reluc_models.builders import affine
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import Array, PathLike
from reluc_runtime.base.unpacking import read_bytes

MOST_ENTRIES = 1 << 26


def read(path: PathLike) -> Envelope:
    policy = _parse(path)
    count = len(policy.vectors)
    stated = policy.header.get("numVectors", "*").strip()
    if not count or stated not in ("*", str(count)):
        raise Error(f"the policy holds {count} vectors, and its header says {show(stated)}")

    states, groups, sizes = np.unique(policy.states, return_inverse=True, return_counts=True)
    by_state = groups.argsort(kind="stable")
    pieces = affine(policy.vectors)
    # A winner is a vector's place in the whole file, as that is how the actions are listed.
    node = algebra.extreme(algebra.MAX, pieces.node, offsets_of(sizes), members=by_state, numbers=by_state)
    f = replace(pieces, node=node, metadata=pieces.metadata._replace(actions=tuple(policy.actions)))
    return f.named(outputs=[str(state) for state in states])


class _Policy:
    """What has been read so far. The XML parser calls `start` and `end` for each element."""

    def __init__(self) -> None:
        self.has_root = False
        self.header: dict[str, str] = {}  # The attributes of AlphaVector.
        self.length = 0
        self.text: list[str] = []  # Since the last tag.
        # An entry for each vector:
        self.vectors: list[Array] = []
        self.actions: list[str] = []
        self.states: list[int] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.text.clear()
        if not self.has_root:
            _require_policy(tag, attributes)
            self.has_root = True
        if tag == "AlphaVector" and not self.header:
            self.header = attributes
            self.length = int(attributes["vectorLength"])
        elif tag in ("Vector", "SparseVector"):
            if not 0 < self.length * (len(self.vectors) + 1) <= MOST_ENTRIES:
                raise Error(f"vectorLength must be positive, and the policy within {MOST_ENTRIES:,} numbers")
            self.actions.append(attributes["action"].strip())
            self.states.append(int(attributes.get("obsValue", 0)))
            self.vectors.append(np.zeros(self.length))
        elif tag not in ("Policy", "Entry"):
            raise Error(f"unexpected element {show(tag)}")

    def end(self, tag: str) -> None:
        words = "".join(self.text).split()
        self.text.clear()
        if tag == "Vector" and len(words) == self.length:
            self.vectors[-1][:] = words  # numpy reads the numbers.
        elif tag == "Entry" and len(words) == 2 and 0 <= int(words[0]) < self.length:
            index, value = words
            self.vectors[-1][int(index)] = float(value)
        elif words or tag in ("Vector", "Entry"):
            raise Error(f"{show(' '.join(words))} does not fit a {tag} with vectorLength {self.length}")


def _parse(path: PathLike) -> _Policy:
    policy = _Policy()
    parser = expat.ParserCreate()
    parser.StartElementHandler = policy.start
    parser.EndElementHandler = policy.end
    parser.CharacterDataHandler = policy.text.append
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(read_bytes(path).lstrip(), True)  # As bytes, since the file names its own encoding.
    except KeyError as missing:
        raise Error(f"line {parser.CurrentLineNumber}: the attribute {missing} is missing") from None
    except (expat.ExpatError, ValueError, LookupError) as cause:
        raise Error(f"line {parser.CurrentLineNumber}: {one_line(cause)}") from None
    return policy


def _require_policy(tag: str, attributes: dict[str, str]) -> None:
    """Refuse any other root element, and say what it is."""
    if tag.lower() == "pomdpx":
        found = "a POMDPX model"
    elif tag != "Policy":
        found = f"XML of {show(tag)}"
    elif attributes.get("type", "value") != "value":
        found = "a policy graph"
    else:
        return
    raise Error(f"this is {found}, not a policy of alpha vectors")


def _refuse_doctype(*_: object) -> None:
    raise Error("a policy has no DOCTYPE, and XML entities are not expanded")

"""SARSOP's XML policies: an output for each observed state, the max of its alpha vectors."""

from dataclasses import replace
from xml.parsers import expat

import numpy as np

from reluc_models.builders import affine
from reluc_models.envelope import Envelope
from reluc_models.expr import algebra
from reluc_runtime.base.errors import Error, one_line, show
from reluc_runtime.base.ragged import offsets_of
from reluc_runtime.base.types import PathLike

MOST_ENTRIES = 1 << 26


class _Policy:
    def __init__(self) -> None:
        self.header: dict[str, str] = {}
        self.length = 0
        self.actions: list[str] = []
        self.states: list[int] = []
        self.vectors: list[np.ndarray] = []
        self.text: list[str] = []
        self.opened = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.text.clear()
        if not self.opened and (tag != "Policy" or attributes.get("type", "value") != "value"):
            kind = (
                "a POMDPX model"
                if tag.lower() == "pomdpx"
                else "a policy graph"
                if tag == "Policy"
                else f"XML of {show(tag)}"
            )
            raise Error(f"this is {kind}, not a policy of alpha vectors")
        self.opened = True
        if tag == "AlphaVector" and not self.header:
            self.header, self.length = attributes, int(attributes["vectorLength"])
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
            self.vectors[-1][:] = words
        elif tag == "Entry" and len(words) == 2 and 0 <= int(words[0]) < self.length:
            self.vectors[-1][int(words[0])] = float(words[1])
        elif words or tag in ("Vector", "Entry"):
            raise Error(f"{show(' '.join(words))} does not fit a {tag} with vectorLength {self.length}")


def _refuse_doctype(*_: object) -> None:
    raise Error("a policy has no DOCTYPE, and XML entities are not expanded")


def read(path: PathLike) -> Envelope:
    policy, parser = _Policy(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = policy.start, policy.end
    parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = policy.text.append, _refuse_doctype
    try:
        with open(path, "rb") as file:
            parser.Parse(file.read().lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as cause:
        reason = f"the attribute {cause} is missing" if isinstance(cause, KeyError) else one_line(cause)
        raise Error(f"line {parser.CurrentLineNumber}: {reason}") from None
    count, stated = len(policy.vectors), policy.header.get("numVectors", "*").strip()
    if not count or stated not in ("*", str(count)):
        raise Error(f"the policy holds {count} vectors, and its header says {show(stated)}")
    # The observed state is no observation: each has a max of its own.
    states, groups, sizes = np.unique(policy.states, return_inverse=True, return_counts=True)
    members, vectors = groups.argsort(kind="stable"), affine(policy.vectors)
    node = algebra.extreme(1.0, vectors.node, offsets_of(sizes), members, numbers=members)
    return replace(vectors, node=node, metadata=vectors.metadata._replace(actions=tuple(policy.actions))).named(
        outputs=[str(state) for state in states]
    )

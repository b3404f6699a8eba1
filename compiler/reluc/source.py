"""What a network or a file is made from."""

from dataclasses import dataclass, replace
from typing import Any

from reluc_models import pruning
from reluc_models.envelope import Envelope
from reluc_models.passes import simplify
from reluc_models.program import Program
from reluc_runtime.box import Box
from reluc_runtime.errors import Error


@dataclass(frozen=True, eq=False)
class Source:
    """The user's envelope, which results are checked against, and a program that equals it on the domain."""

    envelope: Envelope
    domain: Box
    program: Program

    @staticmethod
    def of(f: Envelope, domain: Any, prune: bool) -> "Source":
        if not isinstance(f, Envelope):
            raise Error(f"expected an envelope; got {type(f).__name__}. Build one, or open a file with reluc.read")
        box = Box.of(domain, f.inputs)
        if isinstance(known := f.record, Box):  # It was read from a file that holds only there.
            box = known if domain is None else box
            if (box.lo < known.lo).any() or (box.hi > known.hi).any():
                raise Error("the domain is wider than that of the file that this was read from; compile its source")
        if not prune:
            return Source(f, box, f.program)
        # Without intercepts, what loses on the simplex loses on its whole cone, and so on the box that stands for it.
        strict = box.strict or (box.simplex and bool(f.program.bias.any()))
        return Source(f, replace(box, strict=strict), pruning.prune(simplify(f.program), box))

"""What a network or a file is made from."""

from dataclasses import dataclass
from typing import Any

from reluc_models.envelope import Envelope
from reluc_models.ir import prune as pruning
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error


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
        program, box = pruning.prune(simplify(f.program), f.box(domain)) if prune else (f.program, f.box(domain))
        return Source(f, box, program)

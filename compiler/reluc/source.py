"""What a network or a file is made from."""

from dataclasses import dataclass, replace
from typing import SupportsIndex

from reluc_models.envelope import Envelope
from reluc_models.ir import prune as pruning
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_models.thinning.ranges import ErrorLike
from reluc_runtime.base.box import Box, Domain
from reluc_runtime.base.errors import Error


def require_envelope(f: object) -> Envelope:
    if not isinstance(f, Envelope):
        raise Error(f"expected an envelope; got {type(f).__name__}. Build one, or open a file with reluc.read")
    return f


@dataclass(frozen=True, eq=False)
class Source:
    """The user's envelope, which results are checked against, and a program that equals it on the domain."""

    envelope: Envelope
    domain: Box
    program: Program
    holds_everywhere: bool = False  # Whether the program is known to be right outside the domain too.
    unpruned: Envelope | None = None  # What the user gave, if the envelope is that pruned to an error.

    @property
    def given(self) -> Envelope:
        return self.envelope if self.unpruned is None else self.unpruned

    @property
    def guard(self) -> Box | None:
        """The domain, if a file that is made from this must give NaN outside it."""
        return None if self.holds_everywhere or self.domain.everywhere else self.domain

    @property
    def limited(self) -> Envelope:
        """The envelope with this domain as its own, as only there does a network equal it."""
        domain = None if self.domain.everywhere else self.domain
        return replace(self.envelope, metadata=self.envelope.metadata._replace(domain=domain))

    @staticmethod
    def of(
        f: Envelope, domain: Domain, prune: bool, error: ErrorLike | None = None, pieces: SupportsIndex | None = None
    ) -> "Source":
        """Flatten the envelope, and prune it if that is asked for."""
        require_envelope(f)
        if error is not None or pieces is not None:
            smaller = f.prune(domain, error=error, pieces=pieces)
            return Source(smaller, smaller.box(None), smaller.program, smaller.domain is None, unpruned=f)
        program = f.program
        box = f.box(domain)
        holds_everywhere = f.domain is None
        if prune:
            whole = simplify(program)
            program, box = pruning.prune(whole, box)
            holds_everywhere = holds_everywhere and len(program.links) == len(whole.links)
        return Source(f, box, program, holds_everywhere)

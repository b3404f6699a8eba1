"""What a network or a file is made from."""

from dataclasses import dataclass, replace

from reluc_models.envelope import Envelope
from reluc_models.ir import prune as pruning
from reluc_models.ir.program import Program
from reluc_models.ir.simplify import simplify
from reluc_runtime.base.box import Box, Domain
from reluc_runtime.base.errors import Error


@dataclass(frozen=True, eq=False)
class Source:
    """The user's envelope, which results are checked against, and a program that equals it on the domain."""

    envelope: Envelope
    domain: Box
    program: Program
    holds_everywhere: bool = False  # Whether the program is known to be right outside the domain too.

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
    def of(f: Envelope, domain: Domain, prune: bool) -> "Source":
        """Flatten the envelope, and prune it if that is asked for."""
        if not isinstance(f, Envelope):
            raise Error(f"expected an envelope; got {type(f).__name__}. Build one, or open a file with reluc.read")
        program = f.program
        box = f.box(domain)
        holds_everywhere = f.domain is None
        if prune:
            whole = simplify(program)
            program, box = pruning.prune(whole, box)
            holds_everywhere = holds_everywhere and len(program.links) == len(whole.links)
        return Source(f, box, program, holds_everywhere)

"""The trees: a program in which every max has become a binary tree of comparisons.

A *comparison* is `max(u, v) = v + relu(u - v)`. It takes one ReLU, its *unit*. The operand v is called *carried*,
because it is needed again after the unit's layer.

>>> print(reluc.compile(reluc.parse("max(x, y, 1 - x)")).trees)
v0 = x
v1 = y
v2 = 1 - x
v3 = v2 + relu(v1 - v2)  (level 1)
v4 = v3 + relu(v0 - v3)  (level 2)  -> output 0
"""

from dataclasses import dataclass

from reluc_models.ir.analysis import levels
from reluc_models.ir.program import Program
from reluc_runtime.base.errors import ensure
from reluc_runtime.base.printing import listing, output_mark
from reluc_runtime.base.types import Array


@dataclass(frozen=True, eq=False)
class Trees:
    """A program whose every max has two members: first u, then the carried v."""

    program: Program
    level: Array  # For each value, how many hidden layers must run before it is known.
    saved_by_chains: int  # About how many units its chains save; see chains.py.

    @property
    def depth(self) -> int:
        return int(self.level.max())

    @property
    def comparisons(self) -> Array:
        """The values that are comparisons."""
        return self.program.is_max.nonzero()[0]

    def __str__(self) -> str:
        program = self.program

        def line(value: int) -> str:
            if program.is_max[value]:
                u, v = program.links_of(value).source
                formula = f"v{v} + relu(v{u} - v{v})"
            else:
                formula = program.formula(value)
            level = f"  (level {self.level[value]})" if self.level[value] else ""
            return f"v{value} = {formula}{level}{output_mark(program.outputs, value)}"

        return listing(program.size, line)

    def validate(self) -> None:
        """Check the invariants that the later stages rely on."""
        program = self.program
        program.validate()
        ensure((program.fan_in[program.is_max] == 2).all(), "every max has two members")
        ensure(not program.tau.any(), "no max is smoothed")
        ensure((self.level == levels(program)).all(), "a comparison is one level above its later operand")


def operands(program: Program, comparisons: Array) -> tuple[Array, Array]:
    """The u and v of some of the trees' comparisons."""
    first_link = program.offsets[comparisons]
    return program.links.source[first_link], program.links.source[first_link + 1]

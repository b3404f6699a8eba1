"""Appending a property's margin to a model, as nodes that every verifier reads: Reshape, Conv, Gemm, Add and Relu.

The margin is compiled, and its trees are written with skip connections: each max is v + relu(u - v), and no unit
carries a value. So a verifier's relaxation still knows that the max is at least u and at least v.

The weights grow with the comparisons, and not with their square or with the model's outputs. For that, a long property
is compiled in parts, and a wide tensor is first narrowed to the entries that a part uses.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reluc.lower.trees import Trees, operands
from reluc.pipeline import compile
from reluc.rewriting.editor import Editor
from reluc.rewriting.linear import FIRST_OPSET_WITH_BROADCASTING
from reluc_models.io.vnnlib import Comparison, Condition, Junction
from reluc_models.ports import Port
from reluc_models.unsafe import UnsafeSet, margin_envelope, with_parts
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

MOST_IN_PART = 32  # Comparisons.
MOST_PLAIN_WIDTH = 256  # A wider tensor is narrowed.
NARROWING = 4  # The least factor by which one Conv shortens a tensor.


class _Block(NamedTuple):
    """A tensor of shape (N, width), and the columns of it that are wanted."""

    tensor: str
    width: int
    columns: Array


def add_margin(editor: Editor, unsafe: UnsafeSet, ports: Sequence[Port], dtype: np.dtype) -> str:
    """The margin, of shape (N, 1). The ports hold the property's variables in turn, and have the type `dtype`."""
    writer = _Writer(editor, ports, dtype)
    short: dict[Condition, Condition] = {}  # Each condition, with its finished parts as variables.
    lengths: dict[Condition, int] = {}  # How many comparisons are in each of those.

    def joined(word: str, parts: list[Condition]) -> Condition:
        junction = Junction(word, parts, {})
        lengths[junction] = sum(lengths.get(part, 1) for part in parts)
        return junction

    for condition in unsafe.conditions:
        if isinstance(condition, Comparison):
            short[condition] = condition
            continue
        groups = _grouped([short[part] for part in condition.parts], lengths)
        while len(groups) > 1:
            groups = _grouped([writer.as_variable(joined(condition.word, group)) for group in groups], lengths)
        short[condition] = joined(condition.word, groups[0])
    return writer.margin(short[unsafe.conditions[-1]])


def _grouped(parts: list[Condition], lengths: dict[Condition, int]) -> list[list[Condition]]:
    """The parts in runs of at most MOST_IN_PART comparisons."""
    groups: list[list[Condition]] = []
    room = 0
    for part in parts:
        length = lengths.get(part, 1)
        if length > room:
            groups.append([])
            room = MOST_IN_PART
        groups[-1].append(part)
        room -= length
    return groups


class _Writer:
    def __init__(self, editor: Editor, ports: Sequence[Port], dtype: np.dtype) -> None:
        self.editor = editor
        self.dtype = dtype
        self.ports = list(ports)  # The margin of each finished part joins them.
        self.starts = [0, *np.cumsum([port.size for port in ports]).tolist()]
        self.broadcasting = {"broadcast": 1} if editor.opset < FIRST_OPSET_WITH_BROADCASTING else {}

    def as_variable(self, condition: Condition) -> Condition:
        """Write a condition's margin, and return the comparison that stands for it."""
        variable = self.starts[-1]
        self.ports.append(Port(self.margin(condition), (1, 1)))
        self.starts.append(variable + 1)
        return Comparison({variable: 1.0}, {})

    def margin(self, condition: Condition) -> str:
        envelope, used = margin_envelope(with_parts(condition))
        *hidden, output = _layers_with_skips(compile(envelope).trees)
        blocks = self.blocks(used)
        for rows in hidden:
            units = self.editor.op("Relu", self.affine(rows, blocks))
            blocks.append(_Block(units, len(rows), np.arange(len(rows))))
        return self.affine(output, blocks)

    def blocks(self, variables: Array) -> list[_Block]:
        """Where some variables are, in rising order."""
        owners = np.searchsorted(self.starts, variables, "right") - 1
        return [
            self.block(self.ports[owner], variables[owners == owner] - self.starts[owner])
            for owner in np.unique(owners)
        ]

    def block(self, port: Port, entries: Array) -> _Block:
        block = _Block(port.name, port.size, entries)
        if port.size > MOST_PLAIN_WIDTH and self.dtype != np.float64:  # onnxruntime has no Conv in float64.
            block = self.narrowed(block)
        if block.tensor == port.name and port.shape == (1, port.size):
            return block
        return block._replace(tensor=self.reshaped(block.tensor, block.width))

    def narrowed(self, block: _Block) -> _Block:
        """The wanted entries in a shorter tensor, with far fewer weights than a matrix over the whole would take.

        Marabou has no Gather. But a vector can be seen as channels of equal length, and a 1 x 1 Conv can keep just the
        channels that hold a wanted entry. Those are then cut into shorter channels, and so on.
        """
        length = block.width
        for factor in _prime_factors(block.width):
            length //= factor
            channels = block.width // length
            kept, new_channel = np.unique(block.columns // length, return_inverse=True)
            if length > 1 and channels >= NARROWING * len(kept):
                filters = (kept[:, None] == np.arange(channels)).astype(self.dtype)[:, :, None, None]
                image = self.reshaped(block.tensor, channels, length, 1)
                tensor = self.editor.op("Conv", image, self.editor.constant(filters), kernel_shape=[1, 1])
                block = _Block(tensor, len(kept) * length, new_channel * length + block.columns % length)
        return block

    def reshaped(self, tensor: str, *shape: int) -> str:
        return self.editor.op("Reshape", tensor, self.editor.integers([-1, *shape]))

    def affine(self, rows: Array, blocks: Sequence[_Block]) -> str:
        """Apply rows that are over (1, the wanted columns of each block).

        What the type rounds off a bias is added as a second term, so a threshold such as 0.1 stays where it was. A
        weight gets no second term: with weights that small, Marabou proves what is false.
        """
        rounded = _rounded(rows, self.dtype)
        products = self.products(rounded, blocks) or [self.gemm(blocks[0], 0.0, rounded[:, 0])]
        total = functools.reduce(functools.partial(self.editor.op, "Add"), products)
        remainder = (rows[:, 0] - rounded[:, 0]).astype(self.dtype)
        if remainder.any():
            return self.editor.op("Add", total, self.editor.constant(remainder), **self.broadcasting)
        return total

    def products(self, rows: Array, blocks: Sequence[_Block]) -> list[str]:
        """A Gemm for each block that the rows use. The first has the bias."""
        bias = rows[:, 0]
        products = []
        start = 1
        for block in blocks:
            weights = rows[:, start : start + len(block.columns)]
            start += len(block.columns)
            if weights.any():
                products.append(self.gemm(block, weights, bias))
                bias = np.zeros_like(bias)
        return products

    def gemm(self, block: _Block, weights: Array | float, bias: Array) -> str:
        matrix = np.zeros((len(bias), block.width), self.dtype)
        matrix[:, block.columns] = weights
        constants = map(self.editor.constant, (matrix, bias))
        return self.editor.op("Gemm", block.tensor, *constants, alpha=1.0, beta=1.0, transB=1, **self.broadcasting)


def _layers_with_skips(trees: Trees) -> list[Array]:
    """The u - v of each level's comparisons, and then the output. Each is a row over (1, x, the units by level)."""
    program = trees.program
    comparisons = trees.comparisons[trees.level[trees.comparisons].argsort(kind="stable")]
    rows = np.hstack([program.leaf.toarray(), np.zeros((program.size, len(comparisons)))])
    rows[comparisons, 1 + program.inputs + np.arange(len(comparisons))] = 1
    for step in program.linked_steps:
        if step.is_max:
            _, carried = operands(program, step.linked)
            rows[step.linked] += rows[carried]
        else:
            sources, weights = program.link_matrix(step.values)
            rows[step.values] += weights @ rows[sources]
    u, v = operands(program, comparisons)
    levels = trees.level[comparisons]
    return [*((rows[u] - rows[v])[levels == level] for level in np.unique(levels)), rows[program.outputs]]


def _rounded(rows: Array, dtype: np.dtype) -> Array:
    with np.errstate(over="ignore"):
        rounded = rows.astype(dtype)
    if not (abs(rows - rounded) <= float(np.finfo(dtype).eps) * abs(rows).max(axis=1, keepdims=True)).all():
        raise Error(f"the property has numbers that the model's type, {dtype}, cannot hold; rescale its comparisons")
    return rounded


def _prime_factors(number: int) -> list[int]:
    factors = []
    for factor in range(2, math.isqrt(number) + 1):
        while number % factor == 0:
            factors.append(factor)
            number //= factor
    return factors if number == 1 else [*factors, number]

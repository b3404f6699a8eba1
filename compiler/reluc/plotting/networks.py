"""Panels that show a network: its trees of comparisons, and the widths of its layers."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from reluc.lower.trees import operands
from reluc.network import Network
from reluc.plotting.style import ACCENT, FAINT, GREEN, INK
from reluc_models.ir.program import Program
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

MOST_VALUES = 4096
MOST_LABELLED_BARS = 16


def draw_tree(ax: Axes, net: Network) -> None:
    """Each value at the height of its hidden layer, with an edge to each value that uses it."""
    program = net.trees.program
    if program.size > MOST_VALUES:
        raise Error(
            f"the trees have {program.size:,} values, too many to draw; the limit is {MOST_VALUES:,}. Plot the widths"
        )
    x = _horizontal_places(program)
    y = net.trees.level
    places = np.column_stack([x, y])
    comparisons = net.trees.comparisons
    u, v = operands(program, comparisons)
    terms = program.links[~program.is_member]
    _draw_edges(ax, places[v], places[comparisons], INK, "carried")
    _draw_edges(ax, places[u], places[comparisons], FAINT, "compared")
    _draw_edges(ax, places[terms.source], places[terms.target], GREEN, "summed")

    marker_area = float(np.clip(600 / program.size, 2, 30))
    ax.scatter(x[program.is_piece], y[program.is_piece], s=marker_area, c=INK, marker="s", label="piece")
    ax.scatter(x[comparisons], y[comparisons], s=marker_area, c=ACCENT, label="max")
    ax.set(xticks=[], ylabel="hidden layer", title=f"{len(comparisons):,} comparisons")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize=8)


def _horizontal_places(program: Program) -> Array:
    """The pieces stand at 1, 2, 3 and so on, and every other value stands over the mean of its sources."""
    x = np.zeros(program.size)
    pieces = _pieces_depth_first(program)
    x[pieces] = np.arange(1, len(pieces) + 1)
    for step in program.linked_steps:
        x[step.linked] = step.total(x[step.links.source]) / step.fan_in
    return x


def _pieces_depth_first(program: Program) -> list[int]:
    """In this order the edges of a tree do not cross."""
    pieces = []
    seen = set()
    stack = program.outputs[::-1].tolist()
    while stack:
        value = stack.pop()
        if value in seen:
            continue
        seen.add(value)
        if program.is_piece[value]:
            pieces.append(value)
        stack += program.links_of(value).source[::-1].tolist()
    return pieces


def _draw_edges(ax: Axes, starts: Array, ends: Array, colour: str, label: str) -> None:
    if len(starts):  # Or the legend would name edges that are not there.
        ax.add_collection(LineCollection(list(zip(starts, ends)), color=colour, label=label, zorder=1))


def draw_widths(ax: Axes, net: Network) -> None:
    """A bar for each hidden layer."""
    bars = ax.bar(np.arange(1, net.depth + 1), net.widths, color=INK)
    if net.depth <= MOST_LABELLED_BARS:
        ax.bar_label(bars, fontsize=8)
    ax.set(xlabel="hidden layer", ylabel="units", title=f"{net.units:,} units, depth {net.depth}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))

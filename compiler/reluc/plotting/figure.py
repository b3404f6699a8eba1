"""Pictures of envelopes and networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import LightSource
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from reluc.lower.trees import operands
from reluc.network import Network
from reluc.pipeline import compile
from reluc_models.envelope import Envelope, align
from reluc_models.io.files import replacing
from reluc_runtime.base.arguments import finite, real
from reluc_runtime.base.box import Box
from reluc_runtime.base.errors import Error, choose, show
from reluc_runtime.base.types import Array, PathLike

KINDS = ("line", "cells", "contours", "error", "surface", "rate", "tree", "widths")
MOST_LINES, MOST_NODES = 200, 4096
INK, ACCENT, FAINT = "#16425b", "#d9730d", "#b8c4cc"
TEXT: dict[str, Any] = {"parse_math": False}  # A name with dollar signs is still a name.


@dataclass(frozen=True, eq=False)
class _View:
    """One or two inputs that vary over the box, with the others fixed `at` a point."""

    box: Box
    axes: list[int]
    at: Array
    names: list[str]
    target: Callable[[Array], Any] | None

    def grid(self, count: int) -> tuple[list[Array], Array]:
        coordinates = np.meshgrid(*(np.linspace(self.box.lo[i], self.box.hi[i], count) for i in self.axes))
        points = np.tile(self.at, (coordinates[0].size, 1))
        points[:, self.axes] = np.column_stack([values.ravel() for values in coordinates])
        return list(coordinates), points

    def truth(self, points: Array) -> Array:
        if self.target is None:
            raise Error("this kind of plot needs a target: the function that the envelope stands for")
        values = real(self.target(points), "the target's result")
        if values.size != len(points):
            raise Error(f"the target must give one value for each of {len(points)} points; got shape {values.shape}")
        return values.ravel()

    def label(self, ax: Any, f: Envelope, note: str = "") -> None:
        for setter, i in zip((ax.set_xlabel, ax.set_ylabel), self.axes):
            setter(self.names[i], **TEXT)
        fixed = [f"{name} = {self.at[i]:.3g}" for i, name in enumerate(self.names) if i not in self.axes]
        where = "" if not fixed else f"\nat {', '.join(fixed[:3])}{', ...' * (len(fixed) > 3)}"
        smooth = ", smoothed" if f.program.tau.any() else ""
        ax.set_title(f"{f.pieces:,} pieces{smooth}{note}{where}", fontsize=10, **TEXT)


def _line(ax: Any, f: Envelope, view: _View) -> None:
    (x,), points = view.grid(1001)
    values, pieces = f(points), f.program.leaf[f.program.is_piece.nonzero()[0]]
    ax.plot(x, values, color=INK, linewidth=2.2, label="envelope", zorder=3)
    if view.target:
        ax.plot(x, view.truth(points), color=ACCENT, linestyle="--", label="target", zorder=4)
    ax.set(xlim=(x[0], x[-1]), ylim=ax.get_ylim())
    if f.plan.sign and pieces.shape[0] <= MOST_LINES:  # With the losers too.
        ends = f.plan.sign * (pieces @ np.column_stack([np.ones(2), points[[0, -1]]]).T)
    else:
        slopes = f.gradient(points)[:, view.axes[0]]
        first = np.flatnonzero(np.diff(slopes, prepend=np.inf))
        ends = (values[first, None] + slopes[first, None] * (x[[0, -1]] - x[first, None]))[
            : MOST_LINES * (len(first) <= MOST_LINES)
        ]
    if len(ends):
        ax.add_collection(
            LineCollection(
                list(np.stack(np.broadcast_arrays(x[[0, -1]], ends), -1)), color=FAINT, linewidth=0.7, label="pieces"
            )
        )
    ax.legend(frameon=False)
    view.label(ax, f)


def _cell_colours(f: Envelope, points: Array, count: int) -> tuple[Array, Array]:
    """A colour for each slope, and the pixels at which it changes."""
    if f.program.tau.any():
        raise Error("a smoothed envelope has no cells; plot its contours or its surface")
    cell = np.unique(f.gradient(points) @ np.random.default_rng(0).random(f.inputs), return_inverse=True)[1].reshape(
        count, count
    )
    edge = (np.diff(cell, axis=0, prepend=cell[:1]) != 0) | (np.diff(cell, axis=1, prepend=cell[:, :1]) != 0)
    return colormaps["GnBu"](0.15 + 0.6 * np.random.default_rng(0).random(cell.max() + 1)[cell]), edge


def _cells(ax: Any, f: Envelope, view: _View) -> None:
    (x, y), points = view.grid(600)
    colours, edge = _cell_colours(f, points, len(x))
    colours[edge] = 1.0
    ax.imshow(colours, origin="lower", extent=(x.min(), x.max(), y.min(), y.max()), aspect="auto")
    view.label(ax, f)


def _contours(ax: Any, f: Envelope, view: _View) -> None:
    (x, y), points = view.grid(301)
    values = f(points).reshape(x.shape)
    filled = ax.contourf(x, y, values, 14, cmap="GnBu")
    ax.contour(x, y, values, filled.levels, colors=INK, linewidths=1, linestyles="solid")
    if view.target:
        ax.contour(
            x, y, view.truth(points).reshape(x.shape), filled.levels, colors=ACCENT, linewidths=1, linestyles="dashed"
        )
        keys = [
            Line2D([], [], color=INK, label="envelope"),
            Line2D([], [], color=ACCENT, linestyle="--", label="target"),
        ]
        ax.legend(handles=keys, loc="upper right", fontsize=8)
    ax.figure.colorbar(filled, ax=ax)
    view.label(ax, f)


def _surface(ax: Any, f: Envelope, view: _View) -> None:
    (x, y), points = view.grid(201)
    values, slopes = f(points).reshape(x.shape), f.gradient(points)[:, view.axes]
    # Light from the true normals shows each face as flat.
    normals = np.column_stack([-slopes * [np.ptp(x), np.ptp(y)] / (np.ptp(values) or 1.0), np.ones(len(points))])
    light = normals @ LightSource(200, 40).direction / np.linalg.norm(normals, axis=1)
    colours = colormaps["GnBu"](0.95 - 0.8 * (light - light.min()) / (np.ptp(light) or 1.0)).reshape(*x.shape, 4)
    ax.plot_surface(x, y, values, facecolors=colours, rstride=1, cstride=1, linewidth=0, antialiased=False, shade=False)
    ax.view_init(38, -55)
    ax.set_box_aspect(None, zoom=0.9)
    ax.locator_params(nbins=4)
    view.label(ax, f)


def _errors(axes: Sequence[Any], envelopes: list[Envelope], view: _View) -> None:
    coordinates, points = view.grid(401)
    errors = [f(points) - view.truth(points) for f in envelopes]
    largest = max(np.nanmax(abs(error)) for error in errors) or 1.0
    for ax, f, error in zip(axes, envelopes, errors):
        if len(coordinates) == 1:
            ax.plot(coordinates[0], error, color=INK)
            ax.set(ylim=(-1.05 * largest, 1.05 * largest), ylabel="envelope - target")
        else:
            image = ax.pcolormesh(
                *coordinates, error.reshape(401, 401), cmap="RdBu_r", vmin=-largest, vmax=largest, rasterized=True
            )
        view.label(ax, f, f", off by up to {np.nanmax(abs(error)):.2g}")
    if len(coordinates) == 2:
        axes[0].figure.colorbar(image, ax=axes, label="envelope - target")


def _rate(ax: Any, envelopes: list[Envelope], view: _View) -> None:
    envelopes, d = sorted(envelopes, key=lambda f: f.pieces), len(view.at)
    counts, bounds = np.array([[f.pieces, f.error_bound] for f in envelopes]).T
    series = {"error bound": bounds} if (bounds > 0).all() else {}
    if view.target or not series:
        points = np.random.default_rng(0).uniform(view.box.lo, view.box.hi, (50_000, d))
        series["largest error seen"] = np.array([abs(f(points) - view.truth(points)).max() for f in envelopes])
    for (label, errors), style in zip(
        series.items(), ({"color": INK, "marker": "o"}, {"color": ACCENT, "marker": "x"})
    ):
        ax.loglog(counts, errors, label=label, **style)
    ax.loglog(counts, 1.5 * errors[-1] * (counts / counts[-1]) ** (-2 / d), ":", color="grey", label=f"slope -2/{d}")
    ax.set(xlabel="pieces", ylabel="error", xticks=counts, xticklabels=counts.astype(int))
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)


def _tree(ax: Any, net: Network) -> None:
    program, level = net.trees.program, net.trees.level
    if program.size > MOST_NODES:
        raise Error(
            f"the trees have {program.size:,} values, too many to draw; the limit is {MOST_NODES:,}. Plot the widths"
        )
    # Pieces take their places in depth-first order, and every other value stands over its sources.
    x, seen, stack = np.zeros(program.size), set(), program.outputs[::-1].tolist()
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            x[value] = x.max() + 1 if program.is_piece[value] else 0
            stack += program.links.source[program.offsets[value] : program.offsets[value + 1]][::-1].tolist()
    for step in program.linked_steps:
        x[step.linked] = step.total(x[step.links.source]) / step.fan_in
    places, comparisons = np.column_stack([x, level]), program.is_max.nonzero()[0]
    (u, v), sums = operands(program, comparisons), ~program.is_max[program.links.target]
    edges = [
        (v, comparisons, INK, "carried"),
        (u, comparisons, FAINT, "compared"),
        (program.links.source[sums], program.links.target[sums], "#8fbf9f", "summed"),
    ]
    for sources, targets, colour, label in (edge for edge in edges if len(edge[0])):
        ax.add_collection(
            LineCollection(list(np.stack([places[sources], places[targets]], 1)), color=colour, label=label, zorder=1)
        )
    size = float(np.clip(600 / program.size, 2, 30))
    ax.scatter(*places[program.is_piece].T, size, INK, marker="s", label="piece")
    ax.scatter(*places[comparisons].T, size, ACCENT, label="max")
    ax.set(xticks=[], ylabel="hidden layer", title=f"{len(comparisons):,} comparisons")
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, fontsize=8)


def _widths(ax: Any, net: Network) -> None:
    bars = ax.bar(np.arange(1, net.depth + 1), net.widths, color=INK)
    if net.depth <= 16:
        ax.bar_label(bars, fontsize=8)
    ax.set(xlabel="hidden layer", ylabel="units", title=f"{net.units:,} units, depth {net.depth}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _view(first: Envelope | Network, domain: Any, inputs: Any, at: Any, target: Any, count: int) -> _View:
    f = first.envelope if isinstance(first, Network) else first
    known = first.domain if isinstance(first, Network) and not first.domain.everywhere else f.budget.box
    box, names = (known if domain is None else Box.of(domain, f.inputs)).within(1.0), f.input_names
    chosen = (
        list(range(min(count or 2, f.inputs)))
        if inputs is None
        else [inputs]
        if isinstance(inputs, int | str)
        else list(inputs)
    )
    axes: list[Any] = [names.index(key) if key in names else key for key in chosen]
    if (
        not all(i in range(f.inputs) for i in axes)
        or len(set(axes)) != len(axes)
        or len(axes) not in ([count] if count else [1, 2])
    ):
        raise Error(f"this plot needs {count or 'one or two'} of the inputs {show(names)}; got {show(chosen)}")
    point = (box.lo + box.hi) / 2 if at is None else finite(at, "at")
    if point.shape != (f.inputs,):
        raise Error(f"at must give all {f.inputs} inputs; got shape {point.shape}")
    return _View(box, axes, point, names, target)


def plot(
    f: Envelope | Network | Sequence[Envelope | Network],
    path: PathLike | None = None,
    kind: str | None = None,
    domain: Any = None,
    target: Callable[[Array], Any] | None = None,
    inputs: Any = None,
    at: Any = None,
) -> Figure:
    """Draw an envelope or a network, or several side by side; returns the figure, and saves it to `path` if given.

    `kind` is line, cells, contours, error, surface, rate (error against pieces), tree or widths. With more than two
    inputs it shows a slice: `inputs` names those that vary, and the others stay `at` a point, by default the centre.
    """
    subjects: list[Any] = list(f) if isinstance(f, list | tuple) else [f]
    if not subjects or not all(isinstance(subject, Envelope | Network) for subject in subjects):
        raise Error(f"expected an envelope, a network or a list of them; got {show(f)}")
    envelopes = [subject.envelope if isinstance(subject, Network) else subject for subject in subjects]
    if kind is None:
        flat = envelopes[0].inputs == 1 or (inputs is not None and np.size(inputs) == 1)
        smooth = target or any(g.program.tau.any() for g in envelopes)
        kind = "widths" if isinstance(subjects[0], Network) else "line" if flat else "contours" if smooth else "cells"
    count = 1 if choose("kind", kind, KINDS) == "rate" else len(subjects)
    figure = Figure((1 + 4.2 * count, 4.2), dpi=130, layout="constrained")
    axes = figure.subplots(1, count, squeeze=False, subplot_kw={"projection": "3d" if kind == "surface" else None})[0]
    if kind in ("tree", "widths"):
        for ax, subject in zip(axes, subjects):
            (_tree if kind == "tree" else _widths)(
                ax, subject if isinstance(subject, Network) else compile(subject, domain)
            )
    else:
        if wide := [g for g in envelopes if g.size > 1]:
            raise Error(f"choose one of the outputs {show(wide[0].output_names)} to plot")
        if isinstance(target, Envelope):
            target = align([envelopes[0], target])[1]
        envelopes = align(envelopes)
        view = _view(subjects[0], domain, inputs, at, target, {"line": 1, "error": 0, "rate": 0}.get(kind, 2))
        if kind == "rate":
            _rate(axes[0], envelopes, view)
        elif kind == "error":
            _errors(list(axes), envelopes, view)
        else:
            for ax, g in zip(axes, envelopes):
                {"line": _line, "cells": _cells, "contours": _contours, "surface": _surface}[kind](ax, g, view)
    if path is not None:
        suffix = choose("the picture's suffix", Path(path).suffix.lower(), (".png", ".svg", ".pdf", ".jpg"))
        with replacing(path) as draft:
            figure.savefig(draft, format=suffix[1:])
    return figure

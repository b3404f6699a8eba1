"""`plot`: choosing the kind of picture, laying out its panels and saving it."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reluc.network import Network
from reluc.pipeline import compile
from reluc.plotting.accuracy import draw_errors, draw_rate, draw_tradeoff
from reluc.plotting.envelopes import draw_cells, draw_contours, draw_line, draw_surface
from reluc.plotting.networks import draw_tree, draw_widths
from reluc.plotting.view import Inputs, Subject, TrueFunction, View, envelope_of, is_on_simplex
from reluc.tradeoffs import tradeoff
from reluc_models.envelope import Envelope, align
from reluc_models.io.files import replacing
from reluc_models.io.suffixes import PICTURES, suffix_of
from reluc_runtime.base.box import Domain
from reluc_runtime.base.errors import Error, choose, show
from reluc_runtime.base.types import PathLike, Points

Kind = Literal["line", "cells", "contours", "error", "surface", "rate", "tradeoff", "tree", "widths"]

NETWORK_PANELS = {"tree": draw_tree, "widths": draw_widths}
ENVELOPE_PANELS = {"line": draw_line, "cells": draw_cells, "contours": draw_contours, "surface": draw_surface}
# How many inputs vary in each kind. None allows one or two.
DIMENSIONS = {"line": 1, "cells": 2, "contours": 2, "surface": 2, "error": None, "rate": None}

PANEL_INCHES = 4.2


def plot(
    f: Subject | Sequence[Subject],
    path: PathLike | None = None,
    kind: Kind | None = None,
    domain: Domain = None,
    target: TrueFunction | None = None,
    inputs: Inputs = None,
    at: Points | None = None,
) -> Figure:
    """Draw an envelope or a network, or several side by side. Returns the matplotlib figure.

    Args:
        f: An envelope, a network, or a list of them. Each has one output, except for the last three kinds.
        path: A .png, .svg, .pdf or .jpg file to save the picture to.
        kind: "line" over one input; "cells", "contours" or "surface" over two; "error" against the target; "rate",
            for a list's errors against their piece counts; "tradeoff", for the error of pruning against the pieces
            and units that are left; "tree" or "widths" for the compiled network. By default it suits `f`.
        domain: The box to show: (lo, hi), each a number or d of them. By default it is the box on which `f` holds,
            with open sides closed at about 1. What lies outside the domain of `f` is left out.
        target: The function that `f` stands for. It maps points of shape (n, d) to values of shape (n,).
        inputs: The one or two inputs that vary, by name or position. By default they are the first.
        at: A point, of shape (d,) or by name, at which the other inputs stay. By default it is the centre of the box.

    >>> figure = reluc.plot(reluc.parse("max(x, y, z)"), "f.png", inputs="y", at=[0, 0, 0.5])
    >>> print(figure.axes[0].get_title())
    3 pieces
    at x = 0, z = 0.5
    """
    if path is not None:
        choose("the picture's suffix", suffix_of(path), PICTURES)
    subjects = _subjects(f)
    if kind is None:
        kind = _default_kind(subjects, inputs, has_target=target is not None)
    kind = choose("kind", kind, get_args(Kind))
    figure, panels = _blank_figure(kind, len(subjects))

    if kind in NETWORK_PANELS:
        for ax, subject in zip(panels, subjects):
            net = subject if isinstance(subject, Network) else compile(subject, domain)
            NETWORK_PANELS[kind](ax, net)
    elif kind == "tradeoff":
        for ax, subject in zip(panels, subjects):
            draw_tradeoff(ax, tradeoff(envelope_of(subject), domain))
    else:
        envelopes = _single_outputs(subjects)
        envelopes = align(envelopes)
        if isinstance(target, Envelope):
            _, target = align([envelopes[0], target])
        view = View.of(envelopes, DIMENSIONS[kind], domain=domain, inputs=inputs, at=at, target=target)
        _draw_envelopes(kind, panels, envelopes, view)

    if path is not None:
        with replacing(path) as draft:
            figure.savefig(draft, format=suffix_of(path).removeprefix("."))
    return figure


def _subjects(f: object) -> list[Subject]:
    given = f if isinstance(f, list | tuple) else [f]
    subjects = [item for item in given if isinstance(item, Envelope | Network)]
    if not subjects or len(subjects) < len(given):
        raise Error(f"expected an envelope, a network or a list of them; got {show(f)}")
    return subjects


def _default_kind(subjects: list[Subject], inputs: Inputs, has_target: bool) -> Kind:
    first = subjects[0]
    if isinstance(first, Network):
        return "widths"
    one_is_chosen = inputs is not None and np.size(inputs) == 1
    free_inputs = first.inputs - 1 if is_on_simplex(first) else first.inputs
    if free_inputs == 1 or one_is_chosen:
        return "line"
    if has_target or any(envelope_of(subject).program.tau.any() for subject in subjects):
        return "contours"
    return "cells"


def _blank_figure(kind: Kind, subjects: int) -> tuple[Figure, list[Axes]]:
    """A row with a panel for each subject. A rate has them all in one panel."""
    count = 1 if kind == "rate" else subjects
    figure = Figure((1 + PANEL_INCHES * count, PANEL_INCHES), dpi=130, layout="constrained")
    projection = "3d" if kind == "surface" else None
    (row,) = figure.subplots(1, count, squeeze=False, subplot_kw={"projection": projection})
    return figure, list(row)


def _single_outputs(subjects: list[Subject]) -> list[Envelope]:
    """The subjects' envelopes. Refuses one with several outputs."""
    envelopes = [envelope_of(subject) for subject in subjects]
    for f in envelopes:
        if f.size > 1:
            raise Error(f"choose one of the outputs {show(f.output_names)} to plot")
    return envelopes


def _draw_envelopes(kind: Kind, panels: list[Axes], envelopes: list[Envelope], view: View) -> None:
    if kind == "rate":
        draw_rate(panels[0], envelopes, view)
    elif kind == "error":
        draw_errors(panels, envelopes, view)
    else:
        for ax, f in zip(panels, envelopes):
            ENVELOPE_PANELS[kind](ax, f, view)

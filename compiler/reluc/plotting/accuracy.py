"""Panels that show how far envelopes are from their target: over the inputs, and against the number of pieces."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from reluc.plotting.style import ACCENT, INK, SIGNED_SHADES
from reluc.plotting.view import View
from reluc.tradeoffs import Tradeoff
from reluc_models.envelope import Envelope
from reluc_runtime.base.types import Array

ERROR_LABEL = "envelope - target"
RATE_POINTS = 50_000


def draw_errors(panels: Sequence[Axes], envelopes: Sequence[Envelope], view: View) -> None:
    """Each envelope less the target, in a panel of its own. All the panels share one scale."""
    coordinates, points = view.grid(401)
    errors = [f(points) - view.target_values(points) for f in envelopes]
    worst_errors = [np.nanmax(abs(error)) for error in errors]
    limit = max(worst_errors) or 1.0
    if len(coordinates) == 1:
        _draw_error_lines(panels, errors, limit, *coordinates)
    else:
        _draw_error_maps(panels, errors, limit, *coordinates)
    for ax, f, worst in zip(panels, envelopes, worst_errors):
        view.label(ax, f, note=f", off by up to {worst:.2g}")


def _draw_error_lines(panels: Sequence[Axes], errors: list[Array], limit: float, x: Array) -> None:
    for ax, error in zip(panels, errors):
        ax.plot(x, error, color=INK)
        ax.set(ylim=(-1.05 * limit, 1.05 * limit), ylabel=ERROR_LABEL)


def _draw_error_maps(panels: Sequence[Axes], errors: list[Array], limit: float, x: Array, y: Array) -> None:
    maps = [
        ax.pcolormesh(x, y, error.reshape(x.shape), cmap=SIGNED_SHADES, vmin=-limit, vmax=limit, rasterized=True)
        for ax, error in zip(panels, errors)
    ]
    panels[0].figure.colorbar(maps[-1], ax=panels, label=ERROR_LABEL)


def draw_rate(ax: Axes, envelopes: Sequence[Envelope], view: View) -> None:
    """The errors against the piece counts m, beside m^(-2/d): the best rate for a smooth convex function."""
    envelopes = sorted(envelopes, key=lambda f: f.pieces)
    counts = np.array([f.pieces for f in envelopes], float)
    curves = _error_curves(envelopes, view)
    for (label, errors), colour, marker in zip(curves.items(), (INK, ACCENT), ("o", "x")):
        ax.loglog(counts, errors, label=label, color=colour, marker=marker)

    # The guide ends a little above the end of the last curve, so that both can be seen.
    d = len(view.at)
    last_curve = list(curves.values())[-1]
    guide = 1.5 * last_curve[-1] * (counts / counts[-1]) ** (-2 / d)
    ax.loglog(counts, guide, ":", color="grey", label=f"slope -2/{d}")
    ax.set(xlabel="pieces", ylabel="error", xticks=counts, xticklabels=counts.astype(int))
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)


def _error_curves(envelopes: Sequence[Envelope], view: View) -> dict[str, Array]:
    """The envelopes' bounds, if they all have one; and their errors at random points, if there is a target."""
    curves = {}
    bounds = np.array([f.error_bound for f in envelopes])
    if (bounds > 0).all():
        curves["error bound"] = bounds
    if view.target is not None or not curves:  # With neither, this asks the user for a target.
        points = view.random_points(RATE_POINTS)
        curves["largest error seen"] = np.array([abs(f(points) - view.target_values(points)).max() for f in envelopes])
    return curves


def draw_tradeoff(ax: Axes, tradeoff: Tradeoff) -> None:
    """The certified error of pruning, against the pieces and the units that are left. Dotted lines mark no error."""
    exact = tradeoff.choices[-1]
    by_pieces = {choice.pieces: choice for choice in tradeoff.choices if choice.error}
    choices = list(by_pieces.values())
    errors = [choice.error for choice in choices]
    ax.set(xscale="log", yscale="log", xlabel="pieces or units", ylabel="certified error")
    ax.plot([choice.pieces for choice in choices], errors, color=INK, marker="o", label="pieces")
    ax.plot([choice.units or np.nan for choice in choices], errors, color=ACCENT, marker="x", label="units")
    for choice in choices:
        place = (choice.pieces, choice.error)
        ax.annotate(
            choice.allowed, place, xytext=(-6, -4), textcoords="offset points", ha="right", va="top", fontsize=8
        )
    ax.axvline(exact.pieces, color=INK, linestyle=":")
    ax.axvline(max(exact.units, 1), color=ACCENT, linestyle=":")
    if not choices:
        ax.set_ylim(0.1, 1)
    ax.margins(0.12)
    ax.set_title(f"{tradeoff.pieces:,} pieces; {exact.pieces:,} with no error")
    ax.legend(frameon=False, loc="lower left")

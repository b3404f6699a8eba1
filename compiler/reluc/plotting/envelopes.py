"""Panels that show one envelope: over one input as a line, and over two as cells, contours or a surface."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LightSource
from matplotlib.lines import Line2D
from mpl_toolkits.mplot3d import Axes3D

from reluc.plotting.style import ACCENT, FAINT, INK, SHADES
from reluc.plotting.view import View
from reluc_models.envelope import Envelope
from reluc_runtime.base.errors import Error
from reluc_runtime.base.types import Array

MOST_LINES = 200  # More pieces than this would be drawn as one grey smear.
CONTOUR_LEVELS = 14


def draw_line(ax: Axes, f: Envelope, view: View) -> None:
    """The envelope over one input, with its pieces as faint lines."""
    (x,), points = view.grid(1001)
    values = f(points)
    ax.plot(x, values, color=INK, linewidth=2.2, label="envelope", zorder=3)
    if view.target is not None:
        ax.plot(x, view.target_values(points), color=ACCENT, linestyle="--", label="target", zorder=4)
    ax.set(xlim=(x[0], x[-1]), ylim=ax.get_ylim())  # Fixed here, so that the pieces do not stretch them.

    is_plain = f.plan.sign != 0  # One max or min of pieces.
    if is_plain and f.program.is_piece.sum() <= MOST_LINES:
        heights = _every_piece_at_ends(f, points)
    else:
        heights = _winning_pieces_at_ends(x, values, slopes=view.slopes(f, points)[:, 0])
    if 0 < len(heights) <= MOST_LINES:
        lines = [[(x[0], left), (x[-1], right)] for left, right in heights]
        ax.add_collection(LineCollection(lines, color=FAINT, linewidth=0.7, label="pieces"))
    ax.legend(frameon=False)
    view.label(ax, f)


def _every_piece_at_ends(f: Envelope, points: Array) -> Array:
    """The pieces of a plain max or min at the first and the last point, as (pieces, 2)."""
    pieces = f.program.leaf[f.program.is_piece.nonzero()[0]]
    ends = np.column_stack([np.ones(2), points[[0, -1]]])  # Rows (1, x).
    return f.plan.sign * (pieces @ ends.T)  # A min is stored as a max of negated pieces.


def _winning_pieces_at_ends(x: Array, values: Array, slopes: Array) -> Array:
    """Each straight stretch of a curve, extended to the first and the last x, as (stretches, 2)."""
    starts = np.flatnonzero(np.diff(slopes, prepend=np.inf))
    to_ends = x[[0, -1]] - x[starts, None]
    return values[starts, None] + slopes[starts, None] * to_ends


def draw_cells(ax: Axes, f: Envelope, view: View) -> None:
    """The regions on which the envelope is affine, each in a shade of its own, with white edges."""
    if f.program.tau.any():
        raise Error("a smoothed envelope has no cells; plot its contours or its surface")
    (x, y), points = view.grid(600)
    cell = _cell_numbers(f, points).reshape(x.shape)
    shade_of_cell = 0.15 + 0.6 * np.random.default_rng(0).random(cell.max() + 1)  # Neither end of the colour map.
    colours = colormaps[SHADES](shade_of_cell[cell])

    is_edge = np.zeros(cell.shape, bool)
    is_edge[1:, :] |= cell[1:, :] != cell[:-1, :]
    is_edge[:, 1:] |= cell[:, 1:] != cell[:, :-1]
    colours[is_edge] = 1.0
    colours[np.isnan(points).any(axis=1).reshape(x.shape)] = 1.0
    ax.imshow(colours, origin="lower", extent=(x.min(), x.max(), y.min(), y.max()), aspect="auto")
    view.label(ax, f)


def _cell_numbers(f: Envelope, points: Array) -> Array:
    """A number for each distinct gradient. They are told apart by their component along one random direction."""
    direction = np.random.default_rng(0).random(f.inputs)
    _, numbers = np.unique(f.gradient(points) @ direction, return_inverse=True)
    return numbers


def draw_contours(ax: Axes, f: Envelope, view: View) -> None:
    """The envelope's contours, and the target's at the same levels."""
    (x, y), points = view.grid(301)
    values = f(points).reshape(x.shape)
    filled = ax.contourf(x, y, values, CONTOUR_LEVELS, cmap=SHADES)
    ax.contour(x, y, values, filled.levels, colors=INK, linewidths=1, linestyles="solid")
    if view.target is not None:
        target = view.target_values(points).reshape(x.shape)
        ax.contour(x, y, target, filled.levels, colors=ACCENT, linewidths=1, linestyles="dashed")
        keys = [
            Line2D([], [], color=INK, label="envelope"),
            Line2D([], [], color=ACCENT, linestyle="--", label="target"),
        ]
        ax.legend(handles=keys, loc="upper right", fontsize=8)
    ax.figure.colorbar(filled, ax=ax)
    view.label(ax, f)


def draw_surface(ax: Axes3D, f: Envelope, view: View) -> None:
    """The envelope in perspective. It is lit by its true normals, and not the grid's, so each face looks flat."""
    (x, y), points = view.grid(201)
    values = f(points).reshape(x.shape)
    slopes = view.slopes(f, points)
    height = np.nanmax(values) - np.nanmin(values)
    slopes_as_drawn = (
        np.nan_to_num(slopes) * [np.ptp(x), np.ptp(y)] / (height or 1.0)
    )  # Each axis is scaled to one length.
    colours = _lit_colours(slopes_as_drawn).reshape(*x.shape, 4)
    ax.plot_surface(x, y, values, facecolors=colours, rstride=1, cstride=1, linewidth=0, antialiased=False, shade=False)
    ax.view_init(elev=38, azim=-55)
    ax.set_box_aspect(None, zoom=0.9)
    ax.locator_params(nbins=4)
    view.label(ax, f)


def _lit_colours(slopes: Array) -> Array:
    """A colour for each pair of slopes: the more squarely a face meets the light, the paler it is."""
    normals = np.column_stack([-slopes, np.ones(len(slopes))])
    light = normals @ LightSource(azdeg=200, altdeg=40).direction / np.linalg.norm(normals, axis=1)
    paleness = 0.8 * (light - light.min()) / (np.ptp(light) or 1.0)
    return colormaps[SHADES](0.95 - paleness)

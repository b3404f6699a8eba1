"""Draw docs/bowl.png: the README's example as a surface, as cells and as a signed error."""

from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.image import imsave

import reluc

Q = np.array([[1.5, 0.4], [0.4, 0.8]])


def bowl(X):
    return (X @ Q * X).sum(axis=1) / 2


f = reluc.approximate(bowl, domain=([-1, -1], [1, 1]), pieces=48, gradient=lambda X: X @ Q)
panels = []
for kind in ("surface", "cells", "error"):
    canvas = FigureCanvasAgg(reluc.plot(f, kind=kind, target=bowl))
    canvas.figure.set_dpi(100)
    canvas.draw()
    panels.append(np.array(canvas.buffer_rgba()))
imsave(Path(__file__).parent.parent / "docs" / "bowl.png", np.hstack(panels))

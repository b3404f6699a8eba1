"""Piecewise-affine laws, given region by region, as exact maxima of minima.

`regions` holds the partition, and `continuity` refuses a jump. Each `output` is then treated alone: `cells` finds the
minima that equal it, `lattice` keeps few and short ones, and `sharing` finds what those have in common. `violation`
tells the regions from what is outside them. `piecewise` is the way in.
"""

"""Piecewise-affine laws, given region by region, as exact maxima of minima."""

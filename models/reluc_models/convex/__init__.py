"""Approximating a convex function by its tangent planes, with a certified error."""

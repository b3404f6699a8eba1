"""Approximating a convex function by its tangent planes, with a certified error.

`region` and `function` read the user's arguments, and `target` joins them in coordinates of unit size. `gaps` finds
where planes lie furthest below the target. `placing` (with `coverings`) makes those gaps small, `judging` bounds them,
and `approximation` turns the result into an envelope.
"""

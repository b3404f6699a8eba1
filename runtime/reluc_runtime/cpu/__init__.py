"""A plan on numpy arrays: the fused kernel, its variant for few points, and the cell index."""

"""Fitting convex, concave and difference-of-convex envelopes to data."""

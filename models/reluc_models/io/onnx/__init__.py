"""Turning piecewise-linear ONNX and torch models into envelopes."""

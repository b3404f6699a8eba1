"""Rewriting anyone's ONNX model in place, so that it chooses only by Relu. pipeline.py lists the stages."""

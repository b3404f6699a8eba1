"""The ONNX forms, and the graph builder that they share."""

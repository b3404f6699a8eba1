"""A plan as steps on whole arrays, written once for numpy, torch and ONNX."""

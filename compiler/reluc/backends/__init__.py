"""What a compiled envelope is written as: the ONNX forms, and a torch module."""

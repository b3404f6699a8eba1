"""Arrays in, arrays out: kernels, the cell index and ONNX Runtime sessions."""

import os

# onnxruntime reads this when it is imported, which may be the user's very next line.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

"""Inference on audio, using only NumPy and ONNX Runtime."""

import os

# By default, ONNX Runtime stores a device identifier and sends telemetry. It reads this variable
# at import time, so it must be set before any module imports onnxruntime.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

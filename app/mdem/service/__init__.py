"""The HTTP service. A request passes through `middleware`, `routes`, `uploads` and `capacity` to the `Inspector`."""

import os

# ONNX Runtime's wheels report to Microsoft, unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

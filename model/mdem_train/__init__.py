"""The MDEM network, and the tools that train, export and evaluate it."""

import mdem  # noqa: F401  It turns ONNX Runtime's telemetry off, which works only before that is imported.

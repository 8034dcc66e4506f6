"""Benchmarks. docs/performance.md has the commands and the method."""

import mdem  # noqa: F401  (First, since it turns off ONNX Runtime's telemetry, for the peers too.)

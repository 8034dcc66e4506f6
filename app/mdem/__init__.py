"""MDEM tells road inspectors whether pavement is damaged, how, and where in the photo."""

import os
from typing import TYPE_CHECKING

from mdem.errors import ImageError, MdemError, ModelError, OptionError

if TYPE_CHECKING:
    from mdem.inspector import Inspector

# ONNX Runtime's wheels report to Microsoft, unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["ImageError", "Inspector", "MdemError", "ModelError", "OptionError"]


def __getattr__(name: str) -> "type[Inspector]":
    # Imported on first use, so that `mdem --help` does not wait for ONNX Runtime.
    if name != "Inspector":
        raise AttributeError(f"module 'mdem' has no attribute {name!r}")
    from mdem.inspector import Inspector

    return Inspector

"""What a model file says about itself, and where the shipped model is.

A model is one ONNX graph. With T damage types:

    pixels         uint8    [batch, size, size, 3]       the whole upright frame in RGB, scaled to a square
    probabilities  float32  [batch, 1 + T]               damage of any kind, then each type
    heatmaps       float32  [batch, 1 + T, rows, cols]   Grad-CAM for each; a map's peak is its probability
"""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, JsonValue

from mdem.errors import ModelError

FORMAT_VERSION = 1
METADATA_KEY = "mdem"
# Nodes with this prefix compute statistics that overflow in float16, so they keep their precision on a GPU.
FLOAT32_PREFIX = "float32/"

NORMAL = "normal"
DAMAGE = "damage"

SHIPPED_MODEL = Path(str(files("mdem_weights") / "mdem-lite.onnx"))
SHIPPED_CHECKPOINT = SHIPPED_MODEL.with_suffix(".safetensors")

Probability = Annotated[float, Field(ge=0, le=1)]


class Metadata(BaseModel, frozen=True):
    """Stored as JSON in every ONNX file and checkpoint."""

    format_version: int = FORMAT_VERSION
    name: str
    task: Literal["boxes", "classes"] = Field(description="`boxes`: independent types. `classes`: a softmax.")
    types: tuple[str, ...] = Field(min_length=1, description="The damage types, in the order of the outputs.")
    size: int = Field(gt=0, description="The side, in pixels, of the square that a frame is scaled to.")
    threshold: Probability = Field(description="A frame is damaged from this probability up.")
    type_thresholds: dict[str, Probability] = Field(description="A further type is listed from this probability up.")
    provenance: dict[str, JsonValue] = Field(default={}, description="The data and settings that made the model.")

    @classmethod
    def parse(cls, entries: Mapping[str, str], source: Path) -> Self:
        """Read the metadata among the key-value entries of the file `source`."""
        try:
            fields = json.loads(entries[METADATA_KEY])
            if fields["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    "newer_format",
                    f"{source} has format version {fields['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade MDEM.",
                )
            return cls.model_validate(fields)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                "bad_model",
                f"{source} has no valid MDEM metadata. Use a file from `mdem train` or `mdem export`.",
            ) from error

    def entries(self) -> dict[str, str]:
        return {METADATA_KEY: self.model_dump_json()}

"""The answers that users get, as JSON or as objects, and the one rule that turns probabilities into a verdict."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from mdem.errors import OptionError
from mdem.metadata import DAMAGE, NORMAL, Metadata, Probability
from mdem.settings import check_threshold

Grid = Annotated[
    list[list[float]],
    Field(description="Grad-CAM from 0 to 1, rows top to bottom, spanning the photo. Its peak is the probability."),
]
ModelId = Annotated[str, Field(description="The model's name and checksum.", examples=["mdem-lite@3fa2c1d0"])]
DamageProbability = Annotated[Probability, Field(description="The probability of damage of any kind.", examples=[0.97])]


class ModelInfo(Metadata, frozen=True):
    """The model in use, and where it runs."""

    model: ModelId
    device: Literal["cuda", "cpu"] = Field(description="The device really in use.")
    precision: Literal["float16", "float32"]

    def output(self, label: str | None) -> int:
        """The place of a label among the probabilities and heatmaps. `None` is damage of any kind."""
        labels = (DAMAGE, *self.types)
        if label is not None and label not in labels:
            raise OptionError("unknown_label", f"The model has no label {label!r}. Use one of: {', '.join(labels)}.")
        return labels.index(label or DAMAGE)


class Detection(BaseModel):
    """Whether the pavement is damaged."""

    damaged: bool = Field(description="Whether `probability` reaches `threshold`.")
    probability: DamageProbability
    threshold: Probability = Field(examples=[0.41])
    model: ModelId

    @classmethod
    def of(cls, probability: float, model: ModelInfo, threshold: float | None = None) -> Self:
        threshold = model.threshold if threshold is None else check_threshold(threshold)
        probability = _rounded(probability)
        return cls(damaged=probability >= threshold, probability=probability, threshold=threshold, model=model.model)


class Classification(BaseModel):
    """Whether the pavement is damaged, and how."""

    label: str = Field(description="The likeliest type of damage, or `normal`.", examples=["pothole"])
    damaged: bool
    probability: DamageProbability
    types: list[str] = Field(
        description="`label` and the other types over their thresholds, likeliest first. Empty for sound road.",
        examples=[["pothole", "repair"]],
    )
    probabilities: dict[str, Probability] = Field(
        description="For each type, the chance that it is in the photo.", examples=[{"pothole": 0.9, "repair": 0.6}]
    )
    model: ModelId
    grid: Grid | None = Field(default=None, exclude_if=lambda grid: grid is None, repr=False)

    @classmethod
    def of(cls, probabilities: Iterable[float], model: ModelInfo, threshold: float | None = None) -> Self:
        """The verdict for a model's raw probabilities: that of damage, then that of each of its types."""
        damage, *others = probabilities
        detection = Detection.of(damage, model, threshold)
        by_type = dict(zip(model.types, map(_rounded, others), strict=True))
        likeliest, *rest = sorted(by_type, key=by_type.__getitem__, reverse=True)
        further = [name for name in rest if by_type[name] >= model.type_thresholds.get(name, model.threshold)]
        return cls(
            label=likeliest if detection.damaged else NORMAL,
            damaged=detection.damaged,
            probability=detection.probability,
            types=[likeliest, *further] if detection.damaged else [],
            probabilities=by_type,
            model=model.model,
        )


class Heatmap(BaseModel):
    """Where the damage is."""

    label: str = Field(description="The type that the map shows, or `damage` for any.", examples=[DAMAGE])
    grid: Grid


@dataclass(frozen=True, eq=False)
class Inspection:
    """All that the model says about one photo. Every answer derives from it, with no further inference."""

    model: ModelInfo
    probabilities: np.ndarray  # [1 + types]: damage of any kind, then each type
    heatmaps: np.ndarray  # [1 + types, rows, cols], spanning the upright photo
    timings: dict[str, float]  # Seconds spent in the stages `decode` and `inference`, the wait for the device included.
    batch_size: int  # The images, of any callers, that the device ran together with this one.

    def detect(self, threshold: float | None = None) -> Detection:
        return Detection.of(self.probabilities[0], self.model, threshold)

    def classify(self, threshold: float | None = None, *, heatmap: bool = False) -> Classification:
        answer = Classification.of(self.probabilities.tolist(), self.model, threshold)
        if heatmap:
            answer.grid = self.heatmap().grid
        return answer

    def heatmap(self, label: str | None = None) -> Heatmap:
        return Heatmap(label=label or DAMAGE, grid=self.grid(label).astype(float).round(4).tolist())

    def grid(self, label: str | None = None) -> np.ndarray:
        """One heatmap as an array, for `mdem.overlay`."""
        return self.heatmaps[self.model.output(label)]


def _rounded(probability: float) -> float:
    # Verdicts are made on the rounded figure, so that they agree with what the user reads.
    return round(float(probability), 6)

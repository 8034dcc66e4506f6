"""What every data format is read into."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

Task = Literal["boxes", "classes"]


class Box(NamedTuple):
    """Damage in the upright frame, in fractions of its size. `type` is `DAMAGE` where no type was given."""

    type: str
    x0: float
    y0: float
    x1: float
    y1: float


@dataclass(frozen=True, slots=True)
class Frame:
    """One labelled image."""

    path: Path
    source: str  # The data set, usually one camera. Figures are given per source.
    group: str  # Frames of one spot share a group, and stay on one side of a split.
    damaged: bool
    types: frozenset[str]  # The types that are in the frame.
    known: frozenset[str]  # The types that were looked for. The others are unknown here, not absent.
    boxes: tuple[Box, ...] | None = None  # None where the labels do not say where the damage is.


@dataclass(frozen=True)
class Corpus:
    """All the data of one run."""

    task: Task  # With `classes`, a damaged frame has exactly one type.
    types: tuple[str, ...]
    train: list[Frame]
    val: list[Frame]

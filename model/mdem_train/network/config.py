"""The shape of a network, and the two presets."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stage:
    """Blocks at one resolution. Each stage after the first starts by halving it."""

    width: int
    gated: int = 0  # Plain gated blocks, which come first.
    mdff: int = 0


@dataclass(frozen=True)
class Config:
    stages: tuple[Stage, ...]
    size: int  # The side of the square that a frame is scaled to.
    stem: str | None = None  # A timm network by name, cut at stride 16. None is MambaOut's two convolutions.
    stem_without: tuple[str, ...] = ()  # Its residual blocks that cost more time than they are worth.
    stem_widths: tuple[tuple[str, int], ...] = ()  # Its inverted residual blocks that keep only so many channels.
    norm: Literal["layer", "batch"] = "layer"
    head: Literal["pooled", "cells"] = "pooled"
    head_width: int = 96  # Of the `cells` head.
    mdff: bool = True  # Off: a plain gated block stands in for each MDFF.
    dde: bool = True
    grid_sample: bool = False  # Read the snake's taps by `grid_sample`: the same numbers, more slowly.


PRESETS = {
    "paper": Config(
        stages=(Stage(48, mdff=3), Stage(96, mdff=3), Stage(192, mdff=9), Stage(288, mdff=3)),
        size=224,
    ),
    "lite": Config(
        stages=(Stage(48, mdff=1), Stage(96, gated=2, mdff=1)),
        size=448,
        stem="mobilenetv3_large_100.ra_in1k",
        stem_without=("blocks.4.1",),
        norm="batch",
        head="cells",
    ),
}

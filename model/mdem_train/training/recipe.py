"""How a network is trained."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Recipe:
    """The settings of one training run."""

    epochs: int | None  # The run ends after this many passes or `minutes`, whichever comes first.
    batch: int  # Frames for each step and process.
    lr: float
    weight_decay: float
    minutes: float | None = None
    optimiser: Literal["muon", "adamw"] = "muon"  # Muon takes the matrices, and leaves the rest to AdamW.
    backbone_lr: float = 1.0  # A pretrained backbone's rate, as a share of `lr`.
    layer_decay: float = 1.0  # Each earlier layer of a pretrained backbone has this share of the next one's rate.
    freeze_stride: int = 0  # Keep a pretrained backbone down to this stride: its large maps are slow to train.
    freeze_norms: Literal["none", "backbone", "all"] = "none"  # Whose batch statistics stay as they are.
    rebalance: bool = True  # Draw frames with scarce types more often.
    even_sources: bool = True  # Boxes: make up for cameras that see little damage. `source_priors` says why.
    near_damage: float = 0.8  # Boxes: the share of views that are aimed at a box, or where boxes often are.
    crop: float = 1.0  # Boxes: at first, views have this share of the input's side, which is cheaper.
    crop_until: float = 0.85  # A run ends at the size that is served, since DDE's statistics span the whole view.
    views: int = 1  # Of each frame that is loaded. More than one spares the loader.
    mix: float = 0.2  # The share of views that mix two frames.
    augmentation: float = 1.0  # How often other cameras, light and weather are imitated, from 0 to 1.
    validations: int = 5
    target_recall: float | None = None  # Fit the threshold to this recall, not to the best balanced accuracy.
    seed: int = 0


PAPER = Recipe(
    epochs=50,
    batch=32,
    lr=5e-5,
    weight_decay=5e-4,
    optimiser="adamw",
    rebalance=False,
    even_sources=False,
    mix=1.0,
    augmentation=0.0,
)
# The paper's rate suits only pretrained weights.
PAPER_FROM_NOTHING = replace(PAPER, optimiser="muon", lr=2e-3, weight_decay=0.05)
LITE = Recipe(
    epochs=60, batch=12, lr=3e-3, weight_decay=0.05, backbone_lr=0.3, freeze_stride=4, crop=0.5, views=2, validations=2
)
FINE_TUNE = Recipe(
    epochs=15, batch=8, lr=1.5e-4, weight_decay=0.01, backbone_lr=0.3, freeze_norms="all", augmentation=0.5
)

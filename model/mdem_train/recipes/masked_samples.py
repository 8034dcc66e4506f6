"""The shipped recipe's training samples, in which every frame has a road mask."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mdem.metadata import Metadata
from mdem_train.data import LabelledFrame
from mdem_train.recipes.pavement import published_mask
from mdem_train.training.samples import Samples

CRACKS = ("longitudinal_crack", "transverse_crack", "alligator_crack")
OFF_ROAD = 0.1  # A point that is less likely than this to be road holds no damage.


class MaskedSamples(Samples):
    """`pavement` has a road mask for every frame, and `surfaces` is the folder of the published ones.

    `shares` says how much of the training each source gets.
    """

    def __init__(
        self,
        frames: Sequence[LabelledFrame],
        metadata: Metadata,
        *,
        pavement: Mapping[Path, np.ndarray],
        shares: Mapping[str, float],
        surfaces: Path,
    ) -> None:
        # In these sets, a box of no given type is a crack.
        super().__init__(frames, metadata, recompress=0.15, rebalance=True, even_sources=True, untyped=CRACKS)
        self.pavement, self.surfaces = pavement, surfaces
        sources = np.array([frame.source for frame in frames])
        for source in shares.keys() & set(sources):
            self.repeats[sources == source] *= shares[source] * len(frames) / self.repeats[sources == source].sum()
        self.source_boxes["unlabelled"] = self.source_boxes["czech"] + self.source_boxes["japan"]

    def label_maps(self, frame: LabelledFrame) -> np.ndarray:
        maps = super().label_maps(frame)
        damage, road = maps[:-1], maps[-1]
        road[:] = np.fmax(self.pavement[frame.path], maps[self.outputs.index("pothole")])
        if frame.complete:
            for name in CRACKS:
                damage[self.outputs.index(name), damage[0] == 0] = 0
        if (mask := published_mask(frame, self.surfaces, len(road))) is not None:
            damage[:, np.isnan(mask) & (damage[0] == 0)] = np.nan  # Only the vehicle's own lane was labelled.
        damage[np.isnan(damage) & (road < OFF_ROAD)] = 0
        return maps

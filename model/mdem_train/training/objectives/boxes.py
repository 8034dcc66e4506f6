"""The objective for frames with boxes, and for reviewed frames."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mdem_train.network import RawOutputs
from mdem_train.network.heads import pool_cells
from mdem_train.training.augment.mixing import splice
from mdem_train.training.augment.photometric import vary_appearance
from mdem_train.training.augment.views import Views, random_views
from mdem_train.training.objectives.base import Objective, known_loss
from mdem_train.training.objectives.detection import detection_loss
from mdem_train.training.samples import Batch

CELL_WEIGHT = 6.0  # Most cells are plainly sound, so their mean loss is small.
PAVEMENT_WEIGHT = 1.0
DETECTION_WEIGHT = 0.3


class BoxObjective(Objective):
    """Binary cross-entropy on the view and on its cells, where the labels know, and a detector's loss on the boxes."""

    def forward(self, batch: Batch, side: int) -> Tensor:
        with torch.autocast(batch.pixels.device.type, enabled=False):
            views = random_views(batch, side, count=self.recipe.views, near_damage=self.recipe.near_damage)
            views = splice(views, self.recipe.mix)
            pixels = vary_appearance(views.pixels, self.recipe.augmentation)
        ours, theirs = self.run(pixels)
        with torch.autocast(batch.pixels.device.type, enabled=False):
            return self.loss(views, ours, theirs)

    def loss(self, views: Views, ours: RawOutputs, theirs: RawOutputs | None) -> Tensor:
        assert ours.cells is not None
        damage, pavement = views.cells(ours.cells.shape[2])
        # Logit adjustment (Menon et al., 2021): with the prior given, the network learns the evidence alone.
        cells = ours.cells + F.interpolate(views.prior, (1, ours.cells.shape[3]))
        on_road = cells if ours.off_road is None else cells - ours.off_road
        loss = CELL_WEIGHT * known_loss(cells, damage) + known_loss(self.view_logits(on_road), views.labels())
        if ours.pavement is not None:
            loss = loss + PAVEMENT_WEIGHT * known_loss(ours.pavement, pavement)
        if ours.box_logits is not None and ours.boxes is not None:
            loss = loss + DETECTION_WEIGHT * detection_loss(ours.box_logits, ours.boxes, views)
        return loss

    def view_logits(self, cells: Tensor) -> Tensor:
        """What is held against the views' labels, [batch, outputs]."""
        return pool_cells(cells)

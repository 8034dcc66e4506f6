"""Distillation: a small student learns from the labels, and from a large teacher's outputs on the same views."""

from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss

from mdem_train.network import RawOutputs
from mdem_train.training.augment.views import Views
from mdem_train.training.objectives import BoxObjective
from mdem_train.training.objectives.boxes import CELL_WEIGHT, DETECTION_WEIGHT, PAVEMENT_WEIGHT
from mdem_train.training.objectives.detection import EDGE_WEIGHT

LABEL_WEIGHT = 0.5
TEMPERATURE = 2.0  # Softens both sides, so that the order among unlikely places is taught too.


class DistillationObjective(BoxObjective):
    """The teacher also speaks where the labels do not: of unlabelled frames, and of types that a set left out."""

    def loss(self, views: Views, ours: RawOutputs, theirs: RawOutputs | None) -> Tensor:
        assert theirs and theirs.box_logits is not None and theirs.boxes is not None
        assert ours.box_logits is not None and ours.boxes is not None
        wanted = theirs.box_logits.sigmoid()
        scores = F.binary_cross_entropy_with_logits(ours.box_logits, wanted, reduction="sum")
        edges = generalized_box_iou_loss(ours.boxes, theirs.boxes) * wanted.amax(2)
        return (
            LABEL_WEIGHT * super().loss(views, ours, theirs)
            + _soft_loss(ours.logits, theirs.logits)
            + CELL_WEIGHT * _soft_loss(ours.cells, theirs.cells)
            + PAVEMENT_WEIGHT * _soft_loss(ours.pavement, theirs.pavement)
            + DETECTION_WEIGHT * (scores + EDGE_WEIGHT * edges.sum()) / wanted.sum().clamp(min=len(wanted))
        )


def _soft_loss(ours: Tensor | None, theirs: Tensor | None) -> Tensor:
    assert ours is not None and theirs is not None
    return TEMPERATURE * F.binary_cross_entropy_with_logits(ours / TEMPERATURE, (theirs / TEMPERATURE).sigmoid())

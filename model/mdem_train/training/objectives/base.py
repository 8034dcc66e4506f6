"""What all objectives share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mdem_train.network import MDEM, RawOutputs
from mdem_train.training.recipe import Recipe
from mdem_train.training.samples import Batch


class Objective(nn.Module):
    """Trains `network`. A `teacher` is a frozen network whose outputs stand in for the labels that the data lacks."""

    def __init__(self, network: MDEM, recipe: Recipe, teacher: MDEM | None = None) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.teacher = teacher and teacher.eval().requires_grad_(False)

    def forward(self, batch: Batch, side: int) -> Tensor:
        """The loss on views of `batch` that are `side` pixels wide."""
        raise NotImplementedError

    def run(self, pixels: Tensor) -> tuple[RawOutputs, RawOutputs | None]:
        """The network's outputs, and the teacher's."""
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        # The teacher goes first, so that a GPU is busy while the rest is queued.
        theirs = self.teacher(pixels) if self.teacher else None
        return self.network(pixels), theirs


def known_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean binary cross-entropy, in which targets that are NaN count as no loss."""
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weight=(~targets.isnan()).float())

"""From a batch to its loss: one objective for class folders and one for boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms import v2

from mdem_train.network import MDEM
from mdem_train.network.heads import CellHead, pool_cells
from mdem_train.predictor import class_logits
from mdem_train.training.distortions import distort
from mdem_train.training.recipe import Recipe
from mdem_train.training.samples import Batch
from mdem_train.training.views import random_views, splice

FULL_SIZE_FROM = 0.85  # Training ends at the size that is served, since DDE's statistics span the whole view.
CELL_WEIGHT = 6.0  # Most cells are plainly sound, so their mean loss is small.
TEMPERATURE = 2.0


class ClassObjective(nn.Module):
    """The paper's task: soft-target cross-entropy (eq. 14), with Mixup and CutMix."""

    def __init__(self, network: MDEM, recipe: Recipe, classes: int) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.mix = v2.RandomChoice([v2.MixUp(alpha=0.8, num_classes=classes), v2.CutMix(num_classes=classes)])

    def forward(self, batch: Batch, progress: float) -> Tensor:
        with torch.autocast(batch.pixels.device.type, enabled=False):
            views = random_views(batch, self.network.config.size)
            pixels, targets = distort(views.pixels, self.recipe.distortion), class_numbers(views.labels())
            if torch.rand(()) < self.recipe.mix:
                pixels, targets = self.mix(pixels, targets)
        return F.cross_entropy(class_logits(self.network(_channels_last(pixels))), targets)


def class_numbers(labels: Tensor) -> Tensor:
    """The undamaged class is 0, and the types follow."""
    return class_logits(labels.nan_to_num() - 0.5).argmax(1)


class BoxObjective(nn.Module):
    """Binary cross-entropy on the cells and on the view, where the labels know. Teachers speak everywhere."""

    def __init__(self, network: MDEM, recipe: Recipe, teachers: Sequence[MDEM] = ()) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.teachers = tuple(teachers)  # Not registered as modules: they are neither trained nor saved.
        self.projections = nn.ModuleList(
            nn.Conv2d(network.config.head_width, teacher.config.head_width, 1) for teacher in teachers
        )

    def forward(self, batch: Batch, progress: float) -> Tensor:
        with torch.autocast(batch.pixels.device.type, enabled=False), torch.no_grad():
            size = self.network.config.size
            views = random_views(
                batch, size if progress >= FULL_SIZE_FROM else round(size * self.recipe.crop / 32) * 32
            )
            chosen = torch.rand_like(batch.focus[:, 0]) < self.recipe.mix
            views = splice(views, chosen & batch.located & batch.located.roll(1))
            pixels = distort(views.pixels, self.recipe.distortion)
            # Teachers see the view before it is distorted, so the student learns to see through that.
            lessons = [_look(teacher, views.pixels.to(next(teacher.parameters()).dtype)) for teacher in self.teachers]

        features, cells = _look(self.network, pixels)
        loss = CELL_WEIGHT * _known_loss(cells, views.cells(cells.shape[2]))
        loss = loss + _known_loss(pool_cells(cells), views.labels())
        if not lessons:
            return loss

        taught = torch.stack([their_cells for _, their_cells in lessons]).mean(0)
        loss = loss / 2 + CELL_WEIGHT * _soft_loss(cells, taught) + _soft_loss(pool_cells(cells), pool_cells(taught))
        for projection, (their_features, _) in zip(self.projections, lessons, strict=True):
            standard = F.batch_norm(their_features.float(), None, None, training=True)
            loss = loss + F.mse_loss(projection(features).float(), standard) / len(lessons)
        return loss


def _look(network: MDEM, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The features that enter the head, and the cells' logits."""
    head = network.head
    assert isinstance(head, CellHead)
    features = head.gather(network.forward_stages(_channels_last(pixels)))
    return features, head.fc(head.mix(features)).float()


def _known_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Targets that are NaN count for nothing."""
    return F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), weight=(~targets.isnan()).float())


def _soft_loss(logits: Tensor, taught: Tensor) -> Tensor:
    """Softened, so that the order among unlikely cells is learned too."""
    return TEMPERATURE * F.binary_cross_entropy_with_logits(logits / TEMPERATURE, (taught / TEMPERATURE).sigmoid())


def _channels_last(pixels: Tensor) -> Tensor:
    return pixels.contiguous(memory_format=torch.channels_last)

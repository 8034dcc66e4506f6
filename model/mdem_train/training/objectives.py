"""From a batch to its loss: one objective for class folders and one for boxes."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mdem_train.network import MDEM
from mdem_train.network.heads import CellHead, pool_cells
from mdem_train.predictor import class_logits
from mdem_train.training.distortions import distort
from mdem_train.training.recipe import Recipe
from mdem_train.training.samples import Batch
from mdem_train.training.views import random_views, splice

CELL_WEIGHT = 6.0  # Most cells are plainly sound, so their mean loss is small.
TEMPERATURE = 2.0


class ClassObjective(nn.Module):
    """The paper's task: soft-target cross-entropy (eq. 14), with Mixup and CutMix."""

    def __init__(self, network: MDEM, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: Batch, side: int) -> Tensor:
        with torch.autocast(batch.pixels.device.type, enabled=False):
            views = random_views(batch, side, self.network.config.size)
            pixels = distort(views.pixels, self.recipe.distortion)
            pixels, targets = mix(pixels, class_targets(views.labels()), self.recipe.mix)
        return F.cross_entropy(class_logits(self.network(_channels_last(pixels))), targets)


def mix(pixels: Tensor, targets: Tensor, chance: float) -> tuple[Tensor, Tensor]:
    """Mixup or CutMix of each image with its neighbour, drawn on the device so that a CUDA graph can replay it."""
    side = pixels.shape[2]
    chosen, cut, share, x, y = torch.rand(5, len(pixels), 1, 1, 1, device=pixels.device)
    places = (torch.arange(side, device=pixels.device) + 0.5) / side
    box = ((places - x).abs() < share.sqrt() / 2) & ((places[:, None] - y).abs() < share.sqrt() / 2)
    theirs = torch.where(cut < 0.5, box.float(), share) * (chosen < chance)
    return pixels.lerp(pixels.roll(1, 0), theirs), targets.lerp(targets.roll(1, 0), theirs.mean((2, 3)))


def class_targets(labels: Tensor) -> Tensor:
    """One-hot rows, in which the undamaged class comes first."""
    labels = labels.nan_to_num()
    return torch.cat([1 - labels[:, :1], labels[:, 1:]], dim=1)


class BoxObjective(nn.Module):
    """Binary cross-entropy on the cells and on the view, where the labels know. A teacher speaks everywhere.

    A slow teacher has left lessons in the batch. The `original` of a pruned network is quick, and sees each view.
    """

    def __init__(self, network: MDEM, recipe: Recipe, lesson_channels: int = 0, original: MDEM | None = None) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.ask_original = original and partial(look, original)  # Not a submodule, so that it stays as it is.
        self.outputs = len(network.head.fc.weight)
        if lesson_channels:
            self.projection = nn.Conv2d(network.config.head_width, lesson_channels - self.outputs, 1)

    def forward(self, batch: Batch, side: int) -> Tensor:
        with torch.autocast(batch.pixels.device.type, enabled=False), torch.no_grad():
            chosen = torch.rand_like(batch.focus[:, 0]) < self.recipe.mix
            views = random_views(batch, side, self.network.config.size, self.recipe.near_damage)
            views = splice(views, chosen & batch.located & batch.located.roll(1))
            pixels = distort(views.pixels, self.recipe.distortion)

        features, cells = look(self.network, pixels)
        # Logit adjustment (Menon et al., 2021): with the prior given, the network learns the evidence alone.
        adjusted = cells + F.interpolate(views.prior, (1, cells.shape[3]))
        loss = CELL_WEIGHT * _known_loss(adjusted, views.cells(cells.shape[2]))
        loss = loss + _known_loss(pool_cells(adjusted), views.labels())

        if self.ask_original:
            with torch.no_grad():
                their_features, taught = self.ask_original(pixels)
            their_features = their_features.float()
            misfit = F.mse_loss(features.float(), their_features) / their_features.var((0, 2, 3)).mean()
        elif views.lesson.numel():
            # The teacher saw the whole frame, undistorted, so the pupil learns to see through the distortions.
            taught, their_features = F.interpolate(views.lesson, cells.shape[2:]).tensor_split([self.outputs], dim=1)
            standard = F.batch_norm(their_features, None, None, training=True)
            misfit, cells = F.mse_loss(self.projection(features).float(), standard), adjusted
        else:
            return loss
        agreement = CELL_WEIGHT * _soft_loss(cells, taught) + _soft_loss(pool_cells(cells), pool_cells(taught))
        return loss / 2 + agreement + misfit


def look(network: MDEM, pixels: Tensor) -> tuple[Tensor, Tensor]:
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

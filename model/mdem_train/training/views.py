"""Views of a batch's frames, cut on the training device. Pixels and labels go through the same geometry."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mdem_train.network.stems import STRIDE
from mdem_train.training.samples import MAP_STRIDE, Batch, Mark


class Views(NamedTuple):
    pixels: Tensor  # 0 to 255, [batch, 3, side, side]
    marks: Tensor  # [batch, outputs, side / MAP_STRIDE, side / MAP_STRIDE]
    lesson: Tensor  # [batch, channels, side / STRIDE, side / STRIDE]
    prior: Tensor  # [batch, 1, 1, side / STRIDE]: one for each column, since a view may be spliced from two sources.

    def labels(self) -> Tensor:
        """[batch, outputs]: 1 if plainly in view, 0 if surely not, and NaN if unknown or only the box's edge shows."""
        marks = self.marks.flatten(2)
        absent = torch.where((marks == Mark.ABSENT).all(2), 0.0, math.nan)
        return torch.where(marks.amax(2) >= Mark.IN_CORE, 1.0, absent)

    def cells(self, rows: int) -> Tensor:
        """[batch, outputs, rows, rows]: the share of each cell that boxes cover, and NaN where that is unknown."""
        unknown = (self.marks == Mark.UNKNOWN) | (self.marks == Mark.SOMEWHERE)
        return F.adaptive_avg_pool2d(torch.where(unknown, math.nan, self.marks.clamp(max=1)), rows)


def whole(batch: Batch) -> Views:
    pixels = batch.pixels.permute(0, 3, 1, 2).float()
    return Views(pixels, batch.marks.float(), batch.lesson.float(), _priors(batch, pixels.shape[3]))


def quarter(batch: Batch, corner: int) -> Views:
    """A quarter of each frame at the input's size, as a closer camera would see it. Corners are numbered 0 to 3."""
    transform = batch.focus.new_tensor([[0.5, 0, corner % 2 - 0.5], [0, 0.5, corner // 2 - 0.5]])
    return _cut(batch, transform.expand(len(batch.pixels), 2, 3), batch.pixels.shape[1])


def random_views(batch: Batch, side: int, size: int, near_damage: float = 0.8) -> Views:
    """Views of `side` pixels for a network that takes `size`, at the scales, shapes and tilts of other cameras.

    The share `near_damage` is aimed at the frame's focus. Frames whose damage has no boxes are kept nearly whole, since
    a crop could cut it out and keep its label. There are no quarter turns, which would swap the two kinds of crack.
    """
    count = len(batch.pixels)

    def uniform(low: float, high: float, columns: int = 1) -> Tensor:
        return torch.empty(count, columns, device=batch.pixels.device).uniform_(low, high)

    located = batch.located[:, None]
    # Most photos are seen whole, at the scale of one. Close-ups and tiles are up to 2.4 times as large.
    kind = uniform(0, 1)
    zoom = torch.where(
        kind < 0.45, uniform(-0.2, 0.2), torch.where(kind < 0.7, uniform(0.5, 0.9), uniform(-0.4, 0.7))
    ).exp()
    # Sparse damage is small, and a network that mostly saw it enlarged would miss it in a whole frame.
    zoom = torch.where(uniform(0, 1) > batch.prior[:, None].exp(), uniform(-0.3, 0.15).exp(), zoom)
    stretch = uniform(-0.22, 0.22).exp()
    reach = side / size / zoom * torch.cat([stretch, 1 / stretch], dim=1)  # Half the view, where half the frame is 1.
    reach = torch.where(located, reach, uniform(0.9, 1.05, 2))

    room = (1 - reach).abs()
    aimed = batch.focus + reach * uniform(-0.8, 0.8, 2)
    centre = torch.where((uniform(0, 1) < near_damage) & ~batch.focus.isnan(), aimed, uniform(-1.3, 1.3, 2) * room)
    centre = centre.clamp(-room, room)

    flips = torch.cat([uniform(-1, 1), uniform(-0.1, 0.9)], dim=1).sign()
    tilt = uniform(-0.15, 0.15) * (uniform(0, 1) < 0.5) * located
    turn = torch.cat([tilt.cos(), -tilt.sin(), tilt.sin(), tilt.cos()], dim=1).view(count, 2, 2)
    return _cut(batch, torch.cat([turn * (reach * flips)[:, None], centre[:, :, None]], dim=2), side)


def splice(views: Views, chosen: Tensor) -> Views:
    """Give each chosen view the left or right part of another, so that a camera's look says less about its labels."""
    count, _, _, columns = views.marks.shape
    device = views.marks.device
    seam = torch.empty(count, 1, device=device).uniform_(0.25, 0.75) * columns
    side = (torch.arange(columns, device=device) < seam) ^ (torch.rand(count, 1, device=device) < 0.5)
    swap = (side & chosen[:, None])[:, None, None].float()
    return Views(
        *(x.roll(1, 0).where(F.interpolate(swap, (1, x.shape[3]), mode="nearest-exact") > 0, x) for x in views)
    )


def _cut(batch: Batch, transform: Tensor, side: int) -> Views:
    def sample(x: Tensor, points: int, mode: str) -> Tensor:
        # `affine_grid`, as a sum of rows and columns, which is several times faster on a CPU.
        places = (torch.arange(0.5, points, device=x.device) * (2 / points) - 1)[:, None]
        across, down, centre = transform[:, None].unbind(3)
        grid = (across * places)[:, None] + (down * places + centre)[:, :, None]
        return F.grid_sample(x, grid, mode, padding_mode="reflection", align_corners=False)

    frames = whole(batch)
    with torch.autocast(transform.device.type, enabled=False):  # Half precision would round the grid by a pixel.
        return Views(
            sample(frames.pixels, side, "bilinear"),
            sample(frames.marks, side // MAP_STRIDE, "nearest"),
            sample(frames.lesson, side // STRIDE, "bilinear"),
            _priors(batch, side),
        )


def _priors(batch: Batch, side: int) -> Tensor:
    return batch.prior.view(-1, 1, 1, 1).expand(-1, 1, 1, side // STRIDE)

"""Dynamic snake convolution (eq. 1–3): kernels that bend to follow a crack."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mdem_train.network.layers import Norm, pointwise

# The outer taps, as (rows, columns) from the centre: left and right for the kernel along x, up and down along y.
TAPS = ((0, -1), (0, 1), (-1, 0), (1, 0))


class SnakeConv(nn.Module):
    """Two 3-tap kernels, one along each axis, whose outer taps slide sideways by up to a pixel."""

    def __init__(self, width: int, norm: Norm, grid_sample: bool = False) -> None:
        super().__init__()
        self.read_taps = sampled_taps if grid_sample else blended_taps
        self.offsets = nn.Conv2d(width, len(TAPS), 3, padding=1)
        self.along_x = pointwise(3 * width, width)
        self.along_y = pointwise(3 * width, width)
        self.join = nn.Sequential(norm(2 * width), nn.ReLU(), pointwise(2 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        left, right, up, down = self.read_taps(x, self.offsets(x).tanh())
        along_x = self.along_x(torch.cat([left, x, right], dim=1))
        along_y = self.along_y(torch.cat([up, x, down], dim=1))
        return self.join(torch.cat([along_x, along_y], dim=1))


def blended_taps(x: Tensor, offsets: Tensor) -> list[Tensor]:
    """Linear interpolation within one pixel is a blend of three shifted copies, which is faster than sampling."""
    height, width = x.shape[2:]
    padded = F.pad(x, (1, 1, 1, 1))
    shifted = {
        (row, col): padded[:, :, 1 + row : 1 + row + height, 1 + col : 1 + col + width]
        for row in (-1, 0, 1)
        for col in (-1, 0, 1)
    }
    weights = (weight.split(1, dim=1) for weight in ((-offsets).relu(), 1 - offsets.abs(), offsets.relu()))
    taps = []
    for (row, col), before, on, after in zip(TAPS, *weights, strict=True):
        first, last = ((-1, col), (1, col)) if col else ((row, -1), (row, 1))
        taps.append(before * shifted[first] + on * shifted[row, col] + after * shifted[last])
    return taps


def sampled_taps(x: Tensor, offsets: Tensor) -> list[Tensor]:
    """The same taps, read as the equations put it. The benchmarks' baseline uses this form."""
    height, width = x.shape[2:]
    rows, cols = torch.arange(height, device=x.device)[:, None], torch.arange(width, device=x.device)
    taps = []
    for (row, col), offset in zip(TAPS, offsets.unbind(1), strict=True):
        ys, xs = rows + row + offset * abs(col), cols + col + offset * abs(row)
        grid = torch.stack([(2 * xs + 1) / width - 1, (2 * ys + 1) / height - 1], dim=-1)
        taps.append(F.grid_sample(x, grid, align_corners=False))
    return taps

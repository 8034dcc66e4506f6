"""The damage detail enhancement block (eq. 8–13)."""

import math

import torch
from torch import Tensor, nn

from mdem_train.network.layers import Statistic, scale

GROUPS = 8
# Where the middle and the high band start, in cycles a pixel.
MID, HIGH = 0.12, 0.3


class DDE(nn.Module):
    """Strengthens the places that resemble their group's mean, then the channels that are rich in fine detail."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.similarity = GroupSimilarity()
        self.gamma, self.beta = scale(GROUPS, 0.0), scale(GROUPS, 1.0)
        self.bands = BandEnergy()
        self.gate = nn.Sequential(nn.Linear(2 * width, width // 4), nn.ReLU(), nn.Linear(width // 4, width))

    def forward(self, x: Tensor) -> Tensor:
        x = self.enhance_groups(x)
        # Doubled, so that the gate starts near one.
        return x * (2 * self.gate(self.bands(x)).sigmoid())[:, :, None, None]

    def enhance_groups(self, x: Tensor) -> Tensor:
        groups = x.unflatten(1, (GROUPS, -1)).flatten(3)  # eq. 8: [batch, group, channel, position]
        weights = (self.gamma * self.similarity(groups) + self.beta).sigmoid()
        return (groups * weights.to(x.dtype)).reshape(x.shape)  # eq. 11


class GroupSimilarity(Statistic):
    """Eq. 9–10: each position's dot product with its group's mean, standardised over positions."""

    def measure(self, x: Tensor) -> Tensor:
        similarity = x.mean(3).unsqueeze(2) @ x  # [batch, group, 1, position]
        centred = similarity - similarity.mean(3, keepdim=True)
        return centred * ((centred * centred).mean(3, keepdim=True) + 1e-5).rsqrt()


class BandEnergy(Statistic):
    """Each channel's mean magnitude in the middle and the high band, on a log scale: [batch, 2 × channels]."""

    def measure(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        rows, cols = torch.arange(height, device=x.device), torch.arange(width // 2 + 1, device=x.device)
        radius = ((torch.minimum(rows, height - rows)[:, None] / height) ** 2 + (cols / width) ** 2).sqrt().flatten()
        bands = torch.stack([(radius >= MID) & (radius < HIGH), radius >= HIGH], dim=1).float()
        return (spectrum(x).flatten(2) @ (bands / bands.sum(0).clamp(min=1))).log1p().flatten(1)


def spectrum(x: Tensor) -> Tensor:
    """Eq. 12–13: `rfft2(x, norm="ortho").abs()` as matrix products, since ONNX Runtime has no DFT on CUDA."""
    height, width = x.shape[2:]
    products = _waves(height, height, x.device) @ (x @ _waves(width // 2 + 1, width, x.device).T)
    (cos_cos, cos_sin), (sin_cos, sin_sin) = (half.chunk(2, dim=3) for half in products.chunk(2, dim=2))
    real, imaginary = cos_cos - sin_sin, cos_sin + sin_cos
    return (real * real + imaginary * imaginary + 1e-12).sqrt()


def _waves(count: int, length: int, device: torch.device) -> Tensor:
    """The first `count` cosines of the Fourier basis above as many sines: [2 × count, length]."""
    turns = torch.arange(count, device=device)[:, None] * torch.arange(length, device=device) % length
    angles = turns * (2 * math.pi / length)
    return torch.cat([angles.cos(), angles.sin()]) / math.sqrt(length)

"""Imitates other cameras, light and weather, with a separate draw for each image of a batch."""

import torch
from torch import Tensor
from torch.nn import functional as F


def distort(pixels: Tensor, often: float) -> Tensor:
    """`pixels` are [batch, 3, side, side], from 0 to 255. `often` scales the chance of each effect."""
    if not often:
        return pixels
    x = pixels / 255

    def amount(chance: float, low: float, high: float, channels: int = 1) -> Tensor:
        """From `low` to `high` for the images that get the effect, and zero for the others."""
        chosen = torch.rand(len(x), 1, 1, 1, device=x.device) < chance * often
        return chosen * x.new_empty(len(x), channels, 1, 1).uniform_(low, high)

    x = x * (1 - amount(0.25, 0.2, 0.6) * _shadows(x))
    x = x.lerp(_box_blur(x, (3, 3)), amount(0.5, -1.2, 1.0))  # A negative amount sharpens, as phones do.
    x = x.lerp(_box_blur(x, (5, 1)), amount(0.1, 0.4, 1.0))  # Driving smears the road along the frame's height.

    grey = x.mean(1, keepdim=True)
    x = x.lerp(grey, amount(0.7, -0.6, 0.5))  # Saturation.
    x = x * amount(0.6, -0.08, 0.08, channels=3).exp()  # White balance, and the colour of the stone.
    x = x.lerp(grey, amount(0.1, 1, 1))  # A grey camera.
    x = x.lerp(grey.mean((2, 3), keepdim=True), amount(0.7, -0.5, 0.35))  # Contrast and haze.
    x = (x * amount(0.7, -0.45, 0.3).exp()).clamp(0, 1) ** amount(0.6, -0.4, 0.4).exp()  # Exposure and gamma.
    x = x + amount(0.25, 0, 0.03) * torch.randn_like(grey)
    return 255 * x.clamp(0, 1)


def _box_blur(x: Tensor, kernel: tuple[int, int]) -> Tensor:
    return F.avg_pool2d(x, kernel, stride=1, padding=(kernel[0] // 2, kernel[1] // 2), count_include_pad=False)


def _shadows(x: Tensor) -> Tensor:
    """Masks from 0 to 1: smooth noise cut at a level, from the edge of a building to the dapple under a tree."""

    def noise(rows: int, columns: int) -> Tensor:
        return F.interpolate(x.new_empty(len(x), 1, rows, columns).normal_(), x.shape[2:], mode="bicubic")

    dapple, sharpness = torch.rand(2, len(x), 1, 1, 1, device=x.device)
    field = noise(4, 3) + dapple * noise(20, 10) + dapple**2 * 0.5 * noise(64, 32)
    return ((field - 0.4) * (3 + 20 * sharpness)).sigmoid()

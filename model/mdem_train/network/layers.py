"""Small parts that several blocks share. Feature maps are [batch, channels, height, width] throughout."""

from collections.abc import Callable

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

Norm = Callable[[int], nn.Module]
NORMS: dict[str, Norm] = {"layer": LayerNorm2d, "batch": nn.BatchNorm2d}


def pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1)


def depthwise(width: int, kernel: int, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(width, width, kernel, padding=dilation * (kernel // 2), dilation=dilation, groups=width)


def scale(width: int, value: float) -> nn.Parameter:
    """A learned factor for each channel."""
    return nn.Parameter(torch.full((width, 1, 1), value))


class Statistic(nn.Module):
    """Sums of squares and products, which overflow in float16: float32 in training, and marked so by the export."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return self.measure(x.float()).to(x.dtype)

    def measure(self, x: Tensor) -> Tensor:
        raise NotImplementedError

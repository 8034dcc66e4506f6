"""Multi-scale large-kernel attention (eq. 4–5)."""

import torch
from torch import Tensor, nn

from mdem_train.network.layers import Norm, depthwise, pointwise, scale

# (kernel, dilated kernel, dilation) for each third of the channels.
SCALES = ((3, 5, 2), (5, 7, 3), (7, 9, 4))


class LargeKernel(nn.Module):
    """One scale: a wide view built from two depthwise kernels, gated by a close one."""

    def __init__(self, width: int, kernel: int, dilated: int, dilation: int) -> None:
        super().__init__()
        self.wide = nn.Sequential(
            depthwise(width, kernel), depthwise(width, dilated, dilation), pointwise(width, width)
        )
        self.gate = depthwise(width, kernel)

    def forward(self, x: Tensor) -> Tensor:
        return self.wide(x) * self.gate(x)


class MultiScaleAttention(nn.Module):
    """Layers are named as in the paper: `c` are 1×1 convolutions, `f1` the large kernels and `f2` the gate."""

    def __init__(self, width: int, norm: Norm) -> None:
        super().__init__()
        self.norm1, self.norm2 = norm(width), norm(width)
        self.c1, self.c2, self.c3, self.c4, self.c5, self.c6 = (pointwise(width, width) for _ in range(6))
        self.f1 = nn.ModuleList(LargeKernel(width // len(SCALES), *sizes) for sizes in SCALES)
        self.f2 = depthwise(width, 7)
        self.lambda1, self.lambda2 = scale(width, 0.1), scale(width, 0.1)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        groups = self.c1(normed).chunk(len(SCALES), dim=1)
        attention = torch.cat([kernel(group) for kernel, group in zip(self.f1, groups, strict=True)], dim=1)
        x = x + self.lambda1.to(x.dtype) * self.c3(attention * self.c2(normed))  # eq. 4
        normed = self.norm2(x)
        return x + self.lambda2.to(x.dtype) * self.c6(self.f2(self.c4(normed)) * self.c5(normed))  # eq. 5

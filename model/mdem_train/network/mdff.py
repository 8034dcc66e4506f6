"""The multi-scale dynamic feature fusion block (eq. 6–7)."""

from torch import Tensor, nn
from torch.nn import functional as F

from mdem_train.network.attention import MultiScaleAttention
from mdem_train.network.gated import GatedBlock
from mdem_train.network.layers import Norm, Statistic, depthwise, pointwise, scale
from mdem_train.network.snake import SnakeConv

POOL = 8


class MDFF(nn.Module):
    """Half of the features follow fine detail, half take in the context, and their sum joins the residual."""

    def __init__(self, width: int, norm: Norm, grid_sample: bool = False) -> None:
        super().__init__()
        self.normalise = ChannelLength()
        self.split = pointwise(width, 2 * width)
        self.snake = SnakeConv(width, norm, grid_sample)
        self.attention = MultiScaleAttention(width, norm)
        self.local = nn.Sequential(
            nn.Conv2d(width, 2 * width, 3, padding=1, groups=width),
            pointwise(2 * width, 2 * width),
            nn.GELU(),
            pointwise(2 * width, width),
        )
        self.gated = GatedBlock(width, norm)
        self.non_local = NonLocal(width)
        self.fuse = pointwise(width, width)

    def forward(self, x: Tensor) -> Tensor:
        detail, context = self.split(self.normalise(x)).chunk(2, dim=1)  # eq. 6
        detail = self.local(self.attention(self.snake(detail)))
        context = self.non_local(self.gated(context))
        return x + self.fuse(detail + context)  # eq. 7


class NonLocal(nn.Module):
    """Modulates the features by a coarse view of them and by each channel's variance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.coarse = depthwise(width, 3)
        self.variance = SpatialVariance()
        self.coarse_scale, self.variance_scale = scale(width, 1.0), scale(width, 0.0)
        self.mix = pointwise(width, width)

    def forward(self, x: Tensor) -> Tensor:
        coarse = self.coarse(F.max_pool2d(x, POOL, ceil_mode=True))
        modulation = F.gelu(self.mix(self.coarse_scale * coarse + self.variance_scale * self.variance(x)))
        return x * F.interpolate(modulation, scale_factor=POOL)[:, :, : x.shape[2], : x.shape[3]]


class ChannelLength(Statistic):
    """L2 normalisation over channels, to a length of √channels so that values stay near one at any width."""

    def measure(self, x: Tensor) -> Tensor:
        return x * ((x * x).mean(1, keepdim=True) + 1e-6).rsqrt()


class SpatialVariance(Statistic):
    def measure(self, x: Tensor) -> Tensor:
        centred = x - x.mean((2, 3), keepdim=True)
        return (centred * centred).mean((2, 3), keepdim=True)

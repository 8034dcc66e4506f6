"""MambaOut's gated block, from which MDEM grows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mdem_train.network.layers import Norm, depthwise, pointwise


class GatedBlock(nn.Module):
    """timm's `GatedConvBlock`, with its parameter names, but channels first like every other block here."""

    def __init__(self, width: int, norm: Norm) -> None:
        super().__init__()
        hidden = width * 8 // 3
        self.sizes = [hidden, hidden - width, width]
        self.norm = norm(width)
        self.fc1 = pointwise(width, 2 * hidden)
        self.conv = depthwise(width, 7)
        self.fc2 = pointwise(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, kept, mixed = self.fc1(self.norm(x)).split(self.sizes, dim=1)
        return x + self.fc2(F.gelu(gate) * torch.cat([kept, self.conv(mixed)], dim=1))

    def copy_from(self, block: nn.Module) -> None:
        """Take the weights of one of timm's blocks, whose linear layers are 1×1 convolutions here."""
        theirs = block.state_dict()
        self.load_state_dict({name: theirs[name].view_as(ours) for name, ours in self.state_dict().items()})

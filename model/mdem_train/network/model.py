"""MDEM: a stem, stages of MDFF closed by DDE, and a head (eq. 15–17)."""

from itertools import pairwise

from torch import Tensor, nn

from mdem_train.network.config import Config, Stage
from mdem_train.network.dde import DDE
from mdem_train.network.gated import GatedBlock
from mdem_train.network.heads import CellHead, PooledHead
from mdem_train.network.layers import NORMS
from mdem_train.network.mdff import MDFF
from mdem_train.network.stems import ConvStem, TimmStem, halve


class MDEM(nn.Module):
    """Maps RGB values from 0 to 255, [batch, 3, height, width], to logits. Only `pretrained` downloads anything."""

    def __init__(self, config: Config, outputs: int, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        norm = NORMS[config.norm]
        widths = [stage.width for stage in config.stages]
        self.stem = TimmStem(config, norm, pretrained) if config.stem else ConvStem(widths[0], norm)
        self.downsamples = nn.ModuleList(halve(a, b, norm) for a, b in pairwise(widths))
        self.stages = nn.ModuleList(_stage(stage, config) for stage in config.stages)
        self.head: CellHead | PooledHead = (
            CellHead(widths, config.head_width, outputs, norm)
            if config.head == "cells"
            else PooledHead(widths[-1], outputs)
        )

    def forward_stages(self, pixels: Tensor) -> list[Tensor]:
        # ImageNet's mean and deviation, averaged over the colours.
        maps = [self.stages[0](self.stem((pixels - 114.5) * (1 / 57.6)))]
        for index, downsample in enumerate(self.downsamples, start=1):
            maps.append(self.stages[index](downsample(maps[-1])))
        return maps

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self.head.merge(self.forward_stages(pixels))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.forward_features(pixels))

    def copy_gated_blocks(self, mambaout: nn.Module) -> None:
        """Start the gated blocks, inside MDFF or not, from those of timm's MambaOut of the same shape."""
        ours = [module for module in self.modules() if isinstance(module, GatedBlock)]
        theirs = [
            block
            for stage in mambaout.get_submodule("stages").children()
            for block in stage.get_submodule("blocks").children()
        ]
        for block, source in zip(ours, theirs, strict=True):
            block.copy_from(source)


def _stage(stage: Stage, config: Config) -> nn.Sequential:
    norm = NORMS[config.norm]
    blocks: list[nn.Module] = [GatedBlock(stage.width, norm) for _ in range(stage.gated)]
    blocks += [
        MDFF(stage.width, norm, config.grid_sample) if config.mdff else GatedBlock(stage.width, norm)
        for _ in range(stage.mdff)
    ]
    return nn.Sequential(*blocks, *([DDE(stage.width)] if config.dde else []))

"""The layers before the first stage. A stem gives one map for each stage that it feeds."""

from typing import Any

import timm
from torch import Tensor, nn
from torch.nn import functional as F

from mdem_train.network.config import Config
from mdem_train.network.layers import Norm


def halve(inputs: int, outputs: int, norm: Norm) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), norm(outputs))


class ConvStem(nn.Module):
    """MambaOut's stem: two convolutions, down to stride 4."""

    def __init__(self, width: int, norm: Norm) -> None:
        super().__init__()
        self.widths = [width]
        self.layers = nn.Sequential(halve(3, width // 2, norm), nn.GELU(), halve(width // 2, width, norm))

    def forward(self, x: Tensor) -> list[Tensor]:
        return [self.layers(x)]


class TimmStem(nn.Module):
    """The first layers of one of timm's networks."""

    def __init__(self, config: Config, pretrained: bool) -> None:
        super().__init__()
        assert config.stem
        self.transformer = config.stem.startswith("vit")
        options = {"dynamic_img_size": True} if self.transformer else {}
        self.network: Any = timm.create_model(config.stem, pretrained=pretrained, drop_path_rate=0.1, **options)
        layers = self.network.feature_info
        # A transformer has one stride throughout. Its input is scaled so that a patch stands for a cell.
        self.zoom = layers[-1]["reduction"] / config.stem_strides[0] if self.transformer else 1
        last_at = {layer["reduction"] / self.zoom: index for index, layer in enumerate(layers)}
        self.indices = [last_at[stride] for stride in config.stem_strides]
        self.widths = [layers[index]["num_chs"] for index in self.indices]
        self.network.prune_intermediate_layers(self.indices, prune_norm=not self.transformer)
        for name in config.stem_without:
            self.network.set_submodule(name, nn.Identity())

    def forward(self, x: Tensor) -> list[Tensor]:
        if self.transformer:
            x = F.interpolate(x, scale_factor=self.zoom, mode="bilinear")
        return self.network.forward_intermediates(x, self.indices, norm=self.transformer, intermediates_only=True)

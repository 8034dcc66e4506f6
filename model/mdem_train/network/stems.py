"""The layers before the first stage. A stem gives one map for each stage that it feeds."""

import timm
from torch import Tensor, nn
from torch.nn import functional as F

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

    def __init__(self, name: str, strides: tuple[int, ...], pretrained: bool) -> None:
        super().__init__()
        transformer = name.startswith("vit")
        options = {"dynamic_img_size": True, "drop_path_rate": 0.1} if transformer else {}
        self.network = timm.create_model(name, pretrained=pretrained, **options)
        layers = self.network.feature_info
        # A transformer has one stride throughout. Its input is scaled so that a patch stands for a cell.
        self.zoom = layers[-1]["reduction"] / strides[0] if transformer else 1
        last_at = {layer["reduction"] / self.zoom: index for index, layer in enumerate(layers)}
        self.indices = [last_at[stride] for stride in strides]
        self.widths = [layers[index]["num_chs"] for index in self.indices]
        self.network.prune_intermediate_layers(self.indices, prune_norm=True)

    def forward(self, x: Tensor) -> list[Tensor]:
        if self.zoom != 1:
            x = F.interpolate(x, scale_factor=self.zoom, mode="bilinear")
        return self.network.forward_intermediates(x, indices=self.indices, intermediates_only=True)

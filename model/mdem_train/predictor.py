"""A network with its calibration: what a checkpoint stores and the export traces."""

import torch
from torch import Tensor, nn

from mdem.metadata import Metadata
from mdem_train.network import MDEM
from mdem_train.network.layers import Statistic


class Predictor(nn.Module):
    """Maps RGB bytes to probabilities and heatmaps, as `mdem.metadata` lays them out."""

    slope: Tensor
    shift: Tensor

    def __init__(self, network: MDEM, metadata: Metadata) -> None:
        super().__init__()
        self.network = network
        self.metadata = metadata
        self.peak_at_one = PeakAtOne()
        self.register_buffer("slope", torch.ones(1 + len(metadata.types)))
        self.register_buffer("shift", torch.zeros(1 + len(metadata.types)))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network.forward_features(pixels.permute(0, 3, 1, 2).float())
        probabilities = self.probabilities(self.network.head(features))
        # Faded by the probability, so that sound road does not glow.
        heatmaps = self.peak_at_one(self.network.head.grad_cam(features)) * probabilities[:, :, None, None]
        return probabilities, heatmaps

    def probabilities(self, logits: Tensor) -> Tensor:
        logits = logits * self.slope + self.shift
        if self.metadata.task == "boxes":
            return logits.sigmoid()
        classes = class_logits(logits).softmax(1)
        return torch.cat([1 - classes[:, :1], classes[:, 1:]], dim=1)


def class_logits(logits: Tensor) -> Tensor:
    """For a softmax, the undamaged class's logit is the evidence for damage, negated."""
    return torch.cat([-logits[:, :1], logits[:, 1:]], dim=1)


class PeakAtOne(Statistic):
    def measure(self, x: Tensor) -> Tensor:
        return x / x.amax((2, 3), keepdim=True).clamp(min=1e-2)

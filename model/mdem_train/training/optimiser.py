"""The optimiser and its schedule."""

import math
from collections import defaultdict
from typing import Any

import torch
from timm.optim import param_groups_layer_decay
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from mdem_train.network import MDEM
from mdem_train.training.devices.cpu import has_bfloat16
from mdem_train.training.recipe import Recipe

WARM_UP = 0.04  # The share of a run in which the rate rises.
MOMENTUM = 0.95
NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)] * 5  # The coefficients of each iteration.
ADAMW_RMS = 0.2  # Muon's updates are scaled to the size of AdamW's, so that both share a rate.


def make_optimiser(network: MDEM, recipe: Recipe) -> Optimizer:
    """For the parameters that are not frozen."""
    shares: dict[nn.Parameter, float] = {}  # Of the recipe's rate.
    if network.config.backbone:
        backbone = network.backbone.get_submodule("network")
        for layer in param_groups_layer_decay(backbone, layer_decay=recipe.layer_decay):
            shares |= dict.fromkeys(layer["params"], recipe.backbone_lr * layer["lr_scale"])
    grouped: dict[tuple[float, bool, bool], list[nn.Parameter]] = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            is_weight = parameter.ndim in (2, 4)  # Not a bias, a norm's factor or a learned scale.
            is_matrix = is_weight and min(parameter.shape[:2]) >= 8  # Not depthwise, and not an output layer.
            grouped[shares.get(parameter, 1.0), is_weight, is_matrix].append(parameter)
    groups = [
        {"params": params, "share": share, "weight_decay": recipe.weight_decay * weights, "matrices": matrices}
        for (share, weights, matrices), params in grouped.items()
    ]
    if recipe.optimiser == "adamw":
        return AdamW(groups, recipe.lr)
    return Muon(groups, recipe.lr, betas=(0.9, 0.99))


def set_rate(optimiser: Optimizer, peak: float, progress: float) -> None:
    """Warm-up, then a cosine. It follows progress from 0 to 1, so that it serves a time budget as it does epochs."""
    rate = peak * min(0.05 + progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
    for group in optimiser.param_groups:
        group["lr"] = rate * group["share"]


class Muon(AdamW):
    """Muon (Jordan et al., 2024) for the parameter groups whose `matrices` is true, and AdamW for the others.

    PyTorch's and timm's always compute in bfloat16, which doubles the time of a training step on a CPU that lacks it.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in (group for group in self.param_groups if group["matrices"]):
            by_shape = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._step_together(weights, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _step_together(self, weights: list[Any], rate: float, weight_decay: float) -> None:
        """Weights of one shape are stacked, which spares a GPU thousands of launches. The first holds the state."""
        gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
        if not (state := self.state[weights[0]]):
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradients))  # AdamW loads no less.
        nesterov = gradients.lerp_(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
        updates = orthogonal(nesterov).reshape(len(weights), *weights[0].shape)
        size = rate * ADAMW_RMS * math.sqrt(max(gradients.shape[1:]))
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - rate * weight_decay).sub_(update, alpha=size)
            weight.grad = None  # So AdamW passes over it.


def orthogonal(matrices: Tensor) -> Tensor:
    """For each of a stack of matrices, the one with the same singular vectors, and all singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    if x.is_cuda or has_bfloat16():
        x = x.bfloat16()
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

"""The optimisers and their schedule."""

import math
from collections import defaultdict

import torch
from timm.optim import param_groups_layer_decay
from torch import nn
from torch.optim import AdamW, Optimizer

from mdem_train.network import MDEM
from mdem_train.network.stems import TimmStem
from mdem_train.training.muon import Muon, suits_muon
from mdem_train.training.recipe import Recipe

WARM_UP = 0.04


def make_optimisers(objective: nn.Module, network: MDEM, recipe: Recipe, precision: torch.dtype) -> list[Optimizer]:
    shares: dict[nn.Parameter, float] = {}  # Of the recipe's rate.
    if isinstance(network.stem, TimmStem):
        for layer in param_groups_layer_decay(network.stem.network, layer_decay=recipe.layer_decay):
            shares |= dict.fromkeys(layer["params"], layer["lr_scale"] * recipe.stem_lr)

    grouped: dict[bool, dict[tuple[float, float], list[nn.Parameter]]] = defaultdict(lambda: defaultdict(list))
    for parameter in (parameter for parameter in objective.parameters() if parameter.requires_grad):
        decay = recipe.weight_decay if parameter.ndim in (2, 4) else 0.0  # Not biases, norms or learned scales.
        for_muon = recipe.optimiser == "muon" and suits_muon(parameter)
        grouped[for_muon][shares.get(parameter, 1.0), decay].append(parameter)

    device = next(network.parameters()).device
    optimisers: list[Optimizer] = []
    for for_muon, parameters in grouped.items():
        # A rate is a tensor, so that it can change inside a CUDA graph.
        groups = [
            {"params": params, "share": share, "weight_decay": decay, "lr": torch.tensor(recipe.lr, device=device)}
            for (share, decay), params in parameters.items()
        ]
        if for_muon:
            optimisers.append(Muon(groups, {"precision": precision}))
        else:
            optimisers.append(AdamW(groups, capturable=device.type == "cuda"))
    return optimisers


def set_rate(optimisers: list[Optimizer], peak: float, progress: float) -> None:
    """Warm-up, then a cosine. It follows progress from 0 to 1, so that it serves a time budget as it does epochs."""
    rate = peak * min(0.05 + progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"].fill_(rate * group["share"])

"""The optimiser and its schedule."""

import math
from typing import Any

import torch
from timm.optim import Muon, param_groups_layer_decay
from torch import nn

from mdem_train.network import MDEM
from mdem_train.network.stems import TimmStem
from mdem_train.training.recipe import Recipe

WARM_UP = 0.04


def make_optimiser(objective: nn.Module, network: MDEM, recipe: Recipe) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = []
    if isinstance(network.stem, TimmStem):
        groups = param_groups_layer_decay(network.stem.network, recipe.weight_decay, layer_decay=recipe.layer_decay)
        for group in groups:
            group["lr_scale"] *= recipe.stem_lr
    in_stem = {parameter for group in groups for parameter in group["params"]}
    rest = [parameter for parameter in objective.parameters() if parameter not in in_stem]
    # Biases, norms and learned scales are not decayed.
    groups += [
        {"params": [p for p in rest if (p.ndim in (2, 4)) == decays], "weight_decay": recipe.weight_decay * decays}
        for decays in (True, False)
    ]

    # Each group costs a round of kernel launches, so equal ones are joined.
    joined: dict[tuple[float, float], list[nn.Parameter]] = {}
    for group in groups:
        joined.setdefault((group.get("lr_scale", 1.0), group["weight_decay"]), []).extend(group["params"])
    groups = [{"params": params, "lr_scale": scale, "weight_decay": decay} for (scale, decay), params in joined.items()]
    return Muon(groups, recipe.lr) if recipe.optimiser == "muon" else torch.optim.AdamW(groups, recipe.lr)


def set_rate(optimiser: torch.optim.Optimizer, peak: float, progress: float) -> None:
    """Warm-up, then a cosine. It follows progress from 0 to 1, so that it serves a time budget as it does epochs."""
    share = min(0.05 + progress / WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2
    for group in optimiser.param_groups:
        group["lr"] = peak * share * group["lr_scale"]

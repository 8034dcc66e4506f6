"""Training on a GPU, where launching MDFF's many small kernels takes far longer than running them.

So each stage's forward and backward pass is recorded as a CUDA graph, once for each shape, and then replayed.
"""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mdem_train.network import MDEM


def speed_up(network: MDEM, batch: int, sides: Iterable[int]) -> None:
    """Record the graphs for `batch` views of each side, for training in one process.

    Call it under the steps' autocast, and before a loader starts: a thread that pins memory would spoil a recording.
    """
    for stage in network.stages:
        stage.forward = partial(_replay, list(stage.children()), {})
    before = copy.deepcopy(network.state_dict())
    for side in sides:
        network(255 * torch.rand(batch, side, side, 3, device="cuda").permute(0, 3, 1, 2))
    network.load_state_dict(before)  # Those passes moved the batch statistics.


def _replay(blocks: list[nn.Module], graphs: dict[torch.Size, Any], x: Tensor) -> Tensor:
    # A recording must include the casts of the weights, which autocast would keep between calls.
    with torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False):
        if x.shape not in graphs:
            graphs[x.shape] = torch.cuda.make_graphed_callables(nn.Sequential(*blocks), (x.detach().requires_grad_(),))
        return graphs[x.shape](x)

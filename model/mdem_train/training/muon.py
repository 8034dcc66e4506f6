"""Muon: momentum whose matrices are orthogonalised, which trains small networks in far fewer steps than AdamW.

The libraries' versions take one matrix at a time, and MDEM has so many small ones that this was two thirds of a step
on a GPU. Here the matrices of one shape go together.
"""

from collections import defaultdict

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's coefficients, for five rounds.


class Muon(torch.optim.Optimizer):
    """Updates are scaled to the size of AdamW's, so that both can share a learning rate."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for matrix in group["params"]:
                alike[matrix.shape].append(matrix)
            torch._foreach_mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
            for matrices in alike.values():
                gradients = torch.stack([matrix.grad.flatten(1) for matrix in matrices])
                state = self.state[matrices[0]]
                if not state:
                    state["momentum"] = torch.zeros_like(gradients)
                direction = gradients.lerp(state["momentum"].lerp_(gradients, 1 - MOMENTUM), MOMENTUM)
                rate = group["lr"] * 0.2 * max(direction.shape[1:]) ** 0.5
                updates = rate * orthogonalise(direction, group["precision"])
                torch._foreach_sub_(matrices, updates.reshape(len(matrices), *matrices[0].shape).unbind())


def suits_muon(parameter: Tensor) -> bool:
    """Matrices and dense convolutions, but not depthwise ones, or those with a handful of inputs or outputs."""
    return parameter.ndim in (2, 4) and min(parameter.shape[:2]) >= 8


def orthogonalise(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Move the singular values of each matrix to about one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, precision).mT
    a, b, c = NEWTON_SCHULZ
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)).to(precision)
    for _ in range(5):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()

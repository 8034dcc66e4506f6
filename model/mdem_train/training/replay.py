"""Runs a training step as one CUDA graph. A step is thousands of small kernels, which Python cannot launch in time."""

from collections.abc import Callable

import torch
from torch import Tensor

from mdem_train.training.samples import Batch

Step = Callable[[Batch, int], Tensor]  # From a batch and the side of its views to the loss.
PLAIN_STEPS = 2  # Before a capture, the optimisers make their state and cuDNN chooses its kernels.


class Replay:
    """Stands in for `step`, which must neither wait for the GPU nor draw random numbers on the CPU."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        self._finished = torch.cuda.Event()
        self._side = self._calls = 0

    def __call__(self, batch: Batch, side: int) -> Tensor:
        if side != self._side:
            self._side, self._calls, self._graph = side, 0, torch.cuda.CUDAGraph()
            self._batch = Batch(*(torch.empty_like(tensor, device="cuda") for tensor in batch))
        for fixed, tensor in zip(self._batch, batch, strict=True):
            fixed.copy_(tensor, non_blocking=True)
        self._calls += 1

        if self._calls <= PLAIN_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._loss = self._step(self._batch, side)
            torch.cuda.synchronize()
            return self._loss
        if self._calls == PLAIN_STEPS + 1:
            # The loader's thread goes on pinning memory, which the default mode would forbid.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._loss = self._step(self._batch, side)
        self._graph.replay()
        self._finished.synchronize()  # Stay one step ahead of the GPU, and no more, so that the clock is true.
        self._finished.record()
        return self._loss

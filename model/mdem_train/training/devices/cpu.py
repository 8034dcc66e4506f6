"""Training on a CPU: bfloat16 where the processor has it, and faster gradients for depthwise convolutions.

PyTorch's CPU library has a fast depthwise kernel for the forward pass, but its gradients are tens of times slower for
strides, dilations and kernels wider than three. Each gradient is itself a depthwise convolution, so it is run as one.
"""

from functools import cache, partial
from typing import Any

import torch
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight


@cache
def has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def speed_up(network: nn.Module) -> None:
    """Change how the layers are computed, and not their results."""
    for attention in network.modules():
        if isinstance(attention, Attention):
            attention.fused_attn = False  # type: ignore[misc]  # Plain matrix products are a quarter faster.
    for conv in network.modules():
        if isinstance(conv, nn.Conv2d) and conv.groups == conv.in_channels == conv.out_channels > 1:
            (kernel, _), (stride, _), (dilation, _) = conv.kernel_size, conv.stride, conv.dilation
            if conv.padding == (dilation * (kernel // 2),) * 2 and (kernel, stride, dilation) != (3, 1, 1):
                conv.forward = partial(_forward, conv)  # type: ignore[method-assign]


def _forward(conv: nn.Conv2d, x: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cpu"):
        x = x.bfloat16()
    y = Depthwise.apply(x, conv.weight.to(x.dtype), conv.stride[0], conv.dilation[0])
    return y if conv.bias is None else y + conv.bias.to(x.dtype)[:, None, None]


class Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.steps = stride, dilation
        return _convolve(x, weight, stride, dilation)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, weight), (stride, dilation) = ctx.saved_tensors, ctx.steps
        spread = gradient
        if stride > 1:
            spread = torch.zeros_like(x)
            spread[:, :, ::stride, ::stride] = gradient
        for_x = _convolve(spread, weight.flip(2, 3), 1, dilation)
        for_weight = _weight_gradient(x, weight, gradient, stride, dilation)
        return for_x, torch.empty_like(weight).copy_(for_weight), None, None  # DDP wants the weight's own strides.


def _convolve(x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
    margin = dilation * (weight.shape[2] // 2)
    if dilation > 1:  # The fast kernel does not take so wide a padding.
        x, margin = F.pad(x, (margin,) * 4), 0
    return F.conv2d(x, weight, None, stride, margin, dilation, groups=len(weight))


def _weight_gradient(x: Tensor, weight: Tensor, gradient: Tensor, stride: int, dilation: int) -> Tensor:
    batch, width, kernel = *x.shape[:2], weight.shape[2]
    margin = dilation * (kernel // 2)
    if margin == 1:
        return conv2d_weight(x, weight.shape, gradient, stride, margin, groups=width)
    # Each image's channels become channels of one image, and the output's gradient is their kernel.
    joined = F.pad(x, (margin,) * 4).permute(2, 3, 0, 1).flatten(2)[None].permute(0, 3, 1, 2)
    each = F.conv2d(joined, gradient.flatten(0, 1)[:, None], stride=dilation, dilation=stride, groups=batch * width)
    return each[0, :, :kernel, :kernel].reshape(batch, *weight.shape).sum(0)

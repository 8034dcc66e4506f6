"""The CPU's faster depthwise convolutions, against PyTorch's own."""

import copy

import pytest
import torch
from torch import nn

from mdem_train.training.devices.cpu import speed_up


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(3, 2, 1), (5, 1, 1), (5, 2, 1), (3, 1, 2), (9, 1, 4)])
@pytest.mark.parametrize("shape", [(12, 12), (7, 10), (1, 1)])
@pytest.mark.parametrize("bias", [False, True])
def test_outputs_and_gradients_are_pytorchs(kernel, stride, dilation, shape, bias):
    torch.manual_seed(0)
    theirs = nn.Conv2d(8, 8, kernel, stride, dilation * (kernel // 2), dilation, groups=8, bias=bias)
    speed_up(ours := copy.deepcopy(theirs))
    x = torch.randn(3, 8, *shape).contiguous(memory_format=torch.channels_last).requires_grad_()

    def results(conv):
        y = conv(x)
        return y, *torch.autograd.grad(y.sin().sum(), [x, *conv.parameters()])

    assert "forward" in vars(ours)
    torch.testing.assert_close(results(ours), results(theirs), atol=1e-4, rtol=1e-4)


def test_bfloat16_gives_nearly_the_same_gradient():
    torch.manual_seed(0)
    theirs = nn.Conv2d(16, 16, 5, 2, 2, groups=16)
    speed_up(ours := copy.deepcopy(theirs))
    x = torch.randn(8, 16, 24, 24)
    with torch.autocast("cpu"):
        y = ours(x)
    y.float().square().sum().backward()
    theirs(x).square().sum().backward()
    assert y.dtype == torch.bfloat16
    assert (ours.weight.grad - theirs.weight.grad).norm() < 0.02 * theirs.weight.grad.norm()

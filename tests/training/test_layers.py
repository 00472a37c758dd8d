"""The layers that only training uses: CmBN, DropBlock, SAT and a faster Mish."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from yolo_deploy.training.layers import CpuMish, CrossBatchNorm, DropBlock
from yolo_deploy.training.trainer import ADVERSARIAL_STEP, adversarial_images


def test_cross_mini_batch_statistics_are_those_of_the_joined_batch():
    torch.manual_seed(0)
    cross, usual = CrossBatchNorm(3, 1e-5, mini_batches=3), nn.BatchNorm2d(3)
    for _ in range(2):
        parts = [(index + torch.randn(2, 3, 4, 5) * (1 + index)) for index in range(3)]
        for count in (1, 2, 3):
            so_far = copy.deepcopy(usual)
            x, twin = (parts[count - 1].clone().requires_grad_() for _ in range(2))
            found, expected = cross(x), so_far(torch.cat([*parts[: count - 1], twin]))[-2:]
            torch.testing.assert_close(found, expected)
            (found**3).sum().backward()
            (expected**3).sum().backward()
            torch.testing.assert_close(x.grad, twin.grad, atol=1e-4, rtol=1e-4)
        usual = so_far
        torch.testing.assert_close(cross.running_mean, usual.running_mean)
        torch.testing.assert_close(cross.running_var, usual.running_var)
    torch.testing.assert_close(cross.eval()(parts[0]), usual.eval()(parts[0]))


def test_dropblock_drops_whole_squares_and_keeps_the_mean():
    torch.manual_seed(0)
    block, x = DropBlock(), torch.ones(8, 16, 20, 26)
    block.drop_rate = 0.1
    dropped = (block(x) == 0).float()
    assert dropped.mean().item() == pytest.approx(0.1, abs=0.015)
    whole_squares = 1 - nn.functional.max_pool2d(1 - dropped, 5, 1)
    assert nn.functional.max_pool2d(nn.functional.pad(whole_squares, [4] * 4), 5, 1).equal(dropped)
    assert block(x).mean().item() == pytest.approx(1)
    assert block.eval()(x) is x


def test_the_adversarial_pass_alters_the_image_and_nothing_else():
    torch.manual_seed(0)
    model, images = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), torch.rand(2, 3, 8, 8)
    before = copy.deepcopy(model.state_dict())

    def loss(x):
        return model(x).square().sum()

    altered = adversarial_images(model, images, loss)
    assert model.training and all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before)
    assert (altered - images).abs().max().item() == pytest.approx(ADVERSARIAL_STEP, abs=1e-6)
    model.eval()
    assert loss(altered) > loss(images)


def test_the_fast_mish_is_mish():
    x = torch.tensor([-1000.0, 1000, *np.linspace(-30, 30, 241)], dtype=torch.float32)
    results = []
    for mish in (CpuMish(), nn.Mish()):
        y = mish(own := x.clone().requires_grad_())
        results.append((y, *torch.autograd.grad(y.sum(), own)))
    torch.testing.assert_close(*results)

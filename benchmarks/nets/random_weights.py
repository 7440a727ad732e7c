"""Makes random networks behave like trained ones."""

from __future__ import annotations

import torch
from torch import Tensor, nn


def settle_batch_norms(net: nn.Module, images: Tensor) -> None:
    """Takes the statistics from one batch, so that activations neither vanish nor explode."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            # Small gains keep a deep random network from amplifying every rounding error.
            nn.init.constant_(module.weight, 0.25)
            nn.init.normal_(module.bias, 0.5, 0.25)
    with torch.no_grad():
        net.train()(images)
    net.eval()


def vary_constants(net: nn.Module) -> None:
    """Biases start as zeros and gains as ones, which a compiler could leave out."""
    with torch.no_grad():
        for parameter in net.parameters():
            if any((parameter - start).abs().max() < 1e-4 for start in (0, 1)):
                parameter += 0.02 * torch.randn_like(parameter)

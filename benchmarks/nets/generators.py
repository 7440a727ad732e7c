"""Two networks that make pictures, with random weights: an upscaler and a VAE's decoder."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel_size=3, padding=1)


class ResidualDenseBlock(nn.Module):
    """ESRGAN's: each convolution reads the results of all before it."""

    def __init__(self, width: int = 64, growth: int = 32) -> None:
        super().__init__()
        self.growing = nn.ModuleList(conv3x3(width + i * growth, growth) for i in range(4))
        self.closing = conv3x3(width + 4 * growth, width)

    def forward(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.growing:
            features += [functional.leaky_relu(layer(torch.cat(features, 1)), 0.2)]
        return x + 0.2 * self.closing(torch.cat(features, 1))


def upscaler() -> nn.Module:
    net = nn.Sequential(conv3x3(3, 64))
    net.extend(ResidualDenseBlock() for _ in range(18))
    net.extend([nn.Upsample(scale_factor=2), conv3x3(64, 64), nn.LeakyReLU(0.2)])
    return net.extend([conv3x3(64, 12), nn.PixelShuffle(2)])


def normed_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), conv3x3(inputs, outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(normed_conv(inputs, outputs), normed_conv(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) + self.branch(x)


class SpatialAttention(nn.Module):
    """One head, as wide as the picture has channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, width)
        self.projections = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        operands = self.projections(tokens).unsqueeze(1).chunk(3, -1)
        attended = functional.scaled_dot_product_attention(*operands)[:, 0]
        return x + self.merge(attended).transpose(1, 2).reshape(x.shape)


def vae_decoder() -> nn.Module:
    """Stable Diffusion's, with two blocks at each size."""
    middle = [ResidualBlock(512, 512), SpatialAttention(512), ResidualBlock(512, 512)]
    net = nn.Sequential(conv3x3(4, 512), *middle)
    for inputs, outputs in (512, 512), (512, 512), (512, 256), (256, 128):
        net.extend([ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)])
        if outputs > 128:
            net.extend([nn.Upsample(scale_factor=2), conv3x3(outputs, outputs)])
    return net.append(normed_conv(128, 3))

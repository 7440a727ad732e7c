"""A U-Net with four levels, padded convolutions and batch norms."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from nets.random_weights import settle_batch_norms


def stage(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        convolution = nn.Conv2d(width, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 2) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(stage, (3, *widths), widths))
        self.bottom = stage(widths[-1], 2 * widths[-1])
        self.spread = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.up = nn.ModuleList(stage(2 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for spread, up in zip(self.spread, self.up, strict=True):
            x = up(torch.cat([skips.pop(), spread(x)], 1))
        return self.head(x)


def random_unet() -> UNet:
    net = UNet()
    settle_batch_norms(net, torch.rand(2, 3, 128, 128))
    return net

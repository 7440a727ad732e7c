"""A detector with the layer sizes and output layout of YOLOv8n, for timing and conversion."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from nets.random_weights import settle_batch_norms

BINS = 16  # each box side is a distribution over this many distances


def conv(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


class SplitStage(nn.Module):
    """Splits the channels, refines one half repeatedly and joins every intermediate result."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter = conv(inputs, outputs)
        self.steps = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )
        self.leave = conv((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        first = self.enter(x)
        parts = list(first.split(first.shape[1] // 2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class PoolPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = conv(channels, channels // 2)
        self.leave = conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


def branch(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        conv(inputs, width, 3), conv(width, width, 3), nn.Conv2d(width, outputs, 1)
    )


class Detector(nn.Module):
    """Returns [batch, 4 + classes, anchors]: box centres and sizes in pixels, then scores."""

    def __init__(self, classes: int = 80, side: int = 640) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            conv(3, 16, 3, 2),
            conv(16, 32, 3, 2),
            SplitStage(32, 32, 1, True),
            conv(32, 64, 3, 2),
            SplitStage(64, 64, 2, True),
        )
        self.middle = nn.Sequential(conv(64, 128, 3, 2), SplitStage(128, 128, 2, True))
        self.coarse = nn.Sequential(
            conv(128, 256, 3, 2), SplitStage(256, 256, 1, True), PoolPyramid(256)
        )
        self.up = nn.ModuleList([SplitStage(384, 128, 1, False), SplitStage(192, 64, 1, False)])
        self.shrink = nn.ModuleList([conv(64, 64, 3, 2), conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([SplitStage(192, 128, 1, False), SplitStage(384, 256, 1, False)])
        self.boxes = nn.ModuleList(branch(c, 64, 4 * BINS) for c in (64, 128, 256))
        self.scores = nn.ModuleList(branch(c, 80, classes) for c in (64, 128, 256))
        cells = [
            (x + 0.5, y + 0.5, stride)
            for stride in (8, 16, 32)
            for y in range(side // stride)
            for x in range(side // stride)
        ]
        self.register_buffer("cells", torch.tensor(cells).T)
        self.expectation = nn.Conv2d(BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(BINS).float().view(1, BINS, 1, 1)

    def forward(self, images: Tensor) -> Tensor:
        def double(x: Tensor) -> Tensor:
            return nn.functional.interpolate(x, scale_factor=2.0)

        fine = self.fine(images)
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.up[0](torch.cat([double(coarse), middle], 1))
        fine = self.up[1](torch.cat([double(middle), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))

        def head(branches: nn.ModuleList) -> Tensor:
            levels = zip(branches, (fine, middle, coarse), strict=True)
            return torch.cat([b(x).flatten(2) for b, x in levels], 2)

        anchors = self.cells.shape[1]
        sides = head(self.boxes).view(-1, 4, BINS, anchors).transpose(1, 2).softmax(1)
        before, after = self.expectation(sides).view(-1, 4, anchors).split(2, 1)
        centres = self.cells[:2] + (after - before) / 2
        boxes = torch.cat([centres, before + after], 1) * self.cells[2]
        return torch.cat([boxes, head(self.scores).sigmoid()], 1)


def random_detector() -> Detector:
    """Random weights whose activations keep a trained network's size, with few high scores."""
    net = Detector()
    for scores in net.scores:
        nn.init.normal_(scores[-1].weight, 0.0, 0.25)
        nn.init.constant_(scores[-1].bias, -6.0)
    patches = [torch.rand(4, 3, n, n) for n in (2, 10, 40, 160)]
    images = sum(nn.functional.interpolate(p, size=640, mode="bilinear") for p in patches) / 2 - 0.5
    settle_batch_norms(net, images)
    return net

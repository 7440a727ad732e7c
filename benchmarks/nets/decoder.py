"""A Llama-shaped decoder for one token at a time, whose past keys and values are inputs."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURES = 64


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    hidden: int
    vocabulary: int
    shared_heads: int


SMOLLM2_135M = Sizes(layers=30, width=576, hidden=1536, vocabulary=49152, shared_heads=3)
LLAMA_1B = Sizes(layers=16, width=2048, hidden=8192, vocabulary=128256, shared_heads=8)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * (wide.square().mean(-1, True) + 1e-5).rsqrt()).to(x.dtype)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = FEATURES // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


class Layer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.before_attention, self.before_mlp = RmsNorm(width), RmsNorm(width)
        self.query, self.out = (nn.Linear(width, width, False) for _ in range(2))
        shared = sizes.shared_heads * FEATURES
        self.key, self.value = (nn.Linear(width, shared, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, sizes.hidden, False) for _ in range(2))
        self.down = nn.Linear(sizes.hidden, width, False)

    def for_each_head(self, x: Tensor) -> Tensor:
        heads, shared = self.sizes.width // FEATURES, self.sizes.shared_heads
        repeated = x.unsqueeze(2).expand(1, shared, heads // shared, x.shape[2], FEATURES)
        return repeated.reshape(1, heads, x.shape[2], FEATURES)

    def forward(
        self, x: Tensor, turn: list[Tensor], keys: Tensor, values: Tensor, slot: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.before_attention(x)
        query, key, value = (
            project(normed).reshape(1, -1, 1, FEATURES)
            for project in (self.query, self.key, self.value)
        )
        key, mask = rotated(key, *turn), None
        if slot is None:
            keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        else:
            keys[:, :, slot], values[:, :, slot] = key, value
            mask = (torch.arange(keys.shape[2], device=x.device) <= slot).view(1, 1, 1, -1)
        attended = functional.scaled_dot_product_attention(
            rotated(query, *turn), self.for_each_head(keys), self.for_each_head(values), mask
        )
        x = x + self.out(attended.reshape(1, 1, -1))
        normed = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), keys, values


class Decoder(nn.Module):
    """One step for one token: its logits, then each layer's keys and values with its own added.

    With `static`, the past is a cache of a fixed size, which is written in place.
    """

    def __init__(self, sizes: Sizes = SMOLLM2_135M) -> None:
        super().__init__()
        self.static = False
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.width)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(sizes.layers))
        self.norm, self.head = RmsNorm(sizes.width), nn.Linear(sizes.width, sizes.vocabulary, False)
        rates = 10000.0 ** -torch.linspace(0, 1, FEATURES // 2 + 1)[:-1]
        self.register_buffer("rates", torch.cat([rates, rates]))

    def forward(self, token: Tensor, position: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x = self.embedding(token)
        angles = position.float() * self.rates.float()
        turn = [angles.cos().to(x.dtype), angles.sin().to(x.dtype)]
        present: list[Tensor] = []
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=True):
            x, keys, values = layer(x, turn, keys, values, position[0] if self.static else None)
            present += [keys, values]
        return self.head(self.norm(x)), *present

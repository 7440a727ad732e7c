"""A Llama-shaped decoder of SmolLM2-135M's sizes, whose past keys and values are inputs."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS, WIDTH, HIDDEN, VOCABULARY = 30, 576, 1536, 49152
HEADS, SHARED_HEADS, FEATURES = 9, 3, 64


class RmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * (wide.square().mean(-1, True) + 1e-5).rsqrt()).to(x.dtype)


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = FEATURES // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


def for_each_head(x: Tensor) -> Tensor:
    shared = x.unsqueeze(2).expand(1, SHARED_HEADS, HEADS // SHARED_HEADS, x.shape[2], FEATURES)
    return shared.reshape(1, HEADS, x.shape[2], FEATURES)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = RmsNorm(), RmsNorm()
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, SHARED_HEADS * FEATURES, False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, False)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        normed = self.before_attention(x)
        query, key, value = (
            project(normed).reshape(1, -1, 1, FEATURES)
            for project in (self.query, self.key, self.value)
        )
        keys = torch.cat([keys, rotated(key, cos, sin)], 2)
        values = torch.cat([values, value], 2)
        attended = functional.scaled_dot_product_attention(
            rotated(query, cos, sin), for_each_head(keys), for_each_head(values)
        )
        x = x + self.out(attended.reshape(1, 1, WIDTH))
        normed = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), keys, values


class Decoder(nn.Module):
    """One step for one token: its logits, then each layer's keys and values with its own added."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm, self.head = RmsNorm(), nn.Linear(WIDTH, VOCABULARY, False)
        rates = 10000.0 ** -torch.linspace(0, 1, FEATURES // 2 + 1)[:-1]
        self.register_buffer("rates", torch.cat([rates, rates]))

    def forward(self, token: Tensor, position: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x = self.embedding(token)
        angles = position.float() * self.rates.float()
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        present: list[Tensor] = []
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=True):
            x, keys, values = layer(x, cos, sin, keys, values)
            present += [keys, values]
        return self.head(self.norm(x)), *present

"""Attention in FP16 beside cuDNN, PyTorch's fused kernels and FlexAttention, under four masks.

    python benchmarks/attention.py --features 64 128

A run is four layers that share their mask, each with the last one's results as its queries, on 16
heads and about 8,192 tokens. Hone's time includes finding the hidden tiles; FlexAttention's block
mask is made beforehand. Needs a GPU, PyTorch and Hone's Python package.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from common import gpu_turn, share_the_gpu
from replay import Replay
from torch import Tensor
from torch.nn import attention, functional
from torch.nn.attention import flex_attention as flex

import hone

LAYERS, HEADS, TOKENS, WINDOW = 4, 16, 8192, 128
KEYS = [257, 512, 1024, 2048, 4096, 8192]
MASKS = ["none", "causal", "padding", "window"]
BACKENDS = {
    "cudnn": attention.SDPBackend.CUDNN_ATTENTION,
    "flash": attention.SDPBackend.FLASH_ATTENTION,
    "efficient": attention.SDPBackend.EFFICIENT_ATTENTION,
}
MAX_ERROR = 0.02  # of the largest result


def write_model(mask: str, features: int, keys: int, path: Path) -> None:
    batch = TOKENS // keys
    tokens = f"float16[{batch}, {keys}, {HEADS * features}]"
    nodes = {
        "padding": "seen = Identity(real)",
        "window": f"""
            first = Constant<value = int64 {{0}}>()
            step = Constant<value = int64 {{1}}>()
            end = Constant<value = int64 {{{keys}}}>()
            reach = Constant<value = int64 {{{WINDOW}}}>()
            axis = Constant<value = int64[1] {{1}}>()
            key = Range(first, end, step)
            query = Unsqueeze(key, axis)
            gap = Sub(query, key)
            distance = Abs(gap)
            seen = LessOrEqual(distance, reach)""",
    }.get(mask, "")
    settings = f"q_num_heads = {HEADS}, kv_num_heads = {HEADS}, is_causal = {int(mask == 'causal')}"
    operands = "k, v, seen" if nodes else "k, v"
    nodes += "".join(f"\nq{i + 1} = Attention<{settings}>(q{i}, {operands})" for i in range(LAYERS))
    real = f", bool[{batch}, 1, 1, {keys}] real" if mask == "padding" else ""
    text = f"""<ir_version: 10, opset_import: ["" : 23]>
        layers ({tokens} q0, {tokens} k, {tokens} v{real}) => ({tokens} q{LAYERS}) {{ {nodes} }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def rule_of(mask: str, lengths: Tensor) -> Callable[..., Tensor] | None:
    return {
        "causal": lambda _sample, _head, query, key: query >= key,
        "padding": lambda sample, _head, _query, key: key < lengths[sample],
        "window": lambda _sample, _head, query, key: (query - key).abs() <= WINDOW,
    }.get(mask)


def layers(attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor]:
    for _ in range(LAYERS):
        q = attend(q, k, v)
    return (q,)


class Case:
    def __init__(self, mask: str, features: int, keys: int) -> None:
        torch.manual_seed(0)
        self.mask, self.features, self.keys = mask, features, keys
        batch = TOKENS // keys
        self.tokens = torch.randn(3, batch, keys, HEADS * features, device="cuda").half()
        self.qkv = self.tokens.unflatten(-1, (HEADS, features)).transpose(2, 3)
        lengths = torch.linspace(keys // 2, keys, batch, device="cuda").long()
        self.rule = rule_of(mask, lengths)
        place = torch.arange(keys, device="cuda")
        sample = torch.arange(batch, device="cuda").view(-1, 1, 1, 1)
        self.seen = self.rule(sample, 0, place[:, None], place) if self.rule else None
        arguments = {"is_causal": True} if mask == "causal" else {"attn_mask": self.seen}
        self.fused = partial(functional.scaled_dot_product_attention, **arguments)

    def peers(self) -> dict[str, Replay]:
        replays = {}
        for name, backend in BACKENDS.items():
            if name == "flash" and self.mask in ("padding", "window"):
                continue  # it takes no mask but the causal one
            with attention.sdpa_kernel(backend):
                replays[name] = Replay(partial(layers, self.fused, *self.qkv))
        sizes = (TOKENS // self.keys, None, self.keys, self.keys)
        blocks = flex.create_block_mask(self.rule, *sizes) if self.rule else None
        torch.compiler.reset()  # it stops compiling a function that has had many shapes
        attend = partial(torch.compile(flex.flex_attention, dynamic=False), block_mask=blocks)
        return replays | {"flex": Replay(partial(layers, attend, *self.qkv))}

    def measure(self, folder: Path) -> dict[str, Any]:
        model, engine, data = (folder / name for name in ("model.onnx", "model.engine", "data.npz"))
        write_model(self.mask, self.features, self.keys, model)
        hone.build(model, engine, backend="cuda", no_verify=True, log_level="warning")
        feeds = dict(zip(["q0", "k", "v"], self.tokens.cpu().numpy(), strict=True))
        if self.mask == "padding" and self.seen is not None:
            feeds["real"] = self.seen.cpu().numpy()
        np.savez(data, **feeds)
        replays = self.peers()
        with gpu_turn():
            times = {name: replay.median_ms(10, 20) for name, replay in replays.items()}
            report = hone.benchmark(engine, data=data, warmup=20, duration=0.05)
        times["hone"] = report["timing"][0]["p50_ms"]
        expected = layers(self.fused, *self.qkv.float())[0].transpose(1, 2).flatten(2).cpu()
        actual = torch.from_numpy(hone.Engine(engine).run(feeds)[f"q{LAYERS}"])
        if not (error := (actual - expected).abs().max() / expected.abs().max()) <= MAX_ERROR:
            raise RuntimeError(f"Hone's results are off by {error:.3f}")
        return {"mask": self.mask, "features": self.features, "keys": self.keys, "ms": times}


def measure(mask: str, features: int, keys: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        return Case(mask, features, keys).measure(Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--features", type=int, nargs="+", default=[64], help="of a head")
    parser.add_argument("--keys", type=int, nargs="+", default=KEYS)
    parser.add_argument("--masks", nargs="+", choices=MASKS, default=MASKS)
    parser.add_argument("--together", type=int, default=4, help="cases to compile at once")
    args = parser.parse_args()
    cases = [(m, f, k) for f in args.features for m in args.masks for k in args.keys]
    with share_the_gpu(), ProcessPoolExecutor(args.together, get_context("spawn")) as pool:
        for job in [pool.submit(measure, *case) for case in cases]:
            row = job.result()
            best = min(ms for name, ms in row["ms"].items() if name != "hone")
            print(json.dumps(row | {"hone_over_best": row["ms"]["hone"] / best}), flush=True)


if __name__ == "__main__":
    main()

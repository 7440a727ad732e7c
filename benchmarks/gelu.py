"""Time the example GELU plugin in the cuda back end, beside a copy of the same tensor.

    python benchmarks/gelu.py

Needs a GPU, PyTorch and onnx.
"""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import onnx
import torch
from common import HONE, hone
from replay import queued_median_ms

ELEMENTS = 1 << 27
RUNS = 100
LEAST = 0.8


def gelu_ms(folder: Path, kind: str, form: str) -> float:
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17, "example": 1]>
        g ({kind}[{ELEMENTS}] x) => ({kind}[{ELEMENTS}] y) {{
          y = example.Gelu<approximate="{form}">(x) }}"""
    )
    onnx.save(model, folder / "gelu.onnx")
    plugin = Path(HONE).parents[1] / "lib/libgelu_plugin.so"
    flags = ["--backend", "cuda", "--no-verify", "--no-cache", "--plugin", plugin]
    counts = ["--iterations", RUNS, "--warmup-iterations", RUNS]
    return float(hone("benchmark", folder / "gelu.onnx", *flags, *counts)["timing"][0]["p50_ms"])


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, {ELEMENTS} elements\n")
    print("| Type | Form | Copy, ms | GELU, ms | Share of the copy's bandwidth |")
    print("|---|---|--:|--:|--:|")
    worst = 1.0
    with tempfile.TemporaryDirectory() as folder:
        for kind in "float", "float16", "bfloat16":
            x = torch.randn(ELEMENTS, dtype=getattr(torch, kind), device="cuda")
            copy = queued_median_ms(partial(torch.empty_like(x).copy_, x), RUNS, RUNS)
            for form in "none", "tanh":
                ours = gelu_ms(Path(folder), kind, form)
                worst = min(worst, copy / ours)
                print(
                    f"| {kind} | {form} | {copy:.3f} | {ours:.3f} | {copy / ours:.0%} |", flush=True
                )
    if worst < LEAST:
        raise SystemExit(f"GELU reached {worst:.0%} of the bandwidth; the target is {LEAST:.0%}")


if __name__ == "__main__":
    main()

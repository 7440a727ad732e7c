"""Time Hone's static FP16 engines beside TensorRT for RTX driven by hand under a CUDA graph.

    python benchmarks/tensorrt_overhead.py resnet18:1 resnet50:8 bert_base:8

The hand-driven engine is built from an export of that batch size with every float made FP16.
Hone gets one with a free batch and pins it, so that it can try its conversion on small batches.
Both take FP16 inputs that are on the GPU already, and are timed with CUDA events.
Needs a GPU, the packages in requirements.txt and TensorRT for RTX's Python bindings.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import rtx
import torch
from common import hone
from export_models import export, make
from replay import Replay, for_the_gpu, sample_inputs

ROUNDS = 3
LIMIT = 1.05


def build_both(stem: Path, name: str, batch: int) -> Any:
    """Writes STEM.plan by hand and STEM.engine with Hone, and returns Hone's report."""
    model = stem.with_suffix(".onnx")
    subject = make(name)
    export(subject, model, batch)
    stem.with_suffix(".plan").write_bytes(rtx.build_plan(model))
    export(subject, model)
    options = ["--backend", "tensorrt", "--precision", "fp16", "--io-type", "fp16", "--threads", 4]
    engine = stem.with_suffix(".engine")
    return hone("build", model, "-o", engine, *options, *subject.dim_flags(str(batch)))


def time_cell(stem: Path, name: str, batch: int) -> tuple[float, float]:
    subject = make(name)
    plan = stem.with_suffix(".plan").read_bytes()
    inputs = for_the_gpu(sample_inputs(subject, batch))
    peer = Replay(rtx.HandDriven(plan, inputs, subject.outputs))
    runs = 200 if batch <= 8 else 40
    counts = ["--iterations", runs, "--warmup-iterations", runs]
    theirs, ours = [], []
    for _ in range(ROUNDS):
        theirs.append(peer.median_ms(runs, runs))
        ours.append(hone("benchmark", stem.with_suffix(".engine"), *counts)["timing"][0]["p50_ms"])
    return statistics.median(theirs), statistics.median(ours)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cells", nargs="+", metavar="MODEL:BATCH")
    cells = [
        (name, int(batch)) for name, batch in (c.split(":") for c in parser.parse_args().cells)
    ]
    with tempfile.TemporaryDirectory() as folder:
        stems = [Path(folder) / f"{name}-{batch}" for name, batch in cells]
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            reports = list(pool.map(build_both, stems, *zip(*cells, strict=True)))
        print(f"{torch.cuda.get_device_name()}, TensorRT for RTX {rtx.VERSION}\n")
        print("| Model | Batch | By hand, ms | Hone, ms | Ratio | Check | Max error |")
        print("|---|--:|--:|--:|--:|---|--:|")
        worst = 0.0
        for stem, (name, batch), report in zip(stems, cells, reports, strict=True):
            theirs, ours = time_cell(stem, name, batch)
            worst = max(worst, ours / theirs)
            check = (
                f"{report['verification']['status']} | {report['differences'][0]['max_error']:.4f}"
            )
            print(
                f"| {name} | {batch} | {theirs:.3f} | {ours:.3f} | {ours / theirs:.3f} | {check} |",
                flush=True,
            )
    if worst > LIMIT:
        raise SystemExit(f"Hone took {worst:.3f} times as long; the target is {LIMIT}")


if __name__ == "__main__":
    main()

"""Engines beside ONNX Runtime's CUDA provider, from arrays on the host to arrays on the host.

    hone build piper.onnx -p fp16 --gpu-only --data samples/ -o piper.engine
    python benchmarks/published.py piper.onnx samples/ piper.engine

The folder has one .npz file for each run. The samples take turns, so that shapes change as they do
in service. The figure is the mean, over the samples, of each one's median time.
With --resident, inputs and outputs stay on the GPU and there is no peer. That shows what a part of
a model costs, such as NMS, from engines with and without it.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

import hone

Arrays = dict[str, Any]
WARMUP_ROUNDS = 3


def milliseconds(run: Callable[[Arrays], object], samples: list[Arrays], seconds: float) -> float:
    def once(sample: Arrays) -> float:
        start = time.perf_counter()
        run(sample)
        return 1000 * (time.perf_counter() - start)

    for sample in WARMUP_ROUNDS * samples:
        run(sample)
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([once(sample) for sample in samples])
    return statistics.mean(map(statistics.median, zip(*rounds, strict=True)))


def resident_milliseconds(engine: hone.Engine, samples: list[Arrays], seconds: float) -> float:
    """Each output must have one shape in all runs."""

    def on_gpu(arrays: Arrays) -> Arrays:
        return {name: torch.from_numpy(x).cuda() for name, x in arrays.items()}

    run = partial(engine.run, out=on_gpu(engine.run(samples[0])))
    return milliseconds(run, list(map(on_gpu, samples)), seconds)


def cuda_session(model: Path) -> onnxruntime.InferenceSession:
    onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    if "CUDAExecutionProvider" not in session.get_providers():
        raise SystemExit("this ONNX Runtime cannot use CUDA: install onnxruntime-gpu")
    return session


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path)
    parser.add_argument("engines", type=Path, nargs="+")
    parser.add_argument("--seconds", type=float, default=1, help="of timing, for each")
    parser.add_argument("--resident", action="store_true")
    args = parser.parse_args()
    samples = [dict(np.load(path)) for path in sorted(args.samples.glob("*.npz"))]
    times = {}
    for path in args.engines:
        engine = hone.Engine(path)
        times[path.name] = (
            resident_milliseconds(engine, samples, args.seconds)
            if args.resident
            else milliseconds(engine.run, samples, args.seconds)
        )
    if not args.resident:
        run = partial(cuda_session(args.model).run, None)
        times["onnxruntime"] = milliseconds(run, samples, args.seconds)
    print(json.dumps(times))


if __name__ == "__main__":
    main()

"""Engines beside ONNX Runtime's CUDA provider, from arrays on the host to arrays on the host.

    hone build piper.onnx -p fp16 --gpu-only --data samples/ -o piper.engine
    python benchmarks/published.py piper.onnx samples/ piper.engine

The folder has one .npz file for each run. The samples take turns, so that shapes change as they do
in service. The figure is the mean, over the samples, of each one's median time.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import hone
import numpy as np
import onnxruntime
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.generic]]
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
    args = parser.parse_args()
    samples = [dict(np.load(path)) for path in sorted(args.samples.glob("*.npz"))]
    runs = {path.name: hone.Engine(path).run for path in args.engines}
    runs["onnxruntime"] = partial(cuda_session(args.model).run, None)
    times = {name: milliseconds(run, samples, args.seconds) for name, run in runs.items()}
    print(json.dumps(times))


if __name__ == "__main__":
    main()

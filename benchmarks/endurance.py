"""Run an engine 100,000 times through the Python package, and watch its memory.

    python benchmarks/endurance.py model.engine

The runs take turns among shapes from the engine's first profile. The host's memory is the most in
each stage; nvidia-smi tells a GPU's at the stage's end.
"""

from __future__ import annotations

import argparse
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np

import hone

RUNS = 100_000
WARMUP = 5_000
STAGES = 5
SHAPES = 16
MOST_GROWTH_MIB = 1


def host_mib() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def gpu_mib() -> float:
    if not shutil.which("nvidia-smi"):
        return 0
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(float, subprocess.check_output(query).split()))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("engine")
    engine = hone.Engine(parser.parse_args().engine)
    profile = engine.manifest["options"]["profiles"][0]
    feeds = []
    for share in np.random.default_rng(0).random(SHAPES):
        feed = {}
        for spec in engine.inputs:
            least, most = (np.array(profile[spec.name][end], int) for end in ("min", "max"))
            feed[spec.name] = np.ones(
                least + np.rint(share * (most - least)).astype(int), spec.dtype
            )
        feeds.append(feed)
    print(f"{engine.manifest['backend']}\n   Runs  ms each  Host, MiB  GPU, MiB")
    readings, done = [], 0
    for count in [WARMUP] + [RUNS // STAGES] * STAGES:
        begin, host = time.perf_counter(), 0.0
        for run in range(count):
            engine.run(feeds[run % SHAPES])
            if run % 100 == 0:
                host = max(host, host_mib())
        each = 1000 * (time.perf_counter() - begin) / count
        done += count
        gpu = gpu_mib()
        readings.append((host, gpu))
        print(f"{done:7} {each:8.3f} {host:10.1f} {gpu:9.0f}", flush=True)
    before, after = readings[0], readings[-1]
    if max(b - a for a, b in zip(before, after, strict=True)) > MOST_GROWTH_MIB:
        raise SystemExit("The memory grew")


if __name__ == "__main__":
    main()

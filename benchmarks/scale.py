"""How `convert` and `inspect` grow with the number of nodes, and with the size of the weights.

    python benchmarks/scale.py

Needs no GPU, but 7 GiB of disk and 16 GiB of memory. A command is stopped after 10 minutes.
"""

from __future__ import annotations

import math
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from common import HONE
from onnx import helper, numpy_helper

NARROW = 8
WIDE = 4096
WIDE_LAYERS = 48
MOST_SECONDS = 600
MOST_GROWTH = 1.25  # beyond proportion
MOST_MEMORY = 2  # times the model


def save_chain(path: Path, layers: int, width: int, external: bool) -> None:
    """Each layer is four nodes: a product, a bias, an activation and a residual."""
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
            helper.make_node("Tanh", [f"s{i}"], [f"t{i}"]),
            helper.make_node("Add", [f"t{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
        scale = np.float32(1 / math.sqrt(width) / layers)
        for name, shape in (f"w{i}", (width, width)), (f"b{i}", (width,)):
            values = random.standard_normal(shape, np.float32) * scale
            if not external or len(shape) == 1:
                weights.append(numpy_helper.from_array(values, name))
                continue
            values.tofile(path.with_name(name))
            weights.append(
                onnx.TensorProto(name=name, data_type=1, dims=shape, data_location="EXTERNAL")
            )
            weights[-1].external_data.add(key="location", value=name)
    ends = [helper.make_tensor_value_info(f"x{i}", 1, [1, width]) for i in (0, layers)]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def save_samples(folder: Path, width: int) -> None:
    samples = np.random.default_rng(1).standard_normal((16, width), np.float32)
    np.save(folder / "samples.npy", samples)


def measure(*words: object) -> tuple[float, float]:
    """Seconds, and the peak resident size in MiB, which counts mapped files too."""
    begin = time.perf_counter()
    command = [HONE, *map(str, words), "--log-level", "error"]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0.0
    # Not from wait4, whose figure starts at the size of this process.
    while os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        for line in Path(f"/proc/{child.pid}/status").read_text().splitlines():
            peak = int(line.split()[1]) / 1024 if line.startswith("VmHWM") else peak
        time.sleep(0.002)
        if time.perf_counter() - begin > MOST_SECONDS:
            child.kill()
            child.wait()
            return math.inf, peak
    if child.wait() != 0:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - begin, peak


def median(*words: object) -> tuple[float, float]:
    """Of five runs, or of as many as start within 20 seconds."""
    runs = [measure(*words)]
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < 20:
        runs.append(measure(*words))
    return sorted(runs)[len(runs) // 2]


def main() -> None:
    misses = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checked = ["convert", "--backend", "ort", "--max-error", 1, "-o", folder / "out.onnx"]
        commands: dict[str, list[object]] = {
            "inspect": ["inspect"],
            "convert --no-verify": ["convert", "--no-verify", "-o", folder / "out.onnx"],
            "convert -p fp16": [*checked, "-p", "fp16"],
            "convert -p int8": [*checked, "-p", "int8", "--data", folder / "samples.npy"],
        }
        save_samples(folder, NARROW)
        for nodes in 10_000, 100_000:
            save_chain(folder / f"{nodes}.onnx", nodes // 4, NARROW, False)
        print("| Command | 10,000 nodes | 100,000 nodes | Time | Memory |\n|---|--:|--:|--:|--:|")
        for label, words in commands.items():
            small, large = (median(*words, folder / f"{n}.onnx") for n in (10_000, 100_000))
            growth = [b / a for a, b in zip(small, large, strict=True)]
            cells = [f"{seconds:.2f} s, {memory:.0f} MiB" for seconds, memory in (small, large)]
            print("|", " | ".join([label, *cells, *(f"{x:.1f}" for x in growth)]), "|", flush=True)
            misses += [label] * (max(growth) > 10 * MOST_GROWTH)

        save_chain(folder / "wide.onnx", WIDE_LAYERS, WIDE, True)
        save_samples(folder, WIDE)
        size = WIDE_LAYERS * WIDE * WIDE * 4 / 2**20
        print(f"\nWith {size:.0f} MiB of weights:")
        for label, words in commands.items():
            seconds, memory = measure(*words, folder / "wide.onnx")
            print(f"{label}: {seconds:.0f} s, {memory:.0f} MiB", flush=True)
            misses += [f"{label} of the large model"] * (memory > MOST_MEMORY * size)
    if misses:
        raise SystemExit(f"Beyond the target: {', '.join(misses)}")


if __name__ == "__main__":
    main()

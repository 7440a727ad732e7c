"""How often the gate passes an unchanged engine, and how often one with a tenth more work.

    python benchmarks/gate.py --backend cuda

The models are chains of 20 and of 22 equal convolutions. Each trial is a new process.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from common import HONE, hone
from onnx import TensorProto, helper, numpy_helper

CHANNELS = 128
REGRESSED = 3


def save_chain(layers: int, batch: int, path: Path) -> None:
    random = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(layers):
        values = random.normal(0, (2 / 9 / CHANNELS) ** 0.5, (CHANNELS, CHANNELS, 3, 3))
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{i}"))
        nodes.append(helper.make_node("Conv", [f"x{i}", f"w{i}"], [f"sum{i}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"sum{i}"], [f"x{i + 1}"]))
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, CHANNELS, 28, 28])
        for name in ("x0", f"x{layers}")
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def trial(engine: Path, baseline: Path, flags: list[str]) -> tuple[bool, float]:
    """Whether the gate passed, and the change in median latency in percent."""
    command = [str(HONE), "benchmark", str(engine), "--baseline", str(baseline), "--json", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, REGRESSED):
        raise SystemExit(done.stderr)
    speed = next(row for row in json.loads(done.stdout)["gate"] if row["measure"] == "p50_ms")
    return done.returncode == 0, speed["change_percent"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--trials", type=int, default=20)
    args, timing_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        engines = {layers: folder / f"{layers}.engine" for layers in (20, 22)}
        for layers, engine in engines.items():
            model = engine.with_suffix(".onnx")
            save_chain(layers, args.batch, model)
            hone("build", model, "-o", engine, "-p", args.precision, "--backend", args.backend)
        baseline = folder / "baseline.json"
        first = hone("benchmark", engines[20], "--report", baseline, *timing_flags)["results"][0]
        print(f"The baseline takes {first['p50_ms']:.3f} ms on {first['device']}.")
        # The longer chain also has more weights and more error, which must not be what is caught.
        flags = ["--max-memory-growth", "100", "--max-error-growth", "1000", *timing_flags]
        for layers, engine in engines.items():
            passes, changes = zip(
                *(
                    trial(engine, baseline, flags if layers > 20 else timing_flags)
                    for _ in range(args.trials)
                ),
                strict=True,
            )
            print(
                f"{layers} layers: passed {sum(passes)} of {args.trials}; latency changed by "
                f"{min(changes):+.1f}% to {max(changes):+.1f}%"
            )


if __name__ == "__main__":
    main()

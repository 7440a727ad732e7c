"""Time and memory of INT8 conversion, beside ONNX Runtime's percentile calibrator.

    python benchmarks/calibration.py PHOTOS models/resnet18.onnx models/resnet50.onnx

Each conversion is a process of its own on the CPU, from JPEG files to a saved model. Hone runs a
second time with every photo ten times over.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import HONE


def convert_with_peer(model: str, photos: str, output: str) -> None:
    import numpy as np
    from onnxruntime import quantization
    from PIL import Image

    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    files = iter(sorted(Path(photos).iterdir()))

    class Reader:
        def get_next(self) -> Any:
            if (file := next(files, None)) is None:
                return None
            image = Image.open(file).convert("RGB").resize((256, 256)).crop((16, 16, 240, 240))
            pixels = (np.asarray(image) / 255 - mean) / deviation
            return {"data": pixels.transpose(2, 0, 1)[None].astype(np.float32)}

    quantization.quantize_static(
        model,
        output,
        Reader(),
        per_channel=True,
        calibrate_method=quantization.CalibrationMethod.Percentile,
        extra_options={"ActivationSymmetric": True},
    )


def measure(*command: object) -> tuple[float, float]:
    """Seconds and peak resident MiB."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    args = parser.parse_args()
    print("| Model | ONNX Runtime | Hone | Speed | Memory | Hone, 10 times the photos |")
    print("|---|--:|--:|--:|--:|--:|")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        many, output = Path(folder) / "many", Path(folder) / "int8.onnx"
        many.mkdir()
        for photo in args.photos.iterdir():
            for copy in range(10):
                (many / f"{copy}-{photo.name}").symlink_to(photo.resolve())
        for model in args.models:
            command = [HONE, "convert", model, "-p", "int8", "--backend", "ort", "-o", output]
            peer = measure(sys.executable, __file__, "--peer", model, args.photos, output)
            ours, tenfold = (
                measure(*command, "--calibration-data", x) for x in (args.photos, many)
            )
            speed, share = peer[0] / ours[0], peer[1] / ours[1]
            cells = [
                f"{seconds:.1f} s, {memory:.0f} MiB" for seconds, memory in (peer, ours, tenfold)
            ]
            row = [model.stem, *cells[:2], f"{speed:.1f}x", f"1/{share:.1f}", cells[2]]
            print(f"| {' | '.join(row)} |", flush=True)
            missed |= speed < 2 or share < 8 or tenfold[1] > 1.1 * ours[1]
    if missed:
        raise SystemExit("missed: twice the speed, an eighth of the memory, or flat memory")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        convert_with_peer(*sys.argv[2:])
    else:
        main()

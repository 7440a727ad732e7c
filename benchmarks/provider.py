"""Time a model through ONNX Runtime and Hone's provider, beside `hone benchmark`.

    python benchmarks/provider.py resnet50 --batch 8 --backend cuda

Both build in FP16 and have their tensors on the GPU. "Queued" is timed as `hone benchmark` times:
with CUDA events, and the next run queued behind. "Waiting" is the host's time for a call that
returns when its run is done. Needs a GPU and the packages in requirements.txt.
"""

from __future__ import annotations

import argparse
import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime as ort
import torch
from common import HONE, hone
from export_models import export, make
from replay import queued_median_ms, sample_inputs

NAME = "HoneExecutionProvider"
ROUNDS = 5
RUNS = 500
LIMIT = 1.05


def start(model: Path, backend: str) -> tuple[Any, float]:
    """A session on PyTorch's current stream, and the seconds that it took."""
    device = next(x for x in ort.get_ep_devices() if x.ep_name == NAME)
    stream = str(torch.cuda.current_stream().cuda_stream)
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        [device], {"backend": backend, "trt_fp16_enable": "1", "user_compute_stream": stream}
    )
    begin = time.perf_counter()
    return ort.InferenceSession(model, options), time.perf_counter() - begin


def bind(session: Any, inputs: dict[str, Any]) -> Any:
    def on_gpu(array: Any) -> Any:
        value = ort.OrtValue.ortvalue_from_shape_and_type(
            array.shape, array.dtype, "gpu", 0, vendor_id=0x10DE
        )
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
        return value

    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, on_gpu(array))
    for output, array in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        binding.bind_ortvalue_output(output.name, on_gpu(array))
    return binding


def waiting_median_ms(session: Any, binding: Any) -> float:
    times = []
    for _ in range(RUNS):
        begin = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(1000 * (time.perf_counter() - begin))
    return statistics.median(times)


def compare(folder: Path, name: str, batch: int, backend: str) -> float:
    model, engine = folder / "model.onnx", folder / "model.engine"
    subject = make(name)
    export(subject, model, batch)
    hone("build", model, "-o", engine, "--backend", backend, "--precision", "fp16")
    _, first = start(model, backend)
    engines = sorted(folder.glob("*/*.engine"))
    session, second = start(model, backend)
    if sorted(folder.glob("*/*.engine")) != engines:
        raise SystemExit("the second start built an engine")
    binding = bind(session, {key: x.numpy() for key, x in sample_inputs(subject, batch).items()})
    queued = ort.RunOptions()
    queued.add_run_config_entry("disable_synchronize_execution_providers", "1")
    rounds = []
    for _ in range(ROUNDS):
        report = hone("benchmark", engine, "--iterations", RUNS, "--warmup-iterations", RUNS)
        ours = queued_median_ms(partial(session.run_with_iobinding, binding, queued), RUNS, RUNS)
        rounds.append((report["timing"][0]["p50_ms"], ours, waiting_median_ms(session, binding)))
    direct, behind, waiting = (statistics.median(x) for x in zip(*rounds, strict=True))
    print(f"{torch.cuda.get_device_name()}, ONNX Runtime {ort.__version__}, {name}, {backend}")
    print(f"hone benchmark  {direct:.4f} ms")
    print(f"queued          {behind:.4f} ms, {behind / direct:.3f} times")
    print(f"waiting         {waiting:.4f} ms, {waiting / direct:.3f} times")
    print(f"starts          {first:.1f} s after `hone build`, then {second:.1f} s from the cache")
    return float(behind / direct)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--backend", choices=["cuda", "tensorrt"], default="cuda")
    args = parser.parse_args()
    ort.register_execution_provider_library(NAME, str(Path(HONE).parents[1] / "lib/libhone_ep.so"))
    with tempfile.TemporaryDirectory() as folder, torch.cuda.stream(torch.cuda.Stream()):
        os.environ["HONE_CACHE"] = folder
        ratio = compare(Path(folder), args.model, args.batch, args.backend)
    if ratio > LIMIT:
        raise SystemExit(f"The provider took {ratio:.3f} times as long; the target is {LIMIT}")


if __name__ == "__main__":
    main()

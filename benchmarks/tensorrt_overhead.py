"""Time Hone's static FP16 engines beside TensorRT for RTX driven by hand under a CUDA graph.

    python benchmarks/tensorrt_overhead.py resnet18:1 resnet50:8 bert_base:8

The hand-driven engine is built from an export of that batch size with every float made FP16.
Hone gets one with a free batch and pins it, so that it can try its conversion on small batches. Both take FP16
inputs that are already on the GPU, and both are timed with CUDA events, one run queued ahead.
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

import numpy as np
import onnx
import tensorrt_rtx_bindings as trt
import torch
from common import hone
from export_models import export, make

ROUNDS = 3
RUNS = 200
LIMIT = 1.05
LOGGER = trt.Logger(trt.Logger.ERROR)


def all_half(path: Path) -> bytes:
    model = onnx.load(path)
    tensors = list(model.graph.initializer)
    for node in model.graph.node:
        for attribute in node.attribute:
            tensors.append(attribute.t)
            if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
                attribute.i = onnx.TensorProto.FLOAT16
    for tensor in tensors:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = np.clip(onnx.numpy_helper.to_array(tensor), -65504, 65504)
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.array(values, np.float16), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return bytes(model.SerializeToString())


def build_both(stem: Path, name: str, batch: int) -> Any:
    """Writes STEM.plan by hand and STEM.engine with Hone, and returns Hone's report."""
    model = stem.with_suffix(".onnx")
    subject = make(name)
    export(subject, model, batch)
    builder = trt.Builder(LOGGER)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(all_half(model)):
        raise RuntimeError(str(parser.get_error(0)))
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    stem.with_suffix(".plan").write_bytes(plan)
    export(subject, model)
    options = ["--backend", "tensorrt", "--precision", "fp16", "--io-type", "fp16", "--threads", 4]
    engine = stem.with_suffix(".engine")
    return hone("build", model, "-o", engine, *options, *subject.dim_flags(str(batch)))


class HandDriven:
    def __init__(self, plan: Path, name: str, batch: int) -> None:
        self.runtime = trt.Runtime(LOGGER)
        self.engine = self.runtime.deserialize_cuda_engine(plan.read_bytes())
        self.context = self.engine.create_execution_context()
        subject = make(name)
        self.tensors = {
            key: (x.half() if x.is_floating_point() else x).repeat_interleave(batch, 0).cuda()
            for key, x in subject.inputs.items()
        }
        for key in subject.outputs:
            shape = tuple(self.engine.get_tensor_shape(key))
            self.tensors[key] = torch.empty(shape, dtype=torch.float16, device="cuda")
        for key, tensor in self.tensors.items():
            self.context.set_tensor_address(key, tensor.data_ptr())
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        for _ in range(3):
            if not self.context.execute_async_v3(stream.cuda_stream):
                raise RuntimeError("the hand-driven engine does not run")
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.context.execute_async_v3(stream.cuda_stream)

    def median_ms(self) -> float:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(2 * RUNS)]
        for index, (begin, end) in enumerate(events):
            begin.record()
            self.graph.replay()
            end.record()
            if index > 0:
                events[index - 1][1].synchronize()
        torch.cuda.synchronize()
        return float(statistics.median(begin.elapsed_time(end) for begin, end in events[RUNS:]))


def time_cell(stem: Path, name: str, batch: int) -> tuple[float, float]:
    peer = HandDriven(stem.with_suffix(".plan"), name, batch)
    counts = ["--iterations", RUNS, "--warmup-iterations", RUNS]
    theirs, ours = [], []
    for _ in range(ROUNDS):
        theirs.append(peer.median_ms())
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
        print(f"{torch.cuda.get_device_name()}, TensorRT for RTX {trt.__version__}\n")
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

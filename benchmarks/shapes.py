"""Changing shapes in FP16: what a new shape stalls, and its speed beside an engine for it alone.

    python benchmarks/shapes.py bert_base resnet50 decoder --peers rtx compile
    python benchmarks/shapes.py ocr_recogniser ocr_detector --ocr FOLDER

The first three have random weights. FOLDER holds PP-OCRv6's small models, which the package
rapidocr ships. They have no PyTorch form, and so no torch.compile.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from common import hone
from nets import decoder
from nets.random_weights import vary_constants
from peers import subject_of
from replay import queued_median_ms
from torch import Tensor, nn

Sizes = dict[str, int]


@dataclass
class Workload:
    ranges: dict[str, tuple[int, int, int]]  # least, opt and largest of each free dimension
    inputs: dict[str, list[int | str]]
    net: Callable[[], nn.Module] | None = None
    file: str = ""
    step: int = 1  # of all dimensions but the batch

    def shapes(self, sizes: Sizes) -> dict[str, list[int]]:
        return {
            name: [sizes[x] if isinstance(x, str) else x for x in dims]
            for name, dims in self.inputs.items()
        }

    def tensors(self, sizes: Sizes) -> list[Tensor]:
        shapes = self.shapes(sizes).values()
        return [torch.randn(x) if len(x) == 4 else torch.ones(x, dtype=torch.int64) for x in shapes]

    def draw(self, source: random.Random) -> Sizes:
        return {
            name: source.randrange(low, high + 1, 1 if name == "batch" else self.step)
            for name, (low, _, high) in self.ranges.items()
        }


def random_decoder() -> nn.Module:
    torch.manual_seed(0)
    net = decoder.Decoder().eval()
    vary_constants(net)
    return net


PAST: dict[str, list[int | str]] = {
    f"past_{i}": [1, decoder.SMOLLM2_135M.shared_heads, "past", decoder.FEATURES]
    for i in range(2 * decoder.SMOLLM2_135M.layers)
}
WORKLOADS = {
    "bert_base": Workload(
        {"batch": (1, 8, 32), "sequence": (1, 128, 512)},
        {"input_ids": ["batch", "sequence"], "attention_mask": ["batch", "sequence"]},
        lambda: subject_of("bert_base").net,
    ),
    "resnet50": Workload(
        {"batch": (1, 8, 16), "height": (64, 224, 448), "width": (64, 224, 448)},
        {"data": ["batch", 3, "height", "width"]},
        lambda: subject_of("resnet50").net,
    ),
    "decoder": Workload(
        {"past": (1, 256, 2048)}, {"token": [1, 1], "position": [1, 1], **PAST}, random_decoder
    ),
    "ocr_recogniser": Workload(
        {"batch": (1, 1, 8), "width": (32, 320, 1280)},
        {"x": ["batch", 3, 48, "width"]},
        file="PP-OCRv6_rec_small.onnx",
    ),
    "ocr_detector": Workload(
        {"batch": (1, 1, 2), "height": (96, 640, 1280), "width": (96, 640, 1280)},
        {"x": ["batch", 3, "height", "width"]},
        file="PP-OCRv6_det_small.onnx",
        step=32,
    ),
}


def export(work: Workload, path: Path, ocr: Path) -> None:
    axes = {
        name: {i: x for i, x in enumerate(dims) if isinstance(x, str)}
        for name, dims in work.inputs.items()
    }
    if work.net is None:
        model = onnx.load(ocr / work.file)
        for value in model.graph.input:
            for axis, name in axes[value.name].items():
                value.type.tensor_type.shape.dim[axis].dim_param = name
        onnx.save(model, path)
        return
    samples = tuple(work.tensors({name: max(x[1], 2) for name, x in work.ranges.items()}))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            work.net(),
            samples,
            str(path),
            input_names=list(work.inputs),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def range_flags(work: Workload) -> list[str]:
    texts = [f"{name}={low}:{opt}:{high}" for name, (low, opt, high) in work.ranges.items()]
    return [word for text in texts for word in ("--dim", text)]


def shape_flags(work: Workload, sizes: Sizes) -> list[str]:
    shapes = [f"{name}:{'x'.join(map(str, x))}" for name, x in work.shapes(sizes).items()]
    return ["--shape", ",".join(shapes)]


def convert(work: Workload, source: Path) -> Path:
    """Every back end gets this graph, so that all do the same work."""
    path = source.with_suffix(".fp16.onnx")
    flags = ["-p", "fp16", "--io-type", "fp16", "--no-widen", "--no-verify"]
    hone("convert", source, "-o", path, *flags, *range_flags(work))
    return path


def build(model: Path, name: str, backend: str, flags: list[str]) -> tuple[Path, float]:
    path = model.with_suffix(f".{name}.engine")
    report = hone("build", model, "-o", path, "--backend", backend, "--no-verify", *flags)
    return path, report["engine"]["build_seconds"]


def engine_ms(engine: Path, work: Workload, points: list[Sizes]) -> list[float]:
    flags = ["--warmup", "30", "--duration", "0.05"]
    reports = (hone("benchmark", engine, *shape_flags(work, x), *flags) for x in points)
    return [report["timing"][0]["p50_ms"] for report in reports]


def stalls(engine: Path, runs: int) -> dict[str, Any]:
    report = hone("benchmark", engine, "--iterations", 5, "--mixed-shapes", runs)
    stall = next(x for x in report["mixed_shapes"] if x["phase"] == "stall_of_a_new_shape")
    return {"stall_p50_ms": stall["p50_ms"], "stall_p99_ms": stall["p99_ms"], **report["mix"]}


def compiled_ms(work: Workload, net: nn.Module, points: list[Sizes]) -> list[float]:
    """One graph for all shapes, so with no CUDA graph; queued, which hides what Python can."""
    if hasattr(getattr(net, "net", None), "set_attn_implementation"):
        net.net.set_attn_implementation("sdpa")
    net = net.cuda().half().to(memory_format=torch.channels_last)
    compiled = torch.compile(net, dynamic=True)

    def time(sizes: Sizes) -> float:
        inputs = [(x.half() if x.is_floating_point() else x).cuda() for x in work.tensors(sizes)]
        return queued_median_ms(lambda: compiled(*inputs), 5, 20)

    with torch.no_grad():
        return [time(sizes) for sizes in points]


def ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.geometric_mean(a / b for a, b in zip(ours, theirs, strict=True))


def measure(work: Workload, model: Path, peers: list[str], runs: int) -> dict[str, Any]:
    source = random.Random(1)
    points = [work.draw(source) for _ in range(10)]
    engine, seconds = build(model, "ranged", "cuda", range_flags(work))
    # A profile for each shape gives it the program and the tuning of an engine for it alone.
    exact = [word for sizes in points for word in shape_flags(work, sizes)]
    times = {"alone": engine_ms(build(model, "alone", "cuda", exact)[0], work, points)}
    if "rtx" in peers:
        times["rtx"] = engine_ms(
            build(model, "rtx", "tensorrt", range_flags(work))[0], work, points
        )
    if "compile" in peers and work.net is not None:
        times["compile"] = compiled_ms(work, work.net(), points)
    ours = engine_ms(engine, work, points)
    ratios = {f"time_over_{name}": ratio(ours, theirs) for name, theirs in times.items()}
    figures = {"build_seconds": seconds, **stalls(engine, runs), **ratios}
    return {**figures, "shapes": points, "ms": {"hone": ours, **times}}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=["rtx", "compile"], default=[])
    parser.add_argument("--runs", type=int, default=1000, help="with random shapes")
    parser.add_argument("--ocr", type=Path, default=Path("models"), metavar="FOLDER")
    args = parser.parse_args()
    for name in args.models:
        with tempfile.TemporaryDirectory() as folder:
            work, source = WORKLOADS[name], Path(folder) / f"{name}.onnx"
            export(work, source, args.ocr)
            result = measure(work, convert(work, source), args.peers, args.runs)
            print(json.dumps({"model": name, **result}), flush=True)


if __name__ == "__main__":
    main()

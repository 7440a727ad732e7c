"""Takes a benchmark model from PyTorch to one of Hone's engines."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from common import hone

KEPT_WIDE = json.loads((Path(__file__).parent / "nets/kept_wide.json").read_text())
SAMPLES = 40  # enough for a build to take GELU's tanh form


@dataclass
class Exported:
    name: str
    path: Path
    shapes: list[str]  # Hone's flags
    samples: Path
    build_flags: list[str] = field(default_factory=list)
    narrow_percent: float | None = None  # of the FLOPs, if the file is converted already


def export_for_hone(name: str, folder: Path, batches: list[int]) -> Exported:
    import numpy as np
    from export_models import export
    from peers import subject_of
    from replay import sample_inputs

    subject = subject_of(name)
    path, samples = folder / f"{name}.onnx", folder / f"{name}.npz"
    export(subject, path)
    np.savez(samples, **{key: x.numpy() for key, x in sample_inputs(subject, SAMPLES).items()})
    shapes = subject.dim_flags(f"{batches[0]}:{batches[len(batches) // 2]}:{batches[-1]}")
    return Exported(name, path, shapes, samples)


def convert(model: Exported, precision: str, kept_wide: list[str] | None = None) -> Exported:
    """Random weights say nothing of which nodes need FP16, so the pretrained model's list holds."""
    flags = ["-p", precision, "--io-type", "fp16"]
    if precision == "fp16":
        return replace(model, build_flags=[*flags, "--data", str(model.samples)])
    kept = KEPT_WIDE.get(model.name, {}).get(precision) if kept_wide is None else kept_wide
    if kept is None:
        raise RuntimeError(f"kept_wide.json has no list for {model.name} in {precision}")
    path = model.path.with_suffix(f".{precision}.onnx")
    flags += [word for pattern in kept for word in ("--keep-fp16", pattern)]
    flags += ["--data", str(model.samples), "--backend", "ort", "--no-widen", "--no-verify"]
    report = hone("convert", model.path, "-o", path, *flags, *model.shapes)
    return replace(
        model,
        path=path,
        build_flags=["--data", str(model.samples)],
        narrow_percent=report["conversion"]["flops_in_precision_percent"],
    )


def build(model: Exported, options: list[str]) -> dict[str, Any]:
    """An 8-bit engine is checked against the emulation of its graph, any other against FP32."""
    engine = model.path.with_suffix(".engine")
    flags = ["--backend", "cuda", *model.build_flags, *model.shapes, *options]
    report = hone("build", model.path, "-o", engine, *flags)
    return {
        "engine": str(engine),
        "status": report["verification"]["status"],
        "max_error": max((d["max_error"] for d in report.get("differences", [])), default=math.nan),
        "approximations": report["verification"].get("approximations", []),
        "build_seconds": report["engine"]["build_seconds"],
        "narrow_percent": model.narrow_percent,
    }

"""Eleven architectures that Hone was not tuned on, beside their FP16 peers.

    python benchmarks/architectures.py --precisions int8 fp8

The models are those of nets/networks.py, and the peers and the timing those of speed.py.
Everything is compiled side by side and timed afterwards. An FP16 engine is checked against FP32.
In 8 bits no node is kept wide for accuracy, which random weights say nothing of, and the engine is
checked against the emulation of its graph. One that fails is timed, but counts for no gain.
With random weights, rounding decides which queries RT-DETR's TopK keeps, so for Hone and for the
peers its detections are compared with FP32's as a set. Its 8-bit engines have no check,
and count for no gain either.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from common import gpu_turn, hone, share_the_gpu
from speed import MAX_ERROR, PEERS, TIMED_MS, WARMUP_MS, ask_peers, held, print_table, say
from subjects import Exported, build, convert

NAMES = ["rtdetr", "densenet121", "regnet_y", "mobilevit", "upscaler", "vae_decoder"]
NAMES += ["modernbert", "llama_prefill", "clip_l14", "t5_encoder", "wav2vec2"]
DETECTORS = {"rtdetr"}


def export(name: str, folder: Path) -> Exported:
    import numpy as np
    from nets.networks import export_network, make_network

    held["subject"] = subject = make_network(name)
    model = Exported(name, folder / f"{name}.onnx", [], folder / f"{name}.npz")
    export_network(name, subject, model.path)
    np.savez(model.samples, **{key: x.numpy() for key, x in subject.inputs.items()})
    return model


def prepare_peers(model: Path, peers: list[str]) -> None:
    from peers import Peers

    subject = held["subject"]
    held["peers"] = Peers(subject, subject.inputs, partial(shutil.copy, model))
    # The likeliest to fail come last, as a capture that fails can spoil those after it.
    for peer in sorted(peers, key=["rtx", "graph", "compile"].index):
        # cuDNN times its kernels for `graph`, and the compiled model takes its choices.
        with gpu_turn() if peer == "graph" else nullcontext():
            ask_peers("prepare", [peer])


def build_engine(model: Exported, precision: str) -> dict[str, Any]:
    converted = convert(model, precision, kept_wide=[])
    try:
        built = build(converted, ["--no-widen", *["--no-verify"] * (model.name in DETECTORS)])
    except RuntimeError as error:
        say(f"{model.name} in {precision}: {error}")
        built = build(converted, ["--no-widen", "--no-verify"]) | {"status": "failed"}
    say(f"{model.name} is built in {precision}")
    return built


def time_engine(built: dict[str, Any], samples: Path) -> dict[str, Any]:
    spans = ["--warmup", WARMUP_MS, "--duration", TIMED_MS / 1000]
    report = hone("benchmark", built["engine"], "--data", samples, "--profile", *spans)
    timing = {"ms": report["timing"][0]["p50_ms"], "layers": report["layers"]}
    return built | timing | {"device": report["subject"]["device"]}


def save_outputs(built: dict[str, Any], samples: Path) -> Path:
    path = Path(built["engine"]).with_suffix(".outputs.npz")
    hone("run", built["engine"], "--inputs", samples, "-o", path)
    return path


def run(args: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    workers = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in args.models}
    exports = {name: worker.submit(export, name, folder) for name, worker in workers.items()}
    prepared = [
        worker.submit(prepare_peers, folder / f"{name}.onnx", args.peers)
        for name, worker in workers.items()
    ]

    def build_one(name: str, precision: str) -> dict[str, Any]:
        return build_engine(exports[name].result(), precision)

    with ThreadPoolExecutor(args.together) as pool:
        builds = {
            (name, precision): pool.submit(build_one, name, precision)
            for precision in args.precisions
            for name in args.models
        }
    for job in prepared:
        job.result()
    rows = []
    for name, worker in workers.items():
        row = worker.submit(ask_peers, "measure", WARMUP_MS, TIMED_MS).result()
        row |= {"model": name, "batch": "", "hone": {}}
        samples = exports[name].result().samples
        for precision in args.precisions:
            if error := builds[name, precision].exception():
                say(f"{name} does not build in {precision}: {error}")
                continue
            row["hone"][precision] = time_engine(builds[name, precision].result(), samples)
        if name in DETECTORS:
            saved = {f"Hone {p}": save_outputs(built, samples) for p, built in row["hone"].items()}
            row["found"] = worker.submit(ask_peers, "shares_found", saved, MAX_ERROR).result()
            say(f"the share of FP32's detections that each finds in {name}: {row['found']}")
        worker.shutdown()
        with args.results.open("a") as results:
            print(json.dumps(row), file=results)
        rows.append(row)
    return rows


def gain_over_fp16(row: dict[str, Any], narrow: list[str]) -> float:
    """Of the fastest narrow engine that passed its check, or 1 if none did."""
    if row["model"] in DETECTORS:
        return 1
    engines = row["hone"]
    wide: float = engines["fp16"]["ms"]
    times: list[float] = [engines[p]["ms"] for p in narrow if engines[p]["status"] != "failed"]
    return wide / min(times, default=wide)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    peers = [peer for peer in PEERS if peer != "cudnn"]
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--precisions", nargs="*", choices=["int8", "fp8"], default=[])
    parser.add_argument("--results", type=Path, default=Path("architectures.jsonl"))
    parser.add_argument("--together", type=int, default=5, help="engines to build at once")
    args = parser.parse_args()
    narrow, args.precisions = args.precisions, ["fp16", *args.precisions]
    with share_the_gpu(), tempfile.TemporaryDirectory() as folder:
        rows = run(args, Path(folder))
    if any(len(row["hone"]) < len(args.precisions) for row in rows):
        raise SystemExit("some engines did not build")
    print_table(rows, args.peers, ["fp16"])
    if narrow:
        gain = statistics.geometric_mean(gain_over_fp16(row, narrow) for row in rows)
        print(f"The best of {' and '.join(narrow)} over Hone's FP16: {gain:.3f}")


if __name__ == "__main__":
    main()

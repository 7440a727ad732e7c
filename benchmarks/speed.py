"""Time Hone's cuda back end beside its FP16 peers, and check all outputs.

    python benchmarks/speed.py resnet50 vit_b16_timm bert_base --precisions fp16 int8 fp8

Peers: `graph` is PyTorch under a CUDA graph, `compile` is torch.compile under one, `cudnn` is a
ResNet fused by hand, and `rtx` is TensorRT for RTX. All have random weights and take FP16 inputs
that are on the GPU already. In 8 bits, the nodes in kept_wide.json stay in FP16. Cells that the
results file has are not run again.
Needs a GPU, the packages in requirements.txt and, for `rtx`, TensorRT for RTX's Python bindings.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from common import hone
from subjects import Exported, build, convert, export_for_hone

PEERS = ["graph", "cudnn", "compile", "rtx"]
WARMUP_MS = 200
TIMED_MS = 300
MAX_ERROR = 0.02  # Hone's default limit for FP16
START = time.monotonic()

# Each cell has a process of its own, which keeps its peers here between calls.
held: dict[str, Any] = {}


def open_peers(name: str, batch: int) -> None:
    from export_models import export
    from peers import Peers, subject_of
    from replay import sample_inputs

    subject = subject_of(name)
    inputs = sample_inputs(subject, batch)
    held["peers"] = Peers(subject, inputs, lambda path: export(subject, path, batch))


def ask_peers(method: str, *arguments: Any) -> Any:
    return getattr(held["peers"], method)(*arguments)


def say(text: str) -> None:
    print(f"[{time.monotonic() - START:4.0f} s] {text}", file=sys.stderr, flush=True)


def run_models(names: list[str], args: argparse.Namespace, folder: Path) -> None:
    """Compiles the peers of all the models at once. Whatever tunes or times has the GPU alone."""
    workers: list[ProcessPoolExecutor] = []

    def worker() -> ProcessPoolExecutor:
        workers.append(ProcessPoolExecutor(1, get_context("spawn")))
        return workers[-1]

    def prepare(name: str) -> dict[str, Exported]:
        source = worker().submit(export_for_hone, name, folder, args.batches).result()
        return {precision: convert(source, precision) for precision in args.precisions}

    try:
        threads = ThreadPoolExecutor(len(names))
        models = {name: threads.submit(prepare, name) for name in names}
        cells = {(name, batch): worker() for name in names for batch in args.batches}
        opened = {cell: process.submit(open_peers, *cell) for cell, process in cells.items()}
        for cell, job in opened.items():
            if error := job.exception():
                say(f"{cell[0]} does not run in PyTorch: {error}")
                names = [name for name in names if name != cell[0]]
        cells = {cell: process for cell, process in cells.items() if cell[0] in names}
        tuned, compiled = ([p for p in args.peers if p in kind] for kind in (PEERS[:2], PEERS[2:]))
        for process in cells.values():
            process.submit(ask_peers, "prepare", tuned).result()
        say("cuDNN has tuned the peers")
        jobs = [process.submit(ask_peers, "prepare", compiled) for process in cells.values()]
        for job in jobs:
            job.result()
        threads.shutdown()
        say("the peers are ready")
        for name in names:
            try:
                time_cells(name, models[name].result(), cells, args)
            except RuntimeError as error:
                say(f"{name} does not build: {error}")
    finally:
        for process in workers:
            process.shutdown(wait=False)


def time_cells(
    name: str,
    models: dict[str, Exported],
    cells: dict[tuple[str, int], ProcessPoolExecutor],
    args: argparse.Namespace,
) -> None:
    engines = {precision: build(model, args.hone) for precision, model in models.items()}
    for batch in args.batches:
        peers = cells[name, batch].submit(ask_peers, "measure", WARMUP_MS, TIMED_MS).result()
        runs = {precision: measure_hone(engine, batch) for precision, engine in engines.items()}
        row = {"model": name, "batch": batch, "hone": runs} | peers
        say(json.dumps(row))
        with args.results.open("a") as results:
            print(json.dumps(row), file=results)


def measure_hone(built: dict[str, Any], batch: int) -> dict[str, Any]:
    spans = ["--warmup", WARMUP_MS, "--duration", TIMED_MS / 1000]
    report = hone("benchmark", built["engine"], "--batch", batch, *spans)
    return built | {"ms": report["timing"][0]["p50_ms"], "device": report["subject"]["device"]}


def read_rows(path: Path, precisions: list[str]) -> dict[tuple[str, int], Any]:
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {
        (row["model"], row["batch"]): row for row in rows if set(precisions) <= set(row["hone"])
    }


def peer_text(row: Any, peer: str) -> str:
    """A wrong peer still counts as one to beat."""
    if peer not in row["peers"]:
        return "failed" if peer in row["peer_failures"] else ""
    return f"{row['peers'][peer]:.3f}" + ("" if row["peer_errors"][peer] <= MAX_ERROR else " wrong")


def print_table(rows: list[Any], peers: list[str], precisions: list[str]) -> None:
    """The speed-up is that of Hone's fastest precision over the fastest peer."""
    names = [*peers, *(f"Hone {precision}" for precision in precisions)]
    print(f"| Model | Batch | {' | '.join(names)} | Speed-up | Check | Max error |")
    print("|---|" + "--:|" * (len(names) + 2) + "---|--:|")
    ratios = []
    for row in rows:
        runs = [row["hone"][precision] for precision in precisions]
        best = min(runs, key=lambda run: run["ms"])
        ratios.append(min(row["peers"].values(), default=math.nan) / best["ms"])
        texts = [peer_text(row, peer) for peer in peers] + [f"{run['ms']:.3f}" for run in runs]
        print(
            f"| {row['model']} | {row['batch']} | {' | '.join(texts)} "
            f"| {ratios[-1]:.2f} | {best['status']} | {best['max_error']:.4f} |"
        )
    devices = " and ".join(sorted({row["hone"][precisions[0]]["device"] for row in rows}))
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"\nMilliseconds on {devices}. Geometric mean of the speed-ups: {mean:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", help="names as in export_models.py")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 128], help="up to three")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument(
        "--precisions", nargs="+", choices=["fp16", "int8", "fp8"], default=["fp16"]
    )
    parser.add_argument("--results", type=Path, default=Path("speed.jsonl"))
    parser.add_argument("--together", type=int, default=1, help="models to prepare at once")
    parser.add_argument("--tuning-cache", help="a file in which Hone keeps its tuning results")
    parser.add_argument("--effort", help="Hone's --effort")
    parser.add_argument("--max-error", type=float, help="Hone's budget, if not its default")
    args = parser.parse_args()
    if len(args.batches) > 3:
        parser.error("an engine is tuned for three batch sizes; run the script again for more")
    args.batches.sort()
    args.hone = ["--no-cache"]
    for name in ("tuning_cache", "effort", "max_error"):
        if (value := getattr(args, name)) is not None:
            args.hone += ["--" + name.replace("_", "-"), value]
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "2")

    cells = [(name, batch) for name in args.models for batch in args.batches]
    done = read_rows(args.results, args.precisions)
    names = list(dict.fromkeys(name for name, batch in cells if (name, batch) not in done))
    for first in range(0, len(names), args.together):
        with tempfile.TemporaryDirectory() as folder:
            run_models(names[first : first + args.together], args, Path(folder))
    done = read_rows(args.results, args.precisions)
    if rows := [done[cell] for cell in cells if cell in done]:
        print_table(rows, args.peers, args.precisions)
    if len(rows) < len(cells):
        raise SystemExit("some models did not run")


if __name__ == "__main__":
    main()

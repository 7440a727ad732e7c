"""MiniLM in FP16 in a real Triton server, with 64 clients that send sentences of mixed lengths.

    python benchmarks/serving.py --backend cuda --seconds 60

The weights are random. Each client sends one sentence at a time over HTTP on the loopback
interface, and every answer is compared with PyTorch's in FP32. Needs the wheel nvidia-pytriton.
"""

from __future__ import annotations

import argparse
import http.client
import importlib
import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

PROCESSES, THREADS = 8, 8
LENGTHS = range(8, 65, 8)  # clients pad to a multiple of 8, as only equal shapes share a run
MAX_ERROR = 0.02
Case = tuple[bytes, Any]


def make_cases(model: Path) -> list[Case]:
    import torch
    from export_models import export
    from peers import subject_of

    subject = subject_of("minilm")
    export(subject, model)
    random, cases = np.random.default_rng(0), []
    for length in random.choice(LENGTHS, 256).tolist():
        ids = random.integers(1000, 20000, (1, length))
        mask = (np.arange(length) < length - random.integers(8))[None].astype(np.int64)
        inputs = [
            {"name": name, "shape": x.shape, "datatype": "INT64", "data": x.tolist()}
            for name, x in zip(subject.inputs, (ids, mask), strict=True)
        ]
        body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}})
        with torch.no_grad():
            (expected,) = subject.net(torch.from_numpy(ids), torch.from_numpy(mask))
        cases.append((body.encode(), expected.numpy().ravel()))
    return cases


def run_clients(
    port: int, cases: list[Case], seconds: float, seed: int
) -> list[tuple[float, float]]:
    """The time and the error of each answer."""

    def client(number: int) -> list[tuple[float, float]]:
        random = np.random.default_rng([seed, number])
        connection = http.client.HTTPConnection("127.0.0.1", port)
        answers, end = [], time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            body, expected = cases[random.integers(len(cases))]
            connection.request("POST", "/v2/models/served/infer", body)
            answer = connection.getresponse()
            data, taken = answer.read(), time.perf_counter() - began
            if answer.status != http.client.OK:
                raise RuntimeError(data.decode())
            start = int(answer.headers["Inference-Header-Content-Length"])
            gaps = np.frombuffer(data[start:], np.float32) - expected
            answers.append((taken, float(np.abs(gaps).max() / np.abs(expected).max())))
        return answers

    with ThreadPoolExecutor(THREADS) as threads:
        return [answer for answers in threads.map(client, range(THREADS)) for answer in answers]


def main() -> None:
    import hone

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--backend", default="cuda")
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    triton = importlib.import_module("support.triton")
    with tempfile.TemporaryDirectory() as name:
        model, engine, models = (Path(name) / part for part in ("m.onnx", "m.engine", "models"))
        cases = make_cases(model)
        dims = {"batch": (1, 8, 32), "sequence": (8, 32, 64)}
        hone.build(model, engine, precision="fp16", backend=args.backend, dim=dims)
        hone.export(engine, models, name="served", python=True)
        with (
            triton.serving(models, hone) as port,
            ProcessPoolExecutor(PROCESSES, get_context("spawn")) as pool,
        ):
            print("The server is ready", file=sys.stderr, flush=True)
            jobs = [
                pool.submit(run_clients, port, cases, args.seconds, i) for i in range(PROCESSES)
            ]
            times, errors = np.transpose([answer for job in jobs for answer in job.result()])
            with triton.DIRECT.open(f"http://127.0.0.1:{port}/v2/models/served/stats") as answer:
                (counts,) = json.load(answer)["model_stats"]
    p50, p99 = 1000 * np.percentile(times, [50, 99])
    figures = {"per_second": len(times) / args.seconds, "p50_ms": p50, "p99_ms": p99}
    figures |= {"answers": len(times), "wrong": int((~(errors <= MAX_ERROR)).sum())}
    print(json.dumps(figures | {"per_execution": len(times) / counts["execution_count"]}))


if __name__ == "__main__":
    main()

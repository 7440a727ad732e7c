"""An export in a real Triton server, on the loopback interface."""

import importlib.metadata
import json
import sys
import unittest
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from support.package import PackageTest, hone, np, ort
from support.triton import DIRECT, server_folder, serving

try:
    server_folder()
except importlib.metadata.PackageNotFoundError as error:
    print(f"skipped: {error}")
    sys.exit(77)

CLIENTS = 64


class Server(PackageTest):
    def start(self, repository):
        stack = ExitStack()
        self.addCleanup(stack.close)
        port = stack.enter_context(serving(repository, hone))
        self.url = f"http://127.0.0.1:{port}/v2/models/served"

    def ask(self, path, body=None):
        with DIRECT.open(f"{self.url}/{path}", body and json.dumps(body).encode()) as answer:
            return json.load(answer)

    def infer(self, ids):
        entry = {"name": "ids", "shape": ids.shape, "datatype": "INT64", "data": ids.tolist()}
        (output,) = self.ask("infer", {"inputs": [entry]})["outputs"]
        return np.reshape(output["data"], output["shape"])

    def test_flags_scalars_and_halves_pass(self):
        self.save(
            "kinds.onnx",
            """(bool[2] flags, float gain) => (bool[2] other, float16 half) {
              other = Not(flags)  half = Cast<to=10>(gain) }""",
        )
        hone.build("kinds.onnx", "kinds.engine", backend="ort")
        hone.export("kinds.engine", "models", name="served", python=True)
        self.start(Path("models").resolve())
        inputs = [
            {"name": "flags", "shape": [2], "datatype": "BOOL", "data": [True, False]},
            {"name": "gain", "shape": [1], "datatype": "FP32", "data": [1.5]},
        ]
        body = {"inputs": inputs, "parameters": {"binary_data_output": True}}
        with DIRECT.open(f"{self.url}/infer", json.dumps(body).encode()) as answer:
            data = answer.read()[int(answer.headers["Inference-Header-Content-Length"]) :]
        self.assertCountEqual([data[:2], data[2:]], [b"\0\1", np.float16(1.5).tobytes()])

    def test_many_clients_with_mixed_lengths_get_their_own_answers_from_shared_batches(self):
        model = self.save(
            "text.onnx",
            """(int64[batch,length] ids) => (float[batch,4] y) {
              e = Gather(table, ids)  m = ReduceMean<axes=[1], keepdims=0>(e)
              y = MatMul(m, w) }""",
            table=(100, 8),
            w=(8, 4),
        )
        dims = {"batch": (1, 8, 16), "length": (1, 8, 32)}
        hone.build(model, "text.engine", backend="ort", dim=dims)
        hone.export("text.engine", "models", name="served", python=True, max_queue_delay=20_000)
        self.start(Path("models").resolve())
        requests = [
            self.random.integers(0, 100, (1 + i % 2, 5 + i % 3)) for i in range(8 * CLIENTS)
        ]
        with ThreadPoolExecutor(CLIENTS) as clients:
            answers = list(clients.map(self.infer, requests))
        plain = ort.InferenceSession(model)
        for ids, answer in zip(requests, answers, strict=True):
            np.testing.assert_allclose(answer, plain.run(None, {"ids": ids})[0], atol=1e-6)
        (counts,) = self.ask("stats")["model_stats"]
        self.assertLess(counts["execution_count"], len(requests) / 3)

        with self.assertRaises(urllib.error.HTTPError) as refusal:
            self.infer(np.full((1, 5), 100))
        self.assertIn("out of data bounds", refusal.exception.read().decode())
        np.testing.assert_allclose(self.infer(requests[0]), answers[0], atol=1e-6)


if __name__ == "__main__":
    unittest.main()

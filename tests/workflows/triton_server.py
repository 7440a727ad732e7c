"""An export in a real Triton server, on the loopback interface."""

import importlib.metadata
import importlib.util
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

# One step of an ensemble, which hands its input on after `change`.
NEIGHBOUR = """
import torch
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        given = [torch.from_dlpack(triton.get_input_tensor_by_name(r, "a")) for r in requests]
        made = [triton.Tensor.from_dlpack("b", ({change}).contiguous()) for a in given]
        return [triton.InferenceResponse(output_tensors=[tensor]) for tensor in made]
"""
TENSORS = """max_batch_size: 8
input { name: "a" data_type: TYPE_FP32 dims: [-1] }
output { name: "b" data_type: TYPE_FP32 dims: [-1] }
"""


class Server(PackageTest):
    def start(self, repository):
        stack = ExitStack()
        self.addCleanup(stack.close)
        port = stack.enter_context(serving(repository, hone))
        self.url = f"http://127.0.0.1:{port}/v2/models/served"

    def ask(self, path, body=None):
        with DIRECT.open(f"{self.url}/{path}", body and json.dumps(body).encode()) as answer:
            return json.load(answer)

    def infer(self, array, name="ids", datatype="INT64"):
        entry = {"name": name, "shape": array.shape, "datatype": datatype, "data": array.tolist()}
        (output,) = self.ask("infer", {"inputs": [entry]})["outputs"]
        return np.reshape(output["data"], output["shape"])


class OnTheCpu(Server):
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


@unittest.skipUnless(importlib.util.find_spec("torch"), "PyTorch is not installed")
class OnTheGpu(Server):
    def add_model(self, name, config, change=None):
        Path("models", name, "1").mkdir(parents=True)
        Path("models", name, "config.pbtxt").write_text(TENSORS + config)
        if change:
            Path("models", name, "1/model.py").write_text(NEIGHBOUR.format(change=change))

    def test_tensors_of_an_ensemble_stay_on_the_gpu(self):
        import torch

        if not torch.cuda.is_available():
            self.skipTest("there is no GPU")
        hone.build(self.model, "e", dim={"N": (1, 4, 8)}, backend="cuda")
        hone.export("e", "models", name="served", max_queue_delay=50_000)
        python = """backend: "python" instance_group { kind: KIND_GPU }
            parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }"""
        self.add_model("before", python, "a.cuda()")
        self.add_model("after", python, "a.cpu() if a.is_cuda else a * torch.nan")
        steps = [("before", "a", "a", "b", "x"), ("served", "x", "x", "y", "y")]
        steps.append(("after", "a", "y", "b", "b"))
        step = """step {{ model_name: "{}" model_version: -1 input_map {{ key: "{}" value: "{}" }}
            output_map {{ key: "{}" value: "{}" }} }}"""
        chain = "".join(step.format(*names) for names in steps)
        self.add_model("chain", f'platform: "ensemble" ensemble_scheduling {{ {chain} }}')
        self.start(Path("models").resolve())
        (served, self.url) = (self.url, self.url.replace("served", "chain"))
        requests = [self.samples(1 + i % 2) for i in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as clients:
            answers = list(clients.map(lambda x: self.infer(x, "a", "FP32"), requests))
        for x, answer in zip(requests, answers, strict=True):
            np.testing.assert_allclose(answer, self.expected(x), atol=5e-3)
        self.url = served
        (counts,) = self.ask("stats")["model_stats"]
        self.assertLess(counts["execution_count"], len(requests) / 2)


if __name__ == "__main__":
    unittest.main()

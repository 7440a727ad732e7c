"""An export in a real Triton server, on the loopback interface."""

import importlib.metadata
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import unittest
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.package import PackageTest, hone, np, ort

try:
    SERVER = Path(
        importlib.metadata.distribution("nvidia-pytriton").locate_file("pytriton/tritonserver")
    )
except importlib.metadata.PackageNotFoundError as error:
    print(f"skipped: {error}")
    sys.exit(77)

CLIENTS = 64
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server(PackageTest):
    def start(self, repository):
        # The wheel has a stub for each Python, and the back end takes the one that lies with a model.
        stub = f"python_backend_stubs/{sysconfig.get_python_version()}/triton_python_backend_stub"
        shutil.copy(SERVER / stub, repository / "served")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}/v2/models/served"
        libraries = [sysconfig.get_config_var("LIBDIR"), SERVER.parents[1] / "nvidia_pytriton.libs"]
        with open("server.log", "w") as log:
            server = subprocess.Popen(
                [
                    SERVER / "bin/tritonserver",
                    f"--model-repository={repository}",
                    f"--backend-directory={SERVER / 'backends'}",
                    "--http-address=127.0.0.1",
                    f"--http-port={port}",
                    "--allow-grpc=false",
                    "--allow-metrics=false",
                ],
                env=os.environ
                | {
                    "PYTHONHOME": sys.base_prefix,
                    "PYTHONPATH": os.pathsep.join(sys.path),
                    "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
                },
                stdout=log,
                stderr=log,
            )
        self.addCleanup(server.wait)
        self.addCleanup(server.terminate)
        for _ in range(1200):
            if server.poll() is not None:
                break
            try:
                return DIRECT.open(f"{self.url}/ready").close()
            except OSError:
                time.sleep(0.1)
        self.fail(Path("server.log").read_text())

    def ask(self, path, body=None):
        with DIRECT.open(f"{self.url}/{path}", body and json.dumps(body).encode()) as answer:
            return json.load(answer)

    def infer(self, ids):
        entry = {"name": "ids", "shape": ids.shape, "datatype": "INT64", "data": ids.tolist()}
        (output,) = self.ask("infer", {"inputs": [entry]})["outputs"]
        return np.reshape(output["data"], output["shape"])

    def test_many_clients_with_mixed_lengths_get_their_own_answers_from_shared_batches(self):
        model = self.save(
            "text.onnx",
            """(int64[batch,length] ids) => (float[batch,4] y) {
              e = Gather(table, ids)  m = ReduceMean<axes=[1], keepdims=0>(e)  y = MatMul(m, w) }""",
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
        self.assertLess(counts["execution_count"], len(requests))

        with self.assertRaises(urllib.error.HTTPError) as refusal:
            self.infer(np.full((1, 5), 100))
        self.assertIn("ids", refusal.exception.read().decode())
        np.testing.assert_allclose(self.infer(requests[0]), answers[0], atol=1e-6)


if __name__ == "__main__":
    unittest.main()

"""The examples, on small models with the inputs and outputs of the real ones."""

import json
import os
import runpy
import subprocess
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from PIL import Image
from support.package import PROGRAM, PackageTest, hone, np

ROOT = Path(__file__).resolve().parents[2]


def output_of(*command, **arguments):
    done = subprocess.run(command, capture_output=True, text=True, **arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(name, *words):
    return output_of(sys.executable, ROOT / f"examples/python/{name}.py", *words)


class Examples(PackageTest):
    def classifier(self):
        return self.save(
            "resnet.onnx",
            """(float[batch,3,224,224] data) => (float[batch,1000] logits) {
                 a = Conv<strides=[8,8]>(data, w)  b = Relu(a)  c = GlobalAveragePool(b)
                 d = Flatten(c)  logits = Gemm(d, v) }""",
            w=(16, 3, 8, 8),
            v=(16, 1000),
        )

    def test_a_classifier_in_fp16(self):
        text = example("resnet_fp16", self.classifier(), ROOT / "tests/data/plain.jpg")
        self.assertRegex(text, r"The engine is verified\nClass \d+")

    def test_dynamic_batches(self):
        self.assertIn("16 {'logits': (16, 1000)}", example("dynamic_batches", self.classifier()))

    def test_the_provider(self):
        text = example("in_onnxruntime", self.classifier())
        self.assertEqual(text, "HoneExecutionProvider (1, 1000)\n")

    def test_a_detector_in_int8_with_a_cache(self):
        model = self.save(
            "yolo.onnx",
            """(float[1,3,64,64] images) => (float[1,8,64] output0) <int64[3] s = {1, 8, 64}> {
                 a = Conv<strides=[8,8]>(images, w)  b = Relu(a)  c = Conv(b, v)
                 d = Sigmoid(c)  output0 = Reshape(d, s) }""",
            w=(32, 3, 8, 8),
            v=(8, 32, 1, 1),
        )
        Path("pictures").mkdir()
        for number in range(16):
            pixels = self.random.integers(256, size=(48, 64, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(f"pictures/{number}.png")
        self.assertEqual(example("yolo_int8", model, "pictures"), "Scales: calibrated\n")
        self.assertEqual(example("yolo_int8", model), "Scales: from yolo.cache\n")

    def test_a_custom_operator(self):
        if not (library := PROGRAM.parents[1] / "lib/libgelu_plugin.so").exists():
            self.skipTest("the plugin was not compiled, for want of nvcc")
        self.assertEqual(example("custom_operator", library).split()[::2], ["[-0.159", "0.841]"])

    def test_the_exported_triton_model(self):
        hone.build(self.model, "model.engine", dim={"N": (1, 2, 8)}, backend="ort")
        Path("model.py").write_text(
            (ROOT / "src/hone/workflows/export/triton_model.py").read_text()
        )

        def as_tensor(x, name):
            members = {"__dlpack__": x.__dlpack__, "__dlpack_device__": x.__dlpack_device__}
            members |= {"shape": lambda _: x.shape, "is_cpu": lambda _: True}
            return type("Tensor", (), members)()

        server = SimpleNamespace(
            get_input_tensor_by_name=as_tensor,
            Tensor=SimpleNamespace(from_dlpack=lambda name, array: array),
            TritonError=str,
            InferenceResponse=dict,
        )
        with mock.patch.dict(sys.modules, triton_python_backend_utils=server):
            served = runpy.run_path("model.py")["TritonPythonModel"]()
        config = {"input": [{"name": "x"}], "output": [{"name": "y"}], "max_batch_size": 8}
        served.initialize({"model_config": json.dumps(config), "model_instance_device_id": "0"})
        requests = [self.samples(2), self.samples(3)]
        for x, answer in zip(requests, served.execute(requests), strict=True):
            np.testing.assert_allclose(answer["output_tensors"][0], self.expected(x), atol=1e-5)
        refused, answered = served.execute([self.samples(9), requests[0]])
        self.assertIn("outside the range", refused["error"])
        self.assertEqual(answered["output_tensors"][0].shape, (2, 10))

    def test_a_project_links_the_installed_library(self):
        cmake = os.environ["HONE_TEST_CMAKE"]
        output_of(cmake, "--install", PROGRAM.parents[1], "--prefix", "first place")
        prefix = Path("first place").rename("moved").resolve()
        output_of(cmake, "-S", ROOT / "examples/cpp", "-B", "b", f"-DCMAKE_PREFIX_PATH={prefix}")
        output_of(cmake, "--build", "b")
        bare = {"HONE_CACHE": "cache", "LD_DEBUG": "files", "LD_DEBUG_OUTPUT": "loaded"}
        output_of(prefix / "bin/hone", "build", self.model, "--backend", "ort", "-o", "e", env=bare)
        np.save("x.npy", x := self.samples(1))
        name, shape, first = output_of("b/run_engine", "e", "x.npy", env=bare).split()
        self.assertEqual((name, shape), ("y", "1x10"))
        self.assertAlmostEqual(float(first), self.expected(x)[0, 0], places=4)
        loaded = "".join(path.read_text() for path in Path().glob("loaded.*"))
        self.assertIn(f"{prefix}/lib/libonnxruntime.so.1", loaded)
        self.assertNotIn(str(ROOT), loaded)

    def test_completion_in_bash(self):
        def offers(*words):
            script = f"""source <('{PROGRAM}' completion bash); COMP_WORDS=(hone {" ".join(words)})
                COMP_CWORD={len(words)}; _hone; echo ${{COMPREPLY[@]}}"""
            return output_of("bash", "-c", script).split()

        self.assertEqual(offers("b"), ["build", "benchmark"])
        self.assertEqual(offers("build", "m.onnx", "--eff"), ["--effort"])
        self.assertEqual(offers("build", "-p", "fp"), ["fp32", "fp16", "fp8"])
        self.assertEqual(offers("build", "m"), [])


if __name__ == "__main__":
    unittest.main()

"""What the provider's tests share. Each is given the program's path, then where to run.

That is `ort` for the CPU, `mock` for two mock GPUs, or a GPU back end.
"""

import atexit
import ctypes
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from contextlib import contextmanager
from pathlib import Path

try:
    import numpy as np
    import onnx
    import onnxruntime as ort
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

PROGRAM = Path(sys.argv.pop(1)).resolve()
PLACE = sys.argv.pop(1)
BACKEND = "cuda" if PLACE == "mock" else PLACE
ON_GPU = PLACE in ("cuda", "tensorrt")
LIBRARIES = PROGRAM.parents[1] / "lib"
LIBRARY = LIBRARIES / "libhone_ep.so"
NAME = "HoneExecutionProvider"
RELEASE = int(ort.__version__.split(".")[1])
# TensorRT for RTX rounds FP32 products to TF32.
LIMIT = 5e-3 if PLACE == "tensorrt" else 1e-4

if os.environ.get("HONE_TEST_ORT_VERSION", ort.__version__) != ort.__version__:
    print(f"skipped: ONNX Runtime {os.environ['HONE_TEST_ORT_VERSION']} is not installed")
    sys.exit(77)

SCRATCH = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, SCRATCH)
os.environ["HONE_PLUGINS"] = str(LIBRARIES / "libtest_plugin.so")
os.environ["HONE_CACHE"] = str(SCRATCH / "cache")
if PLACE == "ort":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
if PLACE == "mock":
    mocked = {
        "gpu": "libmock_gpu",
        "cuda": "libmock_gpu",
        "ort": "hone/ort",
        "shapes": "hone/shapes",
    }
    for module, real in mocked.items():
        (SCRATCH / f"{module}.so").symlink_to(LIBRARIES / f"{real}.so")
    os.environ["HONE_MODULE_DIR"] = str(SCRATCH)
if ON_GPU:
    model = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Abs(x) }'
    onnx.save(onnx.parser.parse_model(model), SCRATCH / "probe.onnx")
    command = [PROGRAM, "run", SCRATCH / "probe.onnx", "--backend", PLACE]
    if (probe := subprocess.run(command, capture_output=True, text=True)).returncode == 2:
        print(f"skipped: {probe.stderr}")
        sys.exit(77)


def engines_built():
    """The first counter of base/counters.hpp."""
    counter = ctypes.CDLL(LIBRARY.with_name("libhone_runtime.so")).hone_counter
    counter.restype = ctypes.c_uint64
    return counter(0)


def devices():
    return [device for device in ort.get_ep_devices() if device.ep_name == NAME]


def session_options(fallback=False, config=None, device=0, **options):
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    if not fallback:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for key, value in (config or {}).items():
        settings.add_session_config_entry(key, str(value))
    options = {key: str(value) for key, value in ({"backend": BACKEND} | options).items()}
    settings.add_provider_for_devices([devices()[device]], options)
    return settings


def dumping(path, embed):
    return {"ep.context_enable": 1, "ep.context_file_path": path, "ep.context_embed_mode": embed}


@contextmanager
def captured(lines):
    """Adds what the process writes to standard error meanwhile to `lines`."""
    with tempfile.TemporaryFile() as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()


class ProviderTest(unittest.TestCase):
    """Has the provider registered, a folder and a cache of its own, and a log."""

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=SCRATCH))
        os.environ["HONE_CACHE"] = str(self.folder / "cache")
        self.log = []
        self.built = engines_built()
        self.random = np.random.default_rng(5)
        ort.register_execution_provider_library(NAME, str(LIBRARY))

    def tearDown(self):
        gc.collect()
        ort.unregister_execution_provider_library(NAME)

    def noise(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def save(self, graph, name="m.onnx", **weights):
        header = '<ir_version: 8, opset_import: ["": 17, "custom": 1]>'
        model = onnx.parser.parse_model(f"{header} g {graph}")
        for key, shape in weights.items():
            values = self.noise(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, key))
        onnx.save(model, self.folder / name)
        return self.folder / name

    def open(self, model, **arguments):
        settings = session_options(**arguments)
        settings.log_severity_level = 1
        with captured(self.log):
            return ort.InferenceSession(model, settings)

    def infer(self, session, inputs):
        with captured(self.log):
            return session.run(None, inputs)

    def assert_right(self, session, model, inputs, limit=LIMIT):
        plain = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
        self.assert_close(self.infer(session, inputs), plain.run(None, inputs), limit)

    def assert_close(self, results, expected, limit=LIMIT):
        for actual, wanted in zip(results, expected, strict=True):
            self.assertEqual((actual.dtype, actual.shape), (wanted.dtype, wanted.shape))
            peak = np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=limit * peak)

    def refusal(self, model, **arguments):
        """The message of a session that must not start."""
        with self.assertRaises(Exception) as caught:
            self.open(model, **arguments)
        self.assertIn("Hone: ", str(caught.exception))
        return str(caught.exception)

    def builds(self):
        """How many engines have been built since the last call."""
        before, self.built = self.built, engines_built()
        return self.built - before

    def logged(self, text):
        """The lines that have the text. The log then starts anew."""
        lines, self.log[:] = [line for line in self.log if text in line], []
        return lines

    def network(self, batch="N"):
        return self.save(
            f"""(float[{batch},16,8,8] x) => (float[{batch},16] y) {{
                  [first] a = Conv<pads=[1,1,1,1]>(x, w1)  b = Relu(a)
                  [second] c = Conv<pads=[1,1,1,1]>(b, w2)  [gate] d = Sigmoid(c)
                  e = Flatten(d)  [head] y = Gemm<transB=1>(e, w3) }}""",
            w1=(16, 16, 3, 3),
            w2=(16, 16, 3, 3),
            w3=(16, 1024),
        )

    def images(self, batch):
        return {"x": self.noise(batch, 16, 8, 8)}

    def profile(self, least, tuned, most):
        sizes = {"min": least, "opt": tuned, "max": most}
        return {f"trt_profile_{word}_shapes": f"x:{n}x16x8x8" for word, n in sizes.items()}

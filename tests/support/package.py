"""Imports the package that lies beside the program that the test is given."""

import os
import sys
import tempfile
import unittest
from contextlib import chdir
from pathlib import Path

PROGRAM = Path(sys.argv.pop(1)).resolve()
if (built := PROGRAM.parents[1] / "python").is_dir():
    sys.path.insert(0, str(built))
    os.environ["PYTHONPATH"] = str(built)

try:
    import numpy as np
    import onnx
    import onnxruntime as ort

    import hone
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

__all__ = ["PROGRAM", "PackageTest", "hone", "np", "onnx", "ort"]

# The wheel has this library too. Conda's cannot load once Python has the system's libstdc++.
if built.is_dir():
    library = next((Path(ort.__file__).parent / "capi").glob("libonnxruntime.so.*"))
    os.environ["HONE_ORT_LIBRARY"] = str(library)


class PackageTest(unittest.TestCase):
    """Runs in a folder of its own, which has a small classifier."""

    def setUp(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        self.enterContext(chdir(folder))
        os.environ |= {"HONE_CACHE": f"{folder}/cache", "HONE_LOG_LEVEL": "error"}
        self.random = np.random.default_rng(2)
        self.model = self.save(
            "m.onnx",
            "(float[N,32] x) => (float[N,10] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }",
            w=(32, 32),
            v=(32, 10),
        )

    def save(self, name, graph, **weights):
        header = '<ir_version: 8, opset_import: ["": 17, "example": 1]>'
        model = onnx.parser.parse_model(f"{header} g {graph}")
        for key, shape in weights.items():
            values = (self.random.normal(size=shape) / 6).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, key))
        onnx.save(model, name)
        return Path(name)

    def samples(self, count):
        return self.random.normal(size=(count, 32)).astype(np.float32)

    def expected(self, x):
        return ort.InferenceSession(self.model).run(None, {"x": x})[0]

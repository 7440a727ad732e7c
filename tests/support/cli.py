"""What the tests in Python share. Each is given the path of the program."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import onnx

TESTS = Path(__file__).resolve().parents[1]
PROGRAM = Path(sys.argv.pop(1)).resolve()


class CliTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.save(
            "m.onnx",
            """(float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, 2, 3, 4}> {
                 a = MatMul(x, w)  y = Relu(a) }""",
        )

    def save(self, name, graph):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}')
        onnx.save(model, self.folder / name)

    def hone(self, words, status=0):
        done = subprocess.run(
            [PROGRAM, *words.split(), "--json"],
            cwd=self.folder,
            env=os.environ | {"HONE_CACHE": str(self.folder / "cache")},
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return json.loads(done.stdout)

"""Build and run a model that has the operator of examples/gelu.

python custom_operator.py libgelu_plugin.so
"""

import sys

import onnx

import hone

hone.load_plugin(sys.argv[1])
text = """<ir_version: 8, opset_import: ["": 17, "example": 1]>
          gelu (float[3] x) => (float[3] y) { y = example.Gelu(x) }"""
onnx.save(onnx.parser.parse_model(text), "gelu.onnx")
hone.build("gelu.onnx", "gelu.engine")
print(hone.Engine("gelu.engine").run([-1.0, 0.0, 1.0])["y"].round(3))

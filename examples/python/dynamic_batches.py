"""One engine for batches of 1 to 16, tuned for 8. The model's first axis is named `batch`.

python dynamic_batches.py resnet50.onnx
"""

import sys

import numpy as np

import hone

hone.build(sys.argv[1], "batches.engine", precision="fp16", dim={"batch": (1, 8, 16)})
engine = hone.Engine("batches.engine")
(spec,) = engine.inputs
sample = [size for size in spec.shape or () if isinstance(size, int)]
for batch in 1, 5, 16:
    outputs = engine.run(np.zeros((batch, *sample), spec.dtype))
    print(batch, {name: array.shape for name, array in outputs.items()})

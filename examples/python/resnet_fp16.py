"""Build an image classifier such as ResNet-50 in FP16, and classify a picture.

python resnet_fp16.py resnet50.onnx cat.jpg
"""

import sys

import numpy as np
from PIL import Image

import hone

model, picture = sys.argv[1:]
# With the preprocessing folded in, the engine takes pixels as they are.
report = hone.build(model, "classifier.engine", precision="fp16", fold_preprocess=True)
print("The engine is", report["verification"]["status"])

engine = hone.Engine("classifier.engine")
pixels = Image.open(picture).convert("RGB").resize((224, 224))
(scores,) = engine.run(np.asarray(pixels)[None]).values()
print("Class", scores.argmax())

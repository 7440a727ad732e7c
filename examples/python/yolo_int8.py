"""Build a YOLO detector in INT8. The first run calibrates; later ones need no pictures.

python yolo_int8.py yolov8n.onnx pictures/
python yolo_int8.py yolov8n.onnx
"""

import sys

import hone

model, *pictures = sys.argv[1:]
options: hone.Options = {"precision": "int8", "int8_cache": "yolo.cache", "preprocess": "yolo"}
if pictures:
    options["data"] = pictures[0]
report = hone.build(model, "yolo.engine", **options)
print("Scales:", report["conversion"]["scales"])

"""Run an image classifier in ONNX Runtime, on Hone's engines.

python in_onnxruntime.py resnet50.onnx
"""

import sys

import numpy as np
import onnxruntime as ort

import hone

NAME = "HoneExecutionProvider"

ort.register_execution_provider_library(NAME, hone.provider_library_path())
devices = [device for device in ort.get_ep_devices() if device.ep_name == NAME]
options = ort.SessionOptions()
options.add_provider_for_devices(devices[:1], {"trt_fp16_enable": "1"})
session = ort.InferenceSession(sys.argv[1], options)
image = np.zeros((1, 3, 224, 224), np.float32)
print(session.get_providers()[0], session.run(None, {session.get_inputs()[0].name: image})[0].shape)

"""TensorRT for RTX driven by hand, from an export with every float made FP16."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import tensorrt_rtx_bindings as trt
import torch
from torch import Tensor

LOGGER = trt.Logger(trt.Logger.ERROR)
VERSION = trt.__version__


def all_half(path: Path) -> bytes:
    model = onnx.load(path)
    tensors = list(model.graph.initializer)
    for node in model.graph.node:
        for attribute in node.attribute:
            tensors.append(attribute.t)
            if attribute.name == "to" and attribute.i == onnx.TensorProto.FLOAT:
                attribute.i = onnx.TensorProto.FLOAT16
    for tensor in tensors:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            values = np.clip(onnx.numpy_helper.to_array(tensor), -65504, 65504)
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.array(values, np.float16), tensor.name))
    for value in (*model.graph.input, *model.graph.output):
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return bytes(model.SerializeToString())


def build_plan(model: Path) -> bytes:
    builder = trt.Builder(LOGGER)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, LOGGER)
    if not parser.parse(all_half(model)):
        raise RuntimeError(str(parser.get_error(0)))
    return bytes(builder.build_serialized_network(network, builder.create_builder_config()))


class HandDriven:
    """Calling it queues one run on PyTorch's current stream, and returns the outputs."""

    def __init__(self, plan: bytes, inputs: dict[str, Tensor], outputs: list[str]) -> None:
        self.runtime = trt.Runtime(LOGGER)
        self.engine = self.runtime.deserialize_cuda_engine(plan)
        self.context = self.engine.create_execution_context()
        self.inputs = inputs
        shapes = {name: tuple(self.engine.get_tensor_shape(name)) for name in outputs}
        self.outputs = {
            name: torch.empty(shape, dtype=torch.float16, device="cuda")
            for name, shape in shapes.items()
        }
        for name, tensor in (inputs | self.outputs).items():
            self.context.set_tensor_address(name, tensor.data_ptr())

    def __call__(self) -> tuple[Tensor, ...]:
        if not self.context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("the hand-driven engine does not run")
        return tuple(self.outputs.values())

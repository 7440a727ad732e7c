"""Serves the Hone engine that lies beside this file, through Triton's Python back end."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

import hone


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        self.inputs = [entry["name"] for entry in config["input"]]
        self.outputs = [entry["name"] for entry in config["output"]]
        self.batched = config["max_batch_size"] > 0
        self.engine = hone.Engine(
            Path(__file__).with_name("model.engine"), device=int(args["model_instance_device_id"])
        )
        self.scalars = {spec.name for spec in self.engine.inputs if spec.shape == ()}

    def execute(self, requests: list[Any]) -> list[Any]:
        """Those whose samples have one shape run as one batch."""
        groups: dict[object, dict[int, dict[str, Any]]] = {}
        for place, request in enumerate(requests):
            tensors = {name: triton.get_input_tensor_by_name(request, name) for name in self.inputs}
            shapes = tuple(tuple(tensor.shape())[1:] for tensor in tensors.values())
            feed = {name: self.read(name, tensor) for name, tensor in tensors.items()}
            groups.setdefault(shapes, {})[place] = feed
        responses: dict[int, Any] = {}
        for group in groups.values():
            responses |= zip(group, self.run_group(list(group.values())), strict=True)
        return [responses[place] for place in range(len(requests))]

    def run_group(self, feeds: list[dict[str, Any]]) -> list[Any]:
        if self.batched and len(feeds) > 1:
            try:
                return [self.respond(results) for results in self.engine.run_batch(feeds)]
            except hone.Error:
                pass  # Run alone, only the request that is at fault gets the error.
        return [self.run_alone(feed) for feed in feeds]

    def read(self, name: str, tensor: Any) -> Any:
        if not tensor.is_cpu():
            return tensor  # and then the outputs stay on the GPU too
        # Under NumPy 2, the NumPy interface of some Triton releases misreads an array's sizes.
        array = np.from_dlpack(tensor)
        return array.reshape(()) if name in self.scalars else array

    def run_alone(self, feed: dict[str, Any]) -> Any:
        try:
            return self.respond(self.engine.run(feed))
        except hone.Error as error:
            return triton.InferenceResponse(error=triton.TritonError(str(error)))

    def respond(self, results: dict[str, Any]) -> Any:
        def with_axes(x: Any) -> Any:
            return np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x

        tensors = [triton.Tensor.from_dlpack(x, with_axes(results[x])) for x in self.outputs]
        return triton.InferenceResponse(output_tensors=tensors)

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
            feed = {name: self.read(request, name) for name in self.inputs}
            shapes = tuple(array.shape[1:] for array in feed.values())
            groups.setdefault(shapes, {})[place] = feed
        responses: dict[int, Any] = {}
        for group in groups.values():
            responses |= zip(group, self.run_group(list(group.values())), strict=True)
        return [responses[place] for place in range(len(requests))]

    def run_group(self, feeds: list[dict[str, Any]]) -> list[Any]:
        if self.batched and len(feeds) > 1:
            try:
                return self.run_together(feeds)
            except (hone.Error, ValueError):
                pass  # Run alone, only the request that is at fault gets the error.
        return [self.run_alone(feed) for feed in feeds]

    def read(self, request: Any, name: str) -> Any:
        # Under NumPy 2, the NumPy interface of some Triton releases misreads an array's sizes.
        array = np.from_dlpack(triton.get_input_tensor_by_name(request, name))
        return array.reshape(()) if name in self.scalars else array

    def run_together(self, feeds: list[dict[str, Any]]) -> list[Any]:
        joined = {name: np.concatenate([feed[name] for feed in feeds]) for name in self.inputs}
        results = self.engine.run(joined)
        borders = np.cumsum([len(feed[self.inputs[0]]) for feed in feeds])[:-1]
        parts = {name: np.split(results[name], borders) for name in self.outputs}
        return [
            self.respond({name: parts[name][i] for name in self.outputs}) for i in range(len(feeds))
        ]

    def run_alone(self, feed: dict[str, Any]) -> Any:
        try:
            return self.respond(self.engine.run(feed))
        except hone.Error as error:
            return triton.InferenceResponse(error=triton.TritonError(str(error)))

    def respond(self, results: dict[str, Any]) -> Any:
        arrays = {name: np.ascontiguousarray(results[name]) for name in self.outputs}
        tensors = [triton.Tensor.from_dlpack(name, array) for name, array in arrays.items()]
        return triton.InferenceResponse(output_tensors=tensors)

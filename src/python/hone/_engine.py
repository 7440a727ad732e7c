from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._errors import bad_input
from ._types import StrPath

DLPACK_CUDA = 2
DEFAULT_STREAM = 1  # as both DLPack and CUDA number it


class TensorSpec(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    """A free dimension is its name, or None. All is None if even the rank is unknown."""


def specs_of(records: list[dict[str, Any]]) -> list[TensorSpec]:
    def shape_of(sizes: list[int | str] | None) -> tuple[int | str | None, ...] | None:
        return None if sizes is None else tuple(None if n == -1 else n for n in sizes)

    return [TensorSpec(x["name"], x["type"], shape_of(x["shape"])) for x in records]


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == DLPACK_CUDA


def plain_array(name: str, value: Any) -> Any:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise bad_input(f"'{name}' holds {array.dtype}", "give floats, integers or booleans")
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def handed_over(tensors: Mapping[str, Any], stream: int) -> dict[str, Any]:
    return {
        name: x.__dlpack__(stream=stream) if is_on_gpu(x) else plain_array(name, x)
        for name, x in tensors.items()
    }


class Engine:
    """A loaded engine, which any number of threads may run. It is executable code: trust it."""

    def __init__(
        self, path: StrPath, device: int = 0, backend: str = "auto", trust_engine: bool = False
    ) -> None:
        self._loaded = _core.Loaded(os.fsencode(path), backend, device, trust_engine)
        self.manifest: dict[str, Any] = json.loads(self._loaded.describe())
        self.inputs = specs_of(self.manifest["inputs"])
        self.outputs = specs_of(self.manifest["outputs"])

    def run(
        self, inputs: Any, out: Mapping[str, Any] | None = None, stream: int | None = None
    ) -> dict[str, Any]:
        """Runs once on a dict of inputs, or on the only input, and waits for the outputs.

        These are NumPy arrays, unless an input is on the GPU or `out` has tensors to fill there.
        Then nothing is copied, the work follows that on the cudaStream_t `stream`, and new outputs
        are for `from_dlpack`.
        """
        if not isinstance(inputs, Mapping):
            if len(self.inputs) != 1:
                raise bad_input(f"the engine has {len(self.inputs)} inputs", "give a dict of them")
            inputs = {self.inputs[0].name: inputs}
        if not out and not any(map(is_on_gpu, inputs.values())):
            return self._loaded.run({name: plain_array(name, x) for name, x in inputs.items()})
        queue = stream or DEFAULT_STREAM
        given, wanted = handed_over(inputs, queue), handed_over(out or {}, queue)
        return self._loaded.run_on_gpu(given, wanted, queue) | dict(out or {})

    def run_batch(
        self, requests: Sequence[Mapping[str, Any]], stream: int | None = None
    ) -> list[dict[str, Any]]:
        """Joins the requests' inputs along their first axis, and gives each its own outputs' rows.

        If any input is on the GPU, they are joined there, and the outputs stay there as with `run`.
        """
        if any(is_on_gpu(x) for request in requests for x in request.values()):
            queue = stream or DEFAULT_STREAM
            return self._loaded.run_together([handed_over(x, queue) for x in requests], queue)
        if not requests:
            return []
        try:
            joined = {name: np.concatenate([x[name] for x in requests]) for name in requests[0]}
            (counts,) = {tuple(len(x[name]) for x in requests) for name in joined}
        except (KeyError, ValueError) as error:
            cause = "the requests cannot be joined into one batch"
            raise bad_input(cause, "run those of each shape apart") from error
        answers: list[dict[str, Any]] = [{} for _ in requests]
        for name, result in self.run(joined).items():
            if result.shape[:1] != (sum(counts),):
                cause = f"the output '{name}' has no row for each sample"
                raise bad_input(cause, "run each request apart")
            for answer, rows in zip(answers, np.split(result, np.cumsum(counts)[:-1]), strict=True):
                answer[name] = rows
        return answers

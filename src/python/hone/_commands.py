"""The commands as functions. Each returns its report as a dict."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import Error, bad_input
from ._options import Options
from ._types import StrPath
from ._values import arrays_of, is_path, option_types, texts_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

Report = dict[str, Any]


def set_option(call: _core.Call, name: str, value: Any) -> None:
    kind = option_types()[name]
    if kind == "samples" and not is_path(value):
        call.set_samples(name, arrays_of(value))
    elif kind == "labels" and not is_path(value):
        call.set_labels([float(label) for label in value])
    else:
        for text in texts_of(kind, value):
            call.set(name, os.fsencode(text))


def execute(command: str, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> Report:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option named '{name}'")
    given = {name: value for name, value in {**arguments, **options}.items() if value is not None}
    call = _core.start(command)
    if metric := given.pop("metric", None):
        if "data" not in given or "labels" in given or "task" in given:
            raise bad_input(
                "a metric judges `data`, in place of `labels` and `task`", "give just those"
            )
        call.set_metric(metric)
    for name, value in given.items():
        set_option(call, name, value)
    report: Report = json.loads(call.run())
    if "error" in report:
        raise Error(report["error"], report)
    return report


def optimize(model: StrPath, output: StrPath | None = None, **options: Unpack[Options]) -> Report:
    """Tries back ends and precisions, and saves the fastest engine within the budget."""
    return execute("optimize", {"model": model, "output": output}, options)


def convert(model: StrPath, output: StrPath, **options: Unpack[Options]) -> Report:
    """Rewrites the model's precision as standard ONNX."""
    return execute("convert", {"model": model, "output": output}, options)


def build(model: StrPath, output: StrPath, **options: Unpack[Options]) -> Report:
    """Converts, builds and verifies one engine."""
    return execute("build", {"model": model, "output": output}, options)


def benchmark(subject: StrPath, *others: StrPath, **options: Unpack[Options]) -> Report:
    """Times a model or an engine, or compares several."""

    return execute("benchmark", {"model": [subject, *others]}, options)


def sweep(model: StrPath, output: StrPath | None = None, **options: Unpack[Options]) -> Report:
    """Times back ends by precisions by batch sizes, each in a process of its own."""
    return execute("sweep", {"model": model, "output": output}, options)


def accuracy(
    reference: StrPath, candidate: StrPath | None = None, **options: Unpack[Options]
) -> Report:
    """Compares two models or engines. By default the candidate is built from the reference."""
    return execute("accuracy", {"reference": reference, "candidate": candidate or None}, options)


def inspect(file: StrPath, **options: Unpack[Options]) -> Report:
    """Shows what a model, an engine or a calibration cache holds."""
    return execute("inspect", {"model": file}, options)


def export(file: StrPath, triton: StrPath, **options: Unpack[Options]) -> Report:
    """Writes an engine or an ONNX file into a model repository for Triton Inference Server."""
    return execute("export", {"model": file, "triton": triton}, options)


def generate(decoder: StrPath, *prompts: str, **options: Unpack[Options]) -> Report:
    """Continues each prompt, or decodes each of `inputs` with an encoder-decoder model."""
    return execute("generate", {"model": decoder, "prompt": list(prompts) or None}, options)

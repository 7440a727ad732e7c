"""The commands as functions. Each returns the report that `--json` prints."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack
from zipfile import ZipFile

import numpy as np

from . import _core
from ._errors import Error, bad_input
from ._options import Options, StrPath, flags_for, is_path

Report = dict[str, Any]


def spool(samples: Iterable[Any], folder: Path) -> Path:
    """Hone reads its samples many times, and an iterable may serve only once or not fit memory."""
    folder.mkdir()
    whole = isinstance(samples, Mapping) or hasattr(samples, "__array__")
    for number, sample in enumerate([samples] if whole else samples):
        if isinstance(sample, tuple):
            raise bad_input(
                f"sample {number} is a tuple, whose parts could be inputs or labels",
                "yield an array or a dict of inputs, and give the labels as `labels`",
            )
        arrays = sample if isinstance(sample, Mapping) else {"arr_0": sample}
        # Not numpy.savez, which takes some names for its own arguments.
        with ZipFile(folder / f"{number:09}.npz", "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, np.asarray(array), allow_pickle=False)
    return folder


def without_spool(text: str, scratch: str) -> Report:
    """Reads JSON so that it says `data[3]`, as the folder is gone when the user reads it."""
    folder = re.escape(json.dumps(scratch + os.sep, ensure_ascii=False)[1:-1])
    text = re.sub(folder + r"(\w+)\W+0*(\d+)\.npz", r"\1[\2]", text)
    return dict(json.loads(re.sub(folder, "", text)))


def execute(command: str, files: list[StrPath], output: StrPath | None, given: Options) -> Report:
    options: dict[str, Any] = dict(given)
    metric = options.pop("metric", None)
    if metric and (options.get("data") is None or "labels" in options or "task" in options):
        raise bad_input(
            "a metric judges `data`, in place of `labels` and `task`", "give just those"
        )
    with tempfile.TemporaryDirectory(prefix="hone-") as scratch:
        for key in "data", "calibration_data":
            if options.get(key) is not None and not is_path(options[key]):
                options[key] = spool(options[key], Path(scratch) / key)
        if options.get("labels") is not None and not is_path(options["labels"]):
            np.save(Path(scratch) / "labels.npy", np.fromiter(options["labels"], float))
            options["labels"] = Path(scratch) / "labels.npy"
        # A name that starts with a dash must not read as a flag.
        words = [
            "hone",
            command,
            *(os.path.join(".", x) if str(x)[:1] == "-" else x for x in files),
        ]
        words += [] if output is None else [f"--output={os.fsdecode(output)}"]
        words += [flag for key, value in options.items() for flag in flags_for(key, value)]
        try:
            text = _core.execute([os.fsencode(x) for x in words], metric)
        except Error as error:
            if scratch not in str(error):
                raise
            detail = json.dumps(error.args[0], ensure_ascii=False)
            raise Error(without_spool(detail, scratch)) from None
    report = without_spool(text, scratch)
    if "error" in report:
        raise Error(report["error"], report)
    return report


def optimize(model: StrPath, output: StrPath | None = None, **options: Unpack[Options]) -> Report:
    """Races back ends and precisions, and saves the fastest engine within the budget."""
    return execute("optimize", [model], output, options)


def convert(model: StrPath, output: StrPath, **options: Unpack[Options]) -> Report:
    """Rewrites the model's precision as standard ONNX."""
    return execute("convert", [model], output, options)


def build(model: StrPath, output: StrPath, **options: Unpack[Options]) -> Report:
    """Converts, builds and verifies one engine."""
    return execute("build", [model], output, options)


def benchmark(subject: StrPath, *others: StrPath, **options: Unpack[Options]) -> Report:
    """Times a model or an engine, or compares several."""
    return execute("benchmark", [subject, *others], None, options)


def accuracy(
    reference: StrPath, candidate: StrPath | None = None, **options: Unpack[Options]
) -> Report:
    """Compares two models or engines. By default the candidate is built from the reference."""
    return execute("accuracy", [reference, *([candidate] if candidate else [])], None, options)

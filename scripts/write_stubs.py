"""Prints src/python/hone/_options.py, from the table of options in the library that is built.

PYTHONPATH=build/release/python python scripts/write_stubs.py > options.py
"""

import json

from hone import _core

COMMANDS = (
    "optimize",
    "convert",
    "build",
    "benchmark",
    "sweep",
    "accuracy",
    "inspect",
    "export",
    "generate",
)
# The functions have parameters of these names.
PARAMETERS = "output", "prompt", "triton"
TYPES = {
    "switch": "bool",
    "integer": "int",
    "real": "float",
    "text": "str",
    "path": "StrPath",
    "bytes": "int | str",
    "shape": "Shape",
    "shapes": "Shapes",
    "dims": "Dims",
    "pairs": "Pairs",
    "samples": "Data",
    "labels": "Labels",
}
HEAD = '''"""The keywords. scripts/write_stubs.py makes this file from the table of options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ._types import Data, Dims, Labels, Metric, Pairs, Shape, Shapes, StrPath


class Options(TypedDict, total=False):
    """A command's help says what each does, and which of them it takes."""

    metric: Metric'''


def main() -> None:
    hints: dict[str, str] = {}
    for row in json.loads(_core.describe_options()):
        if row["command"] not in COMMANDS or row["positional"] or row["name"] in PARAMETERS:
            continue
        hint = TYPES[row["type"]]
        if row["several"] and row["type"] not in ("dims", "pairs"):
            hints[row["name"]] = f"{hint} | Sequence[{hint}]"
        hints.setdefault(row["name"], hint)
    print(HEAD)
    for name, hint in sorted(hints.items()):
        print(f"    {name}: {hint}")


if __name__ == "__main__":
    main()

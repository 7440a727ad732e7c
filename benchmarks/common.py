"""What the benchmark scripts share."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HONE = os.environ.get("HONE", str(Path(__file__).parent.parent / "build/release/bin/hone"))


def hone(*arguments: object) -> Any:
    """Runs a command of Hone's and returns its report. Its warnings are passed on."""
    done = subprocess.run([HONE, *map(str, arguments), "--json"], capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode(errors="replace"))
    for line in done.stderr.decode(errors="replace").splitlines():
        if line.startswith("warning:"):
            print(line, file=sys.stderr)
    return json.loads(done.stdout)

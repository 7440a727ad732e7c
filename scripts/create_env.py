"""Install the packages of an environment file into a folder, with no conda client."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler
import yaml


async def create(file: Path, prefix: Path) -> None:
    wanted = yaml.safe_load(file.read_text())
    records = await rattler.solve(
        wanted["channels"],
        wanted["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]).resolve()))
    os._exit(0)  # rattler's worker threads can abort an orderly interpreter shutdown

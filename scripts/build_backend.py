"""Builds the wheel with scikit-build-core, in a folder of dependencies that is then removed."""

from __future__ import annotations

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import copyfile, copytree
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

ROOT = Path(__file__).parents[1]
CUDNN_FRONTEND = "nvidia-cudnn-frontend==1.35.1"


def gather_licences(prefix: Path, runtime: Path, folder: Path) -> None:
    """Of every package whose code may end up in the wheel."""
    for record in prefix.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if (texts := Path(package["extracted_package_dir"]) / "info/licenses").is_dir():
            copytree(texts, folder / package["name"])
    (folder / "onnxruntime").mkdir()
    for name in "LICENSE", "ThirdPartyNotices.txt":
        copyfile(runtime / name, folder / "onnxruntime" / name)
    for texts in prefix.parent.glob("frontend/*.dist-info/licenses"):
        copytree(texts, folder / "cudnn-frontend")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    # The wheel gets this copy, as conda's needs a newer libstdc++ than Python may have loaded.
    spec = importlib.util.find_spec("onnxruntime")
    assert spec and spec.origin
    runtime = Path(spec.origin).parent
    with tempfile.TemporaryDirectory(prefix="hone-build-") as name:
        scratch = Path(name)
        prefix = scratch / "env"
        create = [
            ROOT / "scripts/create_env.py",
            ROOT / "environment.yml",
            prefix,
            scratch / "cache",
        ]
        subprocess.run([sys.executable, *create], check=True)
        # Only its headers are used. Without them, the cuda module is left out.
        fetch = ["install", "--no-deps", "--only-binary=:all:", "--target", f"{scratch}/frontend"]
        subprocess.run([sys.executable, "-m", "pip", *fetch, CUDNN_FRONTEND], check=False)
        gather_licences(prefix, runtime, scratch / "licences")
        os.environ["CMAKE_EXECUTABLE"] = str(prefix / "bin/cmake")
        os.environ["PATH"] += os.pathsep + str(prefix / "bin")
        defines = {
            "CMAKE_PREFIX_PATH": prefix,
            "CUDNN_FRONTEND_ROOT": scratch / "frontend",
            "HONE_BUNDLED_ORT": next(runtime.glob("capi/libonnxruntime.so.*")),
            "HONE_BUNDLED_LICENCES": scratch / "licences",
        }
        settings = {f"cmake.define.{key}": str(value) for key, value in defines.items()}
        settings |= config_settings or {}
        return str(build.build_wheel(wheel_directory, settings, metadata_directory))

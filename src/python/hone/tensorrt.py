"""Compile Hone's TensorRT module against your SDK, into the installed package."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).parent


def first_with(pattern: str, folders: list[Path]) -> Path | None:
    return next((folder for folder in folders if any(folder.glob(pattern))), None)


def compile_module(sdk: Path, cuda: Path | None) -> Path:
    headers = first_with("NvOnnxParser.h", [sdk / "include", sdk, *sdk.glob("include/*-linux-gnu")])
    if not headers:
        raise SystemExit(
            f"error: '{sdk}' has no include/NvOnnxParser.h\n  fix: give the SDK's folder"
        )
    nvcc = shutil.which("nvcc")
    toolkits = [cuda] if cuda else [Path(nvcc).parents[1]] if nvcc else [Path("/usr/local/cuda")]
    runtime = first_with("cuda_runtime_api.h", [folder / "include" for folder in toolkits])
    if not runtime:
        raise SystemExit("error: CUDA's headers are missing\n  fix: give the toolkit with --cuda")
    places = [sdk / "lib", sdk / "lib64"]
    libraries = first_with("libnvinfer.so.*", places) or first_with(
        "libtensorrt_rtx.so.1",
        places + [PACKAGE.parent / "tensorrt_rtx_libs"] * is_rtx(headers),
    )
    compiler = os.environ.get("CXX", "c++")
    flags = ["-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-w"]
    flags += [f'-DHONE_TENSORRT_DIR="{libraries.resolve() if libraries else ""}"']
    flags += [f"-I{x}" for x in (PACKAGE / "include", PACKAGE / "include/hone/bundled")]
    flags += [f"-I{x}" for x in (PACKAGE / "share/hone/source", headers, runtime)]
    target = PACKAGE / "lib/hone/tensorrt.so"
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:

        def compile_one(source: Path) -> Path:
            made = Path(scratch) / f"{source.stem}.o"
            subprocess.run([compiler, *flags, "-c", source, "-o", made], check=True)
            return made

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, PACKAGE.glob("share/hone/source/**/*.cpp")))
        needed = [f"-l:{x.name}" for x in PACKAGE.glob("lib/libfmt.so*")] or ["-lfmt"]
        link = [
            "-shared",
            f"-L{PACKAGE / 'lib'}",
            "-lhone_runtime",
            *needed,
            "-ldl",
            "-Wl,-rpath,$ORIGIN/..",
            *([f"-Wl,-rpath,{libraries.resolve()}"] if libraries else []),
        ]
        subprocess.run([compiler, *objects, *link, "-o", Path(scratch) / "module"], check=True)
        os.replace(Path(scratch) / "module", target)
    return target


def is_rtx(headers: Path) -> bool:
    return "TRT_MAJOR_RTX" in (headers / "NvInferVersion.h").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sdk", type=Path, help="the folder with include/NvInfer.h; /usr on a Jetson"
    )
    parser.add_argument("--cuda", type=Path, help="the CUDA toolkit; by default that of nvcc")
    args = parser.parse_args()
    try:
        print(compile_module(args.sdk, args.cuda))
    except (OSError, subprocess.CalledProcessError) as error:
        fix = "use GCC 11 or newer (CXX), and an environment that you may write to"
        raise SystemExit(f"error: {error}\n  fix: {fix}") from error

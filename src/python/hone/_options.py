"""The keywords. scripts/write_stubs.py makes this file from the table of options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from ._types import Data, Dims, Labels, Metric, Pairs, Shape, Shapes, StrPath


class Options(TypedDict, total=False):
    """A command's help says what each does, and which of them it takes."""

    metric: Metric
    allow_other_device: bool
    anonymize: bool
    backend: str | Sequence[str]
    baseline: StrPath
    batch: int
    batch_sizes: int | Sequence[int]
    bgr: bool
    bisect: bool
    cache: StrPath
    calibration_data: Data
    cpu: bool
    data: Data
    device: int
    dim: Dims
    duration: float
    effort: int
    encoder: StrPath
    exact: bool
    exposure: bool
    fold_input: str | Sequence[str]
    fold_preprocess: bool
    gpu_only: bool
    hardware_compatible: bool
    image_size: Shape
    input: str | Sequence[str]
    input_name: str | Sequence[str]
    input_shape: Shape | Sequence[Shape]
    inputs: StrPath | Sequence[StrPath]
    int8_cache: StrPath
    io_type: str
    iterations: int
    keep_fp16: str | Sequence[str]
    keep_fp32: str | Sequence[str]
    labels: Labels
    layout: str
    log_dir: StrPath
    log_level: str
    max_accuracy_loss: float
    max_drop: float
    max_error: float
    max_error_growth: float
    max_latency: float
    max_memory: int | str
    max_memory_growth: float
    max_queue_delay: int
    max_shape: Shapes | Sequence[Shapes]
    max_slowdown: float
    max_tokens: int
    mean: float | Sequence[float]
    method: str
    min_cosine: float
    min_shape: Shapes | Sequence[Shapes]
    mixed_shapes: int
    model_version: int
    name: str
    name_map: StrPath
    no_cache: bool
    no_cuda_graph: bool
    no_power: bool
    no_verify: bool
    no_widen: bool
    opt_shape: Shapes | Sequence[Shapes]
    optimization_level: int
    overwrite: bool
    percentile: float
    pin: Pairs
    plugin: StrPath | Sequence[StrPath]
    power: bool
    precision: str | Sequence[str]
    preprocess: str
    profile: bool
    profiling_verbosity: str
    provider_option: Pairs
    python: bool
    reference_backend: str
    report: StrPath | Sequence[StrPath]
    resize: str
    restart: bool
    row_axis: int
    sample_rate: int
    seed: int
    shape: Shapes | Sequence[Shapes]
    shard: str
    source: StrPath
    std: float | Sequence[float]
    streams: int
    sweep: StrPath
    target: str
    target_arch: str | Sequence[str]
    task: str
    temperature: float
    tf32: bool
    threads: int
    time_limit: float
    timeout: float
    timing_cache: StrPath
    timing_only: bool
    tokenizer: StrPath
    top_k: int
    top_p: float
    trust_engine: bool
    version_compatible: bool
    warmup: float
    warmup_iterations: int
    weight_block: int
    weights: str
    workspace: int | str
    zero_padding: str

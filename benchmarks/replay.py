"""Times work on the GPU as `hone benchmark` does: a CUDA graph, events, one run queued ahead."""

from __future__ import annotations

import statistics
from collections.abc import Callable

import torch
from export_models import Subject
from torch import Tensor

Run = Callable[[], tuple[Tensor, ...]]


def sample_inputs(subject: Subject, batch: int) -> dict[str, Tensor]:
    """The samples differ, as equal data would draw less power and so run faster."""
    torch.manual_seed(1)

    def batched(sample: Tensor) -> Tensor:
        if not sample.is_floating_point():
            return torch.cat([sample.roll(i, 1) for i in range(batch)])
        return sample.mean() + sample.std() * torch.randn(batch, *sample.shape[1:])

    return {name: batched(x) for name, x in subject.inputs.items()}


def for_the_gpu(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: (x.half() if x.is_floating_point() else x).cuda() for name, x in inputs.items()}


def queued_median_ms(run: Callable[[], object], warmup: int, runs: int) -> float:
    count = warmup + runs
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for index, (begin, end) in enumerate(events):
        begin.record()
        run()
        end.record()
        if index > 0:
            events[index - 1][1].synchronize()
    torch.cuda.synchronize()
    return float(statistics.median(begin.elapsed_time(end) for begin, end in events[warmup:]))


class Replay:
    def __init__(self, run: Run) -> None:
        self.run = run  # owns what the graph reads
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                run()
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.outputs = run()

    def median_ms(self, warmup: int, runs: int) -> float:
        return queued_median_ms(self.graph.replay, warmup, runs)

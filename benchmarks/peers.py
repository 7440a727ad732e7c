"""The other ways to run a model in FP16, for one model and batch size. Each is a CUDA graph."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from export_models import Subject, make
from nets.random_weights import vary_constants
from replay import Replay, Run, for_the_gpu
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def subject_of(name: str) -> Subject:
    subject = make(name)
    vary_constants(subject.net)
    return subject


class FusedConvolution:
    """Convolution, batch norm, shortcut and ReLU as one call of cuDNN."""

    def __init__(self, convolution: nn.Module, norm: nn.Module) -> None:
        folded = fuse_conv_bn_eval(convolution, norm)
        self.weight = folded.weight.contiguous(memory_format=torch.channels_last)
        self.bias = folded.bias
        self.window = (folded.stride, folded.padding, folded.dilation, folded.groups)

    def __call__(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.window)
        return torch.cudnn_convolution_add_relu(
            x, self.weight, shortcut, 1.0, self.bias, *self.window
        )


def fused_block(block: nn.Module) -> Callable[[Tensor], Tensor]:
    numbers = [n for n in "123" if hasattr(block, "conv" + n)]
    *first, last = (
        FusedConvolution(getattr(block, "conv" + n), getattr(block, "bn" + n)) for n in numbers
    )
    side = FusedConvolution(*block.downsample) if block.downsample is not None else None
    if side:
        last.bias = last.bias + side.bias

    def run(x: Tensor) -> Tensor:
        shortcut = torch.conv2d(x, side.weight, None, *side.window) if side else x
        for convolution in first:
            x = convolution(x)
        return last(x, shortcut)

    return run


def fused_resnet(net: nn.Module) -> Callable[[Tensor], Tensor]:
    stages = [FusedConvolution(net.conv1, net.bn1), net.maxpool]
    stages += [fused_block(block) for n in "1234" for block in getattr(net, "layer" + n)]

    def run(x: Tensor) -> Tensor:
        for stage in stages:
            x = stage(x)
        return net.forward_head(x)

    return run


def share_found(expected: Sequence[Tensor], actual: Sequence[Tensor], limit: float) -> float:
    """Of a detector's queries on one picture, those that `actual` has too, in any order."""
    peaks = [x.abs().max() for x in expected]
    wanted, got = (
        torch.cat([x[0].float() / peak for x, peak in zip(outputs, peaks, strict=True)], 1)
        for outputs in (expected, actual)
    )
    return float((torch.cdist(wanted, got, p=torch.inf).amin(1) <= limit).float().mean())


class Peers:
    def __init__(
        self, subject: Subject, inputs: dict[str, Tensor], write_onnx: Callable[[Path], object]
    ) -> None:
        torch.set_grad_enabled(False)
        self.subject, self.write_onnx = subject, write_onnx
        self.inputs = for_the_gpu(inputs)
        # PyTorch gets its best forms: fused attention, and channels last from the input on.
        self.arguments = [
            x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x
            for x in self.inputs.values()
        ]
        net = copy.deepcopy(self.subject.net).cuda()
        wide = [x.float() if x.is_floating_point() else x for x in self.inputs.values()]
        self.expected = self.call(net, wide)
        if hasattr(getattr(net, "net", None), "set_attn_implementation"):
            with suppress(ValueError):  # not every model has it
                net.net.set_attn_implementation("sdpa")
        self.net = net.half().to(memory_format=torch.channels_last)
        torch.backends.cudnn.benchmark = True
        self.replays: dict[str, Replay] = {}
        self.failures: dict[str, str] = {}

    @staticmethod
    def call(net: Callable[..., Any], arguments: list[Tensor]) -> tuple[Tensor, ...]:
        results = net(*arguments)
        return results if isinstance(results, tuple) else (results,)

    def runner(self, peer: str) -> Run:
        if peer == "rtx":
            import rtx

            with tempfile.TemporaryDirectory() as folder:
                self.write_onnx(Path(folder) / "model.onnx")
                plan = rtx.build_plan(Path(folder) / "model.onnx")
            return rtx.HandDriven(plan, self.inputs, self.subject.outputs)
        net = fused_resnet(self.net) if peer == "cudnn" else self.net
        if peer == "compile":
            from torch._inductor import config

            config.freezing = True
            net = torch.compile(copy.deepcopy(net))
        return lambda: self.call(net, self.arguments)

    def prepare(self, peers: list[str]) -> None:
        for peer in peers:
            if peer == "cudnn" and not hasattr(self.net, "layer4"):
                continue
            try:
                self.replays[peer] = Replay(self.runner(peer))
            except Exception as error:
                self.failures[peer] = str(error)[:300]

    def measure(self, warmup_ms: float, timed_ms: float) -> dict[str, Any]:
        """Each peer's time, and its largest error as a share of the largest FP32 result."""
        times, errors = {}, {}
        for peer, replay in self.replays.items():
            rough = replay.median_ms(1, 3)
            times[peer] = replay.median_ms(int(warmup_ms / rough), int(timed_ms / rough) + 10)
            pairs = zip(self.expected, replay.outputs, strict=True)
            errors[peer] = max(float((b - a).abs().max() / a.abs().max()) for a, b in pairs)
        return {"peers": times, "peer_errors": errors, "peer_failures": self.failures}

    def shares_found(self, saved: dict[str, Path], limit: float) -> dict[str, float]:
        """share_found() of each peer, and of the outputs in each .npz file."""
        outputs = {peer: replay.outputs for peer, replay in self.replays.items()}
        for name, path in saved.items():
            arrays, device = np.load(path), self.expected[0].device
            outputs[name] = tuple(
                torch.tensor(arrays[key]).to(device) for key in self.subject.outputs
            )
        return {name: share_found(self.expected, x, limit) for name, x in outputs.items()}

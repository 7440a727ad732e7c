"""Export the benchmark models to FP32 ONNX.

    python benchmarks/export_models.py resnet18 bert_base --pretrained -o models

Weights are random unless --pretrained is given. The batch is free unless --batch fixes it.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nets.random_weights import settle_batch_norms
from nets.unet import random_unet
from nets.yolo import random_detector
from torch import Tensor, nn


@dataclass
class Subject:
    net: nn.Module
    inputs: dict[str, Tensor]  # one sample each
    outputs: list[str]
    free_length: bool = False  # whether axis 1 of the inputs is a sequence of any length

    def dim_flags(self, batch: str) -> list[str]:
        """Hone's flags for this batch or range of batches, at the samples' length."""
        length = next(iter(self.inputs.values())).shape[1]
        return ["--dim", f"batch={batch}"] + ["--dim", f"sequence={length}"] * self.free_length


class Positional(nn.Module):
    """Gives a transformers model positional inputs and plain tensors as outputs."""

    def __init__(self, net: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.net, self.inputs, self.outputs = net, inputs, outputs

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        result = self.net(**dict(zip(self.inputs, values, strict=True)))
        return tuple(result[name] for name in self.outputs)


def resnet(name: str, pretrained: bool) -> Subject:
    import timm

    # Zeroed last gains would turn every residual branch of a random network into zeros.
    net = timm.create_model(name, pretrained=pretrained, zero_init_last=False)
    return Subject(net, {"data": torch.randn(1, 3, 224, 224)}, ["logits"])


def classifier(name: str, pretrained: bool, **extra: Any) -> Subject:
    import timm

    net = timm.create_model(name, pretrained=pretrained, **({} if pretrained else extra))
    if not pretrained:
        settle_batch_norms(net, torch.randn(4, 3, 224, 224))
    return Subject(net, {"data": torch.randn(1, 3, 224, 224)}, ["logits"])


def transformer(
    kind: str,
    name: str,
    inputs: dict[str, Tensor],
    outputs: list[str],
    pretrained: bool,
    sizes: dict[str, int] | None = None,
    **extra: Any,
) -> Subject:
    import transformers

    cls = getattr(transformers, kind)
    if pretrained:
        net = cls.from_pretrained(name, attn_implementation="eager", **extra)
    else:
        net = cls(cls.config_class(attn_implementation="eager", **(sizes or {})), **extra)
    return Subject(Positional(net, list(inputs), outputs), inputs, outputs, "input_ids" in inputs)


def tokens() -> dict[str, Tensor]:
    mask = torch.ones(1, 128, dtype=torch.int64)
    mask[:, 100:] = 0
    return {"input_ids": torch.randint(1000, 20000, (1, 128)), "attention_mask": mask}


def pixels(side: int) -> dict[str, Tensor]:
    return {"pixel_values": torch.randn(1, 3, side, side)}


def random_only(build: Callable[[], nn.Module], side: int, pretrained: bool) -> Subject:
    if pretrained:
        raise SystemExit("this model has random weights only; export it without --pretrained")
    return Subject(build(), {"images": torch.rand(1, 3, side, side)}, ["output0"])


def whisper_encoder(pretrained: bool) -> Subject:
    inputs = {"input_features": torch.randn(1, 80, 3000)}
    subject = transformer(
        "WhisperModel", "openai/whisper-tiny", inputs, ["last_hidden_state"], pretrained
    )
    subject.net.net = subject.net.net.encoder
    return subject


MODELS: dict[str, Callable[[bool], Subject]] = {
    "resnet18": partial(resnet, "resnet18.a1_in1k"),
    "resnet50": partial(resnet, "resnet50.a1_in1k"),
    "vit_b16": partial(
        transformer,
        "ViTForImageClassification",
        "google/vit-base-patch16-224",
        pixels(224),
        ["logits"],
    ),
    "vit_b16_timm": partial(classifier, "vit_base_patch16_224"),
    "bert_base": partial(
        transformer,
        "BertModel",
        "google-bert/bert-base-uncased",
        tokens(),
        ["last_hidden_state"],
        add_pooling_layer=False,
    ),
    "bert_classifier": partial(
        transformer,
        "BertForSequenceClassification",
        "google-bert/bert-base-uncased",
        tokens(),
        ["logits"],
    ),
    "distilbert_sst2": partial(
        transformer,
        "DistilBertForSequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        tokens(),
        ["logits"],
    ),
    "detr": partial(
        transformer,
        "DetrForObjectDetection",
        "facebook/detr-resnet-50",
        pixels(256),
        ["logits", "pred_boxes"],
    ),
    "yolov8n": partial(random_only, random_detector, 640),
    "unet": partial(random_only, random_unet, 256),
    "mobilenet_v3": partial(classifier, "mobilenetv3_large_100"),
    "efficientnet_b0": partial(classifier, "efficientnet_b0"),
    "convnext_t": partial(classifier, "convnext_tiny", ls_init_value=0.1),
    "swin_t": partial(classifier, "swin_tiny_patch4_window7_224"),
    "minilm": partial(
        transformer,
        "BertModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        tokens(),
        ["last_hidden_state"],
        sizes={"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6},
        add_pooling_layer=False,
    ),
    "whisper_encoder": whisper_encoder,
}


def make(name: str, pretrained: bool = False) -> Subject:
    torch.manual_seed(0)
    subject = MODELS[name](pretrained)
    subject.net.eval()
    return subject


def export(subject: Subject, path: Path, batch: int | None = None) -> None:
    """Writes the subject with the given batch size, or with a free one."""
    samples = tuple(x.repeat_interleave(batch or 2, 0) for x in subject.inputs.values())
    free = {0: "batch", 1: "sequence"} if subject.free_length else {0: "batch"}
    axes = dict.fromkeys(subject.inputs, free) | {name: {0: "batch"} for name in subject.outputs}
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            subject.net,
            samples,
            str(path),
            input_names=list(subject.inputs),
            output_names=subject.outputs,
            dynamic_axes=None if batch else axes,
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+", choices=list(MODELS))
    parser.add_argument("-o", "--output", type=Path, default=Path("models"), help="folder")
    parser.add_argument("--pretrained", action="store_true", help="download trained weights")
    parser.add_argument("--batch", type=int, help="fix the batch size")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        path = args.output / f"{name}.onnx"
        export(make(name, args.pretrained), path, args.batch)
        print(path)


if __name__ == "__main__":
    main()

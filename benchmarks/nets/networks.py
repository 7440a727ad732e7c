"""Eleven common architectures with random weights, each with inputs of one fixed shape."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from export_models import Positional, Subject
from torch import Tensor, nn

from nets import generators

HIDDEN = ["last_hidden_state"]


def on_pictures(net: nn.Module, pictures: Tensor) -> Subject:
    return Subject(net, {"x": pictures}, ["y"])


def from_torchvision(name: str) -> Subject:
    import torchvision

    return on_pictures(torchvision.models.get_model(name), torch.randn(8, 3, 224, 224))


def mobilevit() -> Subject:
    import timm

    return on_pictures(timm.create_model("mobilevit_s"), torch.randn(8, 3, 256, 256))


def transformer(kind: str, inputs: dict[str, Tensor], outputs: list[str], **sizes: Any) -> Subject:
    import transformers

    cls = getattr(transformers, kind)
    net = cls(cls.config_class(**sizes))
    return Subject(Positional(net, list(inputs), outputs), inputs, outputs)


def texts(count: int, tokens: int) -> dict[str, Tensor]:
    """The first fills its row, and the last half of it."""
    lengths = torch.linspace(tokens, tokens // 2, count).unsqueeze(1)
    return {
        "input_ids": torch.randint(1000, 20000, (count, tokens)),
        "attention_mask": (torch.arange(tokens) < lengths).long(),
    }


NETWORKS: dict[str, Callable[[], Subject]] = {
    "rtdetr": lambda: transformer(
        "RTDetrForObjectDetection",
        {"pixel_values": torch.randn(1, 3, 640, 640)},
        ["logits", "pred_boxes"],
        num_labels=80,
    ),
    "densenet121": lambda: from_torchvision("densenet121"),
    "regnet_y": lambda: from_torchvision("regnet_y_1_6gf"),
    "mobilevit": mobilevit,
    "upscaler": lambda: on_pictures(generators.upscaler(), torch.rand(1, 3, 256, 256)),
    "vae_decoder": lambda: on_pictures(generators.vae_decoder(), torch.randn(1, 4, 32, 32)),
    "modernbert": lambda: transformer(
        "ModernBertModel", texts(4, 1024), HIDDEN, num_hidden_layers=9
    ),
    "llama_prefill": lambda: transformer(
        "LlamaModel",
        texts(1, 2048),
        HIDDEN,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=10,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    ),
    "clip_l14": lambda: transformer(
        "CLIPVisionModel",
        {"pixel_values": torch.randn(8, 3, 224, 224)},
        ["pooler_output"],
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=8,
        num_attention_heads=16,
        patch_size=14,
    ),
    "t5_encoder": lambda: transformer("T5EncoderModel", texts(8, 256), HIDDEN),
    "wav2vec2": lambda: transformer(
        "Wav2Vec2ForCTC", {"input_values": torch.randn(1, 160000)}, ["logits"], num_hidden_layers=6
    ),
}
# Users bring files of both of PyTorch's exporters, so these come from the older one.
TRACED = {"rtdetr", "densenet121", "regnet_y", "upscaler", "wav2vec2"}


@torch.no_grad()  # type: ignore[untyped-decorator]
def make_network(name: str) -> Subject:
    """No two constants are equal, and batch norms hold the statistics of their inputs."""
    torch.manual_seed(0)
    subject = NETWORKS[name]()
    net = subject.net.eval()
    for vector in (parameter for parameter in net.parameters() if parameter.dim() == 1):
        vector += 0.05 * torch.randn_like(vector)
    if norms := [module for module in net.modules() if isinstance(module, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = 1.0
        net(*(torch.cat([x, torch.randn_like(x)]) for x in subject.inputs.values()))
        for norm in norms:
            # A channel that is nearly constant would else amplify every rounding error.
            norm.eval().running_var += 0.5 * norm.running_var.mean()
    return subject


def export_network(name: str, subject: Subject, path: Path) -> None:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            subject.net,
            tuple(subject.inputs.values()),
            str(path),
            input_names=list(subject.inputs),
            output_names=subject.outputs,
            opset_version=18,
            dynamo=name not in TRACED,
            external_data=False,
            verbose=False,
        )

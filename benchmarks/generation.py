"""Milliseconds for each token of a greedy text, on the host's clock: 32 tokens in, and 128 out.

    python benchmarks/generation.py smollm2 --peers compile genai
    python benchmarks/generation.py llama_1b --weights keep int4
    python benchmarks/generation.py --exported FOLDER --texts texts.txt --endurance 100000

The first two have random weights, and their logits are checked against PyTorch in FP32. The peers
have those sizes, in FP16: `compile` is torch.compile with a static cache, as one CUDA graph with
the choice of the token, and `genai` is onnxruntime-genai on CUDA. FOLDER holds what optimum exports
for a pretrained model, whose next tokens are compared with ONNX Runtime's in FP32 on the texts.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import gpu_turn, share_the_gpu
from nets.decoder import FEATURES, LLAMA_1B, SMOLLM2_135M, Decoder, Sizes
from nets.random_weights import vary_constants
from replay import Replay

import hone

SHAPES = {"smollm2": SMOLLM2_135M, "llama_1b": LLAMA_1B}
PROMPT, NEW = list(range(100, 132)), 128
LONGEST = 500


def token_ms(start: Callable[[], Callable[[], object]]) -> float:
    """`start` takes in the prompt, and returns what makes the new tokens."""
    times = []
    with gpu_turn():
        for _ in range(7):
            generate = start()
            began = time.perf_counter()
            generate()
            times.append(1000 * (time.perf_counter() - began) / NEW)
    return statistics.median(times[2:])


def time_hone(decoder: hone.Decoder) -> float:
    def start() -> Callable[[], object]:
        state = hone.State()
        decoder.step(state, [PROMPT[:-1]])
        return lambda: decoder.generate([PROMPT[-1:]], state, max_tokens=NEW)

    return token_ms(start)


def empty_past(sizes: Sizes, length: int, **options: Any) -> list[torch.Tensor]:
    shape = (1, sizes.shared_heads, length, FEATURES)
    return [torch.zeros(shape, **options) for _ in range(2 * sizes.layers)]


def time_compiled(sizes: Sizes) -> float:
    from torch._inductor import config

    config.coordinate_descent_tuning = True
    with torch.device("cuda"):
        net, cache = Decoder(sizes).half(), empty_past(sizes, len(PROMPT) + NEW, dtype=torch.half)
        token, position = torch.zeros(2, 1, 1, dtype=torch.int64)
    net.static = True

    @torch.compile(fullgraph=True)  # type: ignore[untyped-decorator]
    def step() -> tuple[torch.Tensor, ...]:
        token.copy_(net(token, position, *cache)[0].argmax(-1))
        return (position.add_(1),)

    replay = Replay(step)

    def generate() -> None:
        for _ in range(NEW):
            replay.graph.replay()
        token.item()  # only now, though a text's end would have to be seen sooner

    def start() -> Callable[[], object]:
        position.fill_(len(PROMPT) - 1).item()
        return generate

    return token_ms(start)


def time_genai(sizes: Sizes, folder: Path) -> float:
    import onnxruntime_genai as genai
    from onnxruntime_genai.models import builder
    from tokenizers import Tokenizer, models
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    config = LlamaConfig(
        vocab_size=sizes.vocabulary,
        hidden_size=sizes.width,
        intermediate_size=sizes.hidden,
        num_hidden_layers=sizes.layers,
        num_attention_heads=sizes.width // FEATURES,
        num_key_value_heads=sizes.shared_heads,
    )
    LlamaForCausalLM(config).save_pretrained(folder / "source")
    words = Tokenizer(models.WordLevel({"a": 0}, "a"))
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "source")
    flags = ["-i", folder / "source", "-o", folder / "genai", "-c", folder, "-p", "fp16"]
    flags += ["-e", "cuda", "--extra_options", "enable_cuda_graph=true", "hf_token=false"]
    subprocess.run([sys.executable, builder.__file__, *map(str, flags)], check=True, stdout=2)
    model = genai.Model(str(folder / "genai"))
    settings = genai.GeneratorParams(model)
    settings.set_search_options(min_length=LONGEST, max_length=LONGEST, do_sample=False)

    def start() -> Callable[[], object]:
        generator = genai.Generator(model, settings)
        generator.append_tokens(np.array(PROMPT, np.int32))
        generator.generate_next_token()
        return lambda: [(generator.generate_next_token(), generator.is_done()) for _ in range(NEW)]

    return token_ms(start)


def export(net: Decoder, sizes: Sizes, path: Path) -> None:
    numbers = range(2 * sizes.layers)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            net,
            (torch.tensor([[7]]), torch.tensor([[3]]), *empty_past(sizes, 3)),
            str(path),
            input_names=["input_ids", "position_ids", *(f"past_{i}" for i in numbers)],
            output_names=["logits", *(f"present_{i}" for i in numbers)],
            dynamic_axes={f"past_{i}": {2: "past"} for i in numbers},
            opset_version=18,
            dynamo=False,
        )


def run_random(sizes: Sizes, args: argparse.Namespace, folder: Path) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        net = Decoder(sizes).eval()
        vary_constants(net)
        past = empty_past(sizes, 0)
        for place, token in enumerate(PROMPT):
            logits, *past = net(torch.tensor([[token]]), torch.tensor([[place]]), *past)
    expected = logits.cpu().numpy().ravel()
    export(net.cpu(), sizes, folder / "model.onnx")
    del net
    for weights in args.weights:
        options = {"precision": "fp16", "io_type": "fp16", "weights": weights, "backend": "cuda"}
        options |= {"no_verify": True, "no_widen": True, "dim": {"past": (0, 96, LONGEST)}}
        hone.build(folder / "model.onnx", folder / f"{weights}.engine", **options)
        decoder = hone.Decoder(hone.Engine(folder / f"{weights}.engine"))
        state = hone.State()
        for token in PROMPT:
            found = decoder.step(state, [[token]]).ravel()
        error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        report(hone=time_hone(decoder), weights=weights, rms_error=error)


def agreement(decoder: hone.Decoder, folder: Path, texts: Path) -> float:
    """The share of 2,000 positions, in texts of 400 tokens, with the same next token as in FP32."""
    import onnxruntime
    from tokenizers import Tokenizer

    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(texts.read_text()).ids
    reference = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["CPUExecutionProvider"]
    )
    feeds = {
        x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
        for x in reference.get_inputs()
        if x.name.startswith("past")
    }
    same = []
    for text in np.reshape(ids[:2000], (5, 1, 400)):
        feeds |= {"input_ids": text, "attention_mask": np.ones_like(text)}
        best = reference.run(["logits"], feeds | {"position_ids": np.arange(400)[None]})[0][0]
        state = hone.State()
        chosen = [decoder.step(state, [[token]]).argmax() for token in text[0]]
        same += list(best.argmax(-1) == chosen)
    return float(np.mean(same))


def endure(decoder: hone.Decoder, tokens: int) -> None:
    import psutil

    def make(count: int) -> tuple[int, int]:
        for seed in range(count // 400):
            decoder.generate([PROMPT], max_tokens=400, temperature=0.8, top_p=0.9, seed=seed)
        return psutil.Process().memory_info().rss, -torch.cuda.mem_get_info()[0]

    before, began = make(2000), time.perf_counter()
    host, gpu = ((after - first) / 2**20 for first, after in zip(before, make(tokens), strict=True))
    each = 1000 * (time.perf_counter() - began) / tokens
    report(tokens=tokens, sampled_ms=each, host_growth_mib=host, gpu_growth_mib=gpu)


def run_exported(args: argparse.Namespace, folder: Path) -> None:
    dims: dict[str, Any] = {
        "batch_size": 1,
        "past_sequence_length": (0, 96, LONGEST),
        "sequence_length": (1, 32, 32),
    }
    options = {"precision": "fp16", "io_type": "fp16", "backend": "cuda", "data": args.texts}
    hone.build(args.exported / "model.onnx", folder / "model.engine", dim=dims, **options)
    decoder = hone.Decoder(hone.Engine(folder / "model.engine"))
    report(hone=time_hone(decoder))
    report(agreement=agreement(decoder, args.exported, args.texts))
    if args.endurance:
        with gpu_turn():
            endure(decoder, args.endurance)


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("shape", nargs="?", choices=list(SHAPES), default="smollm2")
    parser.add_argument("--weights", nargs="*", default=["keep"], help="Hone's --weights")
    parser.add_argument("--peers", nargs="*", choices=["compile", "genai"], default=[])
    parser.add_argument("--exported", type=Path)
    parser.add_argument("--texts", type=Path)
    parser.add_argument("--endurance", type=int, help="then draw this many tokens, on an idle GPU")
    args = parser.parse_args()
    with share_the_gpu(), tempfile.TemporaryDirectory() as name, torch.no_grad():
        if args.exported:
            run_exported(args, Path(name))
        elif args.weights:
            run_random(SHAPES[args.shape], args, Path(name))
        if "genai" in args.peers:
            report(genai=time_genai(SHAPES[args.shape], Path(name)))
        if "compile" in args.peers:
            report(compile=time_compiled(SHAPES[args.shape]))


if __name__ == "__main__":
    main()

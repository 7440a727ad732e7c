"""An encoder-decoder model in FP16, beside ONNX Runtime's CUDA provider with I/O binding.

    python benchmarks/transduction.py whisper/ samples/ --start 50258 50259 50359 50363
    python benchmarks/transduction.py t5/ samples/ --start 0

The first folder holds what optimum exports, and the second an .npz of the encoder's inputs for each
text. A time is that of a whole greedy text on the host's clock, with the encoder. The peer runs the
FP32 files, and keeps the encoder's results and the past on the GPU.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from common import gpu_turn, share_the_gpu

import hone

FILES = ["encoder_model.onnx", "decoder_model_merged.onnx"]
MOST_TOKENS = 100
Arrays = dict[str, Any]


class Peer:
    def __init__(self, folder: Path, device: str, start: list[int], stop: int) -> None:
        providers = [f"{device.upper()}ExecutionProvider"]
        self.encoder, self.decoder = (
            ort.InferenceSession(folder / name, providers=providers) for name in FILES
        )
        if self.decoder.get_providers()[0] != providers[0]:
            raise SystemExit(f"ONNX Runtime has no provider for {device}")
        self.device, self.start, self.stop = device, start, stop
        self.empty = {
            x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32)
            for x in self.decoder.get_inputs()
            if x.name.startswith("past")
        }
        self.on_step: Callable[[Arrays], None] = lambda _feeds: None

    def run(self, session: Any, feeds: Arrays) -> Arrays:
        binding = session.io_binding()
        for name in (x.name for x in session.get_inputs()):
            if isinstance(feeds[name], np.ndarray):
                binding.bind_cpu_input(name, feeds[name])
            else:
                binding.bind_ortvalue_input(name, feeds[name])
        names = [x.name for x in session.get_outputs()]
        for name in names:
            binding.bind_output(name, "cpu" if name == "logits" else self.device)
        session.run_with_iobinding(binding)
        return dict(zip(names, binding.get_outputs(), strict=True))

    def __call__(self, source: Arrays) -> list[int]:
        feeds = self.empty | beside_tokens(source, self.run(self.encoder, source))
        text: list[int] = []
        while len(text) < MOST_TOKENS and text[-1:] != [self.stop]:
            feeds["input_ids"] = np.array([text[-1:] or self.start])
            feeds["use_cache_branch"] = np.array([bool(text)])
            self.on_step(feeds)
            outputs = self.run(self.decoder, feeds)
            for name in self.empty:
                if not text or ".decoder." in name:
                    feeds[name] = outputs[name.replace("past_key_values", "present")]
            text.append(int(outputs["logits"].numpy()[0, -1].argmax()))
        return text


def beside_tokens(source: Arrays, encoded: Arrays) -> Arrays:
    mask = {"encoder_attention_mask": source["attention_mask"]} if "input_ids" in source else {}
    return mask | {"encoder_hidden_states": encoded["last_hidden_state"]}


def reference_texts(peer: Peer, sources: list[Arrays]) -> tuple[list[list[int]], list[Arrays]]:
    """In FP32, with the inputs of each text's first and last step, for Hone to build on."""
    texts, steps = [], []
    for source in sources:
        seen: list[Arrays] = []
        peer.on_step = lambda feeds, seen=seen: seen.append(dict(feeds))  # type: ignore[misc]
        texts.append(peer(source))
        steps += [seen[0], seen[-1]]
    return texts, [
        {name: x if isinstance(x, np.ndarray) else x.numpy() for name, x in feeds.items()}
        for feeds in steps
    ]


def text_ms(make: Callable[[Arrays], list[int]], sources: list[Arrays]) -> float:
    times = []
    with gpu_turn():
        for _ in range(4):
            began = time.perf_counter()
            for source in sources:
                make(source)
            times.append(1000 * (time.perf_counter() - began) / len(sources))
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--start", type=int, nargs="+", required=True, help="the first tokens")
    args = parser.parse_args()
    stop = json.loads((args.model / "generation_config.json").read_text())["eos_token_id"]
    sources = [dict(np.load(path)) for path in sorted(args.samples.glob("*.npz"))]
    expected, steps = reference_texts(Peer(args.model, "cpu", args.start, stop), sources)
    with share_the_gpu(), tempfile.TemporaryDirectory() as folder:
        engines = []
        for name, data in zip(FILES, (sources, steps), strict=True):
            path = Path(folder) / f"{name}.engine"
            options: hone.Options = {
                "precision": "fp16",
                "io_type": "fp16",
                "dim": {"batch_size": 1},
            }
            options |= {"backend": "cuda", "data": data}
            hone.build(args.model / name, path, **options)
            engines.append(hone.Engine(path))
        decoder = hone.Decoder(engines[1])

        def with_hone(source: Arrays) -> list[int]:
            state = hone.State()
            for name, values in beside_tokens(source, engines[0].run(source)).items():
                state.set(name, values)
            return decoder.generate(
                [args.start], state, max_tokens=MOST_TOKENS, stop_tokens=[stop]
            )[0]

        same = [with_hone(source) == text for source, text in zip(sources, expected, strict=True)]
        figures: dict[str, float] = {
            "texts": len(same),
            "same": sum(same),
            "tokens": sum(map(len, expected)),
        }
        figures["hone_ms"] = text_ms(with_hone, sources)
        print(json.dumps(figures), flush=True)
        ort.preload_dlls()
        print(json.dumps({"peer_ms": text_ms(Peer(args.model, "cuda", args.start, stop), sources)}))


if __name__ == "__main__":
    main()

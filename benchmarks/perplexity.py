"""The perplexity of decoders on a text, in windows of 256 tokens, with ONNX Runtime on the CPU.

python benchmarks/perplexity.py tokenizer.json text.txt fp32.onnx int4.onnx genai/model.onnx
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

WINDOW, HEAD_SIZE = 256, 64


def perplexity(model: Path, windows: np.ndarray) -> float:
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    feeds = {
        x.name: np.zeros((1, x.shape[1], 0, HEAD_SIZE), np.float32)
        for x in session.get_inputs()
        if x.name.startswith("past")
    }
    feeds["attention_mask"] = np.ones((1, WINDOW), np.int64)
    if any(x.name == "position_ids" for x in session.get_inputs()):
        feeds["position_ids"] = np.arange(WINDOW)[None]
    losses = []
    for ids in windows:
        feeds["input_ids"] = ids[None]
        logits = session.run(["logits"], feeds)[0][0, :-1].astype(np.float64)
        losses += list(np.logaddexp.reduce(logits, -1) - logits[np.arange(WINDOW - 1), ids[1:]])
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tokenizer")
    parser.add_argument("text", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    ids = Tokenizer.from_file(args.tokenizer).encode(args.text.read_text()).ids
    windows = np.reshape(ids[: len(ids) // WINDOW * WINDOW], (-1, WINDOW))
    for model in args.models:
        print(f"{perplexity(model, windows):.2f} over {windows.size} tokens: {model}")


if __name__ == "__main__":
    main()

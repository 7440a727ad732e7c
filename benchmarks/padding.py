"""A BERT-base classifier in FP16 on padded sentences, and on the same ids with no padding.

    python benchmarks/padding.py sentences.npz

The file has `input_ids` and `attention_mask`, as tokenize_sentences.py writes them. With a mask of
ones, an engine computes every token. The weights are random.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from common import hone
from export_models import export
from peers import subject_of

INPUTS = ["input_ids", "attention_mask"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--batch", type=int, default=128)
    args = parser.parse_args()
    padded = {name: np.load(args.sentences)[name][: args.batch] for name in INPUTS}
    mask = padded["attention_mask"]
    figures = {"real_percent": 100 * float(mask.mean())}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, engine = folder / "model.onnx", folder / "model.engine"
        export(subject_of("bert_classifier"), model)
        np.savez(folder / "padded.npz", **padded)
        np.savez(folder / "whole.npz", **(padded | {"attention_mask": np.ones_like(mask)}))
        shapes = ["--dim", f"batch={args.batch}", "--dim", f"sequence={mask.shape[1]}"]
        flags = ["-p", "fp16", "--backend", "cuda", "--data", folder / "padded.npz", *shapes]
        report = hone("build", model, "-o", engine, *flags)
        figures["max_error"] = report["differences"][0]["max_error"]
        for data in "padded", "whole":
            report = hone("benchmark", engine, "--data", folder / f"{data}.npz", "--duration", 0.3)
            figures[f"{data}_ms"] = report["timing"][0]["p50_ms"]
    print(json.dumps(figures))


if __name__ == "__main__":
    main()

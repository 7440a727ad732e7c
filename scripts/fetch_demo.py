"""Download the demo's model, and tokenise some sentences for it."""

from __future__ import annotations

import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
WHO = [
    "The night nurse",
    "My neighbour's daughter",
    "A retired pilot",
    "Nobody at the bank",
    "Our cook",
]
WHAT = [
    "repaired the old radio",
    "asked why the train was late",
    "planted tomatoes and beans",
    "refused to sign the contract",
    "translated a poem from Spanish",
    "measured the depth of the river",
]
WHEN = [
    "before sunrise.",
    "while it snowed.",
    "on 3 March 1998.",
    "again, and laughed about it.",
    "today.",
]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(MODEL, "onnx/model.onnx"), folder / "minilm.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding(length=32)
    rows = tokenizer.encode_batch([" ".join(parts) for parts in itertools.product(WHO, WHAT, WHEN)])
    np.savez(
        folder / "sentences.npz",
        input_ids=[row.ids for row in rows],
        attention_mask=[row.attention_mask for row in rows],
        token_type_ids=[row.type_ids for row in rows],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

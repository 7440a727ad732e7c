"""Turn a table of sentences into samples and labels for a text model.

    python benchmarks/tokenize_sentences.py sentences.tsv TOKENIZER -o sst2

The table has the columns "sentence" and "label". Writes sst2.npz and sst2.labels.npy.
"""

from __future__ import annotations

import argparse
import csv
from pathlib import Path

import numpy as np
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", type=Path)
    parser.add_argument("tokenizer", help="a Hugging Face model's name")
    parser.add_argument("-o", "--output", required=True)
    parser.add_argument("--length", type=int, help="to pad to; by default the longest sentence's")
    args = parser.parse_args()
    with args.table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.tokenizer)
    tokens = tokenizer(
        [row["sentence"] for row in rows],
        padding="max_length" if args.length else "longest",
        max_length=args.length,
        return_tensors="np",
    )
    np.savez(
        f"{args.output}.npz", input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"]
    )
    np.save(f"{args.output}.labels.npy", np.array([int(row["label"]) for row in rows]))


if __name__ == "__main__":
    main()

"""Runs the tokenizers library for Hone.

The arguments are the tokenizer's file, a file of items parted by NUL, their kind, and the least and
most tokens, or 0 to cut nothing. Items are "texts", files that are one text as a "whole", files of
"lines" or rows, or lists of "tokens". For each text it prints a JSON list of its ids, types and
mask, and for tokens a list of their text. Any other line is an error, whose fix follows a tab.
"""

import csv
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The columns that hold a text, or a pair of them.
COLUMNS = [
    ["sentence1", "sentence2"],
    ["premise", "hypothesis"],
    ["question", "context"],
    ["question", "sentence"],
    ["query", "passage"],
    ["text"],
    ["sentence"],
]


def texts_in(item: bytes, kind: str) -> Iterator[list[str]]:
    if kind == "texts":
        yield [item.decode()]
        return
    path = Path(os.fsdecode(item))
    ending = path.suffix.lower()
    with path.open(encoding="utf-8-sig", newline=None) as file:
        if kind == "whole":
            yield [file.read().strip()]
            return
        if ending == ".txt":
            yield from ([line.strip()] for line in file if line.strip())
            return
        rows = csv.reader(file, delimiter="\t" if ending == ".tsv" else ",", strict=True)
        header = [title.strip().lower() for title in next(rows, [])]
        names = next((names for names in COLUMNS if set(names) <= set(header)), None)
        if names is None:
            sys.exit(f"'{path}' has no column of texts among {header}\tname it 'text'")
        for row in filter(any, rows):
            if len(row) != len(header):
                sys.exit(
                    f"line {rows.line_num} of '{path}' has {len(row)} cells, and the header "
                    f"{len(header)}\tput a text that holds the separator in quotes"
                )
            yield [row[header.index(name)].strip() for name in names]


def open_tokenizer(path: Path, least: int, most: int) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        sys.exit(
            f"texts need the package tokenizers, which {sys.executable} lacks"
            "\tinstall it with pip, or name another Python in HONE_PYTHON"
        )
    settings = path.with_name("tokenizer_config.json")
    try:
        tokenizer = Tokenizer.from_file(str(path))
        config = json.loads(settings.read_bytes()) if settings.is_file() else {}
    except Exception as error:  # the library raises no narrower kind
        sys.exit(f"cannot read the tokenizer '{path}': {error}\tsave it again with transformers")
    # Its own limits are those of its last use before it was saved, so the model's come first.
    stored = (tokenizer.truncation or {}).get("max_length", most)
    longest = max(least, int(min(most, config.get("model_max_length", stored))))
    tokenizer.enable_truncation(longest) if most > 0 else tokenizer.no_truncation()
    token = config.get("pad_token") or config.get("eos_token") or ""
    filler = tokenizer.token_to_id(token["content"] if isinstance(token, dict) else token)
    if filler is None:
        filler = (tokenizer.padding or {}).get("pad_id", 0)
    tokenizer.enable_padding(length=least, pad_id=filler)
    return tokenizer


def main() -> None:
    source, listing, kind, least, most = sys.argv[1:]
    tokenizer = open_tokenizer(Path(source), int(least), int(most))
    csv.field_size_limit(2**31 - 1)
    for item in Path(listing).read_bytes().split(b"\0"):
        if kind == "tokens":
            print(json.dumps([tokenizer.decode(json.loads(item))]))
            continue
        name = item.decode(errors="replace")
        try:
            for texts in texts_in(item, kind):
                tokens = tokenizer.encode(*texts)
                print(json.dumps([tokens.ids, tokens.type_ids, tokens.attention_mask]))
        except UnicodeDecodeError as error:
            sys.exit(f"'{name}' is not in UTF-8: {error.reason}\tsave it in that encoding")
        except (csv.Error, OSError) as error:
            sys.exit(f"cannot read '{name}': {error}\tmend it, or save one text on each line")


if __name__ == "__main__":
    main()

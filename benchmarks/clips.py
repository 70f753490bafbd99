"""Shared by the benchmarks that decode each row of a manifest as one clip."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from causalturn.audio.decoding import read_audio
from causalturn.core.samples import Samples

_MAX_SECONDS = 18


def create_clip_parser(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("manifest", type=Path, help="A JSONL manifest with `audio_filepath` and `duration`.")
    parser.add_argument("--adapter", help="By default, the pretrained adapter.")
    parser.add_argument("--count", type=int, help=f"A random sample of the rows of at most {_MAX_SECONDS} s.")
    parser.add_argument("--json", action="store_true", help="Print one line.")
    return parser


def read_clips(manifest: Path, count: int | None, required_key: str) -> Iterator[tuple[dict[str, Any], Samples]]:
    """Yield a seeded sample of `count` rows that have `required_key`, each with its audio."""
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    if not (rows := [row for row in rows if row.get(required_key) and row["duration"] <= _MAX_SECONDS]):
        raise SystemExit(f"{manifest} has no row of at most {_MAX_SECONDS} s with `{required_key}`")
    Random(0).shuffle(rows)
    for row in rows[:count]:
        yield row, read_audio(manifest.parent / row["audio_filepath"])


def print_json(results: dict[str, Any], is_one_line: bool) -> None:
    print(json.dumps({key: round(value, 3) for key, value in results.items()}, indent=None if is_one_line else 1))

"""The accuracy of word times against a manifest whose rows have `words`.

    python benchmarks/word_times.py MANIFEST [--adapter DIRECTORY] [--count N] [--json]

Each row is decoded as one clip, as a turn's last step is. The words that equal the reference's are scored.
"""

import re
from difflib import SequenceMatcher

import numpy as np

from causalturn.inference.engine import DecodeRequest
from causalturn.inference.loading import load_engine
from causalturn.models.adapter_record import resolve_adapter_directory
from clips import create_clip_parser, print_json, read_clips

_TOLERANCES = (0.1, 0.2)


def normalize_word(word: str) -> str:
    return re.sub(r"\W", "", word.lower())


def main() -> None:
    parser = create_clip_parser(__doc__)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    engine = load_engine(resolve_adapter_directory(arguments.adapter), precision=arguments.precision)
    rows, errors = [], []
    for row, audio in read_clips(arguments.manifest, arguments.count, "words"):
        rows.append(row)
        (hypothesis,) = engine.decode([DecodeRequest(audio, return_words=True)])
        actual_texts = [normalize_word(word.word) for word in hypothesis.words]
        expected_texts = [normalize_word(word["word"]) for word in row["words"]]
        for block in SequenceMatcher(None, actual_texts, expected_texts, autojunk=False).get_matching_blocks():
            for offset in range(block.size):
                actual, expected = hypothesis.words[block.a + offset], row["words"][block.b + offset]
                errors += [actual.start - expected["start"], actual.end - expected["end"]]
    if not errors:
        parser.error("no timed word matches the reference: only Whisper gives word times")
    distances = np.abs(errors).round(3)
    results = {
        "recordings": len(rows),
        "reference_words": sum(len(row["words"]) for row in rows),
        "scored_words": len(errors) // 2,
        "median_error": float(np.median(distances)),
    } | {f"boundaries_within_{limit}": float(np.mean(distances <= limit)) for limit in _TOLERANCES}
    print_json(results, arguments.json)


if __name__ == "__main__":
    main()

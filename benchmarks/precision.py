"""The int8 engine against the fp32 one on a CPU: word errors, agreement and CPU time.

    python benchmarks/precision.py MANIFEST [--adapter DIRECTORY] [--count N] [--json]

Each row is decoded as one clip, with no draft. The engines alternate, so that both see the same load.
"""

import time
from collections import defaultdict

import numpy as np

from causalturn.core.wer import count_word_errors
from causalturn.inference.engine import DecodeRequest, Hypothesis, warm_up_engine
from causalturn.inference.loading import load_engine
from causalturn.models.adapter_record import resolve_adapter_directory
from causalturn.utils.allocator import retain_freed_memory
from clips import create_clip_parser, print_json, read_clips

_PRECISIONS = ("fp32", "int8")


def main() -> None:
    arguments = create_clip_parser(__doc__).parse_args()
    retain_freed_memory()
    engines = {name: load_engine(resolve_adapter_directory(arguments.adapter), "cpu", name) for name in _PRECISIONS}
    for engine in engines.values():
        warm_up_engine(engine)
    hypotheses: dict[str, list[Hypothesis]] = defaultdict(list)
    seconds, rows = dict.fromkeys(engines, 0.0), []
    for row, audio in read_clips(arguments.manifest, arguments.count, "text"):
        rows.append(row)
        for name, engine in engines.items():
            start_time = time.process_time()
            hypotheses[name] += engine.decode([DecodeRequest(audio, return_features=True)])
            seconds[name] += time.process_time() - start_time
    results = {"recordings": len(rows), "audio_seconds": sum(row["duration"] for row in rows)}
    for name in engines:
        counts = [count_word_errors(row["text"], item.text) for row, item in zip(rows, hypotheses[name], strict=True)]
        error_count, word_count = np.sum(counts, axis=0).tolist()
        results |= {"words": word_count, f"{name}_errors": error_count, f"{name}_cpu_seconds": seconds[name]}
    pairs = list(zip(*hypotheses.values(), strict=True))
    results["same_text"] = sum(first.text == second.text for first, second in pairs)
    results["mean_p_end_difference"] = np.mean([abs(first.p_end - second.p_end) for first, second in pairs])
    if pairs[0][0].forecast:
        distances = [np.abs(np.subtract(first.forecast, second.forecast)).sum() / 2 for first, second in pairs]
        results["mean_forecast_total_variation"] = np.mean(distances)
    print_json(results, arguments.json)


if __name__ == "__main__":
    main()

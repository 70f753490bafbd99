"""The latency of a streaming step on the Qwen3-ASR-0.6B shape with random weights.

    python benchmarks/decode.py [--json] [--streams 1 16 64]

Each stream speaks turns of 2 to 12 s, and decodes every 0.5 s as a session does: the transcript so far is a forced
prefix, except for its last five tokens, which are a draft. A logit bias forces a transcript of 3.3 tokens a second. A
step runs from samples on the host to `p_end`. All streams submit their step simultaneously, which is the worst case.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from causalturn.core.samples import seconds_to_samples
from causalturn.inference.engine import DecodeRequest, warm_up_engine
from causalturn.inference.static_engine import StaticEngine
from causalturn.inference.torch_engine import TorchEngine
from causalturn.models.adapter import cast_weights
from causalturn.models.backbone import Backbone
from causalturn.models.device import select_dtype
from causalturn.models.loading import load_backbone
from causalturn.models.qwen3_asr import Qwen3ASR
from causalturn.testing.corpora import WORDS
from plain_decoding import PlainDecoder, force_tokens
from workload import add_model_options, append_profile, measure_seconds, print_results, write_random_600m

STEP_SECONDS, TOKENS_PER_SECOND, ROLLBACK = 0.5, 3.3, 5
# The baselines are slow, so they run this fraction of the steps.
BASELINE_STEP_FRACTION = 0.2

type Step = tuple[DecodeRequest, list[int]]


def generate_steps(backbone: Backbone, seed: int, context_length: int) -> Iterator[Step]:
    """Yield one stream's requests, each with the tokens that it must generate."""
    rng = np.random.default_rng(seed)
    context = " ".join(rng.choice(WORDS, context_length))
    while True:
        step_count = int(rng.integers(4, 25))
        audio = rng.normal(0, 0.05, seconds_to_samples(step_count * STEP_SECONDS)).astype(np.float32)
        audio[: seconds_to_samples(STEP_SECONDS)] *= 2  # a turn is loudest at its start
        words = backbone.tokenize_plain(" " + " ".join(rng.choice(WORDS, 40)))
        previous: list[int] = []
        for index in range(1, step_count + 1):
            tokens = words[: int(index * STEP_SECONDS * TOKENS_PER_SECOND)]
            ending = [backbone.punctuation_ids[0], *backbone.marker_ids] if index == step_count else []
            prefix, draft = tuple(previous[:-ROLLBACK]), tuple(previous[-ROLLBACK:])
            request = DecodeRequest(audio[: seconds_to_samples(index * STEP_SECONDS)], context, prefix, draft)
            yield request, [*tokens, *ending, backbone.stop_id]
            previous = tokens


class Workload:
    """Batches of simultaneous steps, and the bias that forces their transcripts."""

    def __init__(self, backbone: Backbone, stream_count: int, step_count: int, context_length: int):
        # Each stream starts at a different phase of its first turn.
        streams = [
            list(islice(generate_steps(backbone, seed, context_length), seed % 24, seed % 24 + step_count))
            for seed in range(stream_count)
        ]
        self.batches = [[request for request, _ in steps] for steps in zip(*streams, strict=True)]
        biases = {id(request): force_tokens(tokens) for steps in streams for request, tokens in steps}
        self.create_bias = lambda request: biases[id(request)]

    def measure_latency(self, name: str, decode: Callable[[Sequence[DecodeRequest]], object]) -> dict[str, float]:
        decode(self.batches[-1])
        milliseconds = [1000 * measure_seconds(partial(decode, batch)) for batch in self.batches]
        return {f"{name}_p{percentile}_ms": float(np.percentile(milliseconds, percentile)) for percentile in (50, 95)}


def compute_features(engine: TorchEngine, requests: Sequence[DecodeRequest]) -> np.ndarray:
    """Return `Hypothesis.features` after the forced prefix of each of `requests`."""
    engine.create_bias = lambda _: force_tokens([engine.backbone.stop_id])
    hypotheses = engine.decode([replace(request, draft=(), return_features=True) for request in requests])
    return np.array([hypothesis.features for hypothesis in hypotheses])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument("--json", action="store_true", help="Print only the last line, which is JSON.")
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--steps", type=int, default=150, help="Steps per stream.")
    parser.add_argument("--context-words", type=int, default=0, help="The length of each stream's context.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        base = arguments.base or write_random_600m(Path(directory), [" " + " ".join(WORDS)], arguments.layers)
        backbone = load_backbone(base)
    if not isinstance(backbone, Qwen3ASR):
        parser.error("--base must be a Qwen3-ASR checkpoint")
    backbone.is_adapted = True
    eager_engine = TorchEngine(backbone)
    requests = Workload(backbone, max(arguments.streams), 1, arguments.context_words).batches[0]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected_features = compute_features(eager_engine, requests)
    cast_weights(backbone, select_dtype("auto", backbone.device))
    engine = StaticEngine(backbone)
    results: dict[str, Any] = {
        "precision": str(backbone.dtype),
        "warmup_seconds": measure_seconds(partial(warm_up_engine, engine)),
    }
    for name, measured_engine in (("static", engine), ("eager", eager_engine)):
        error = compute_features(measured_engine, requests) - expected_features
        results[f"{name}_error_vs_fp32"] = float(np.linalg.norm(error) / np.linalg.norm(expected_features))
    baseline_step_count = max(1, round(BASELINE_STEP_FRACTION * arguments.steps))
    for count in arguments.streams:
        arms = (("static", engine, arguments.steps), ("eager", eager_engine, baseline_step_count))
        for name, measured_engine, step_count in arms:
            workload = Workload(backbone, count, step_count, arguments.context_words)
            measured_engine.create_bias = workload.create_bias
            engine.clear_prefix_cache()
            results |= workload.measure_latency(f"{name}_{count}_streams", measured_engine.decode)
        if arguments.profile:
            engine.create_bias, batches = workload.create_bias, workload.batches[:10]
            title = f"{len(batches)} streaming steps of {count} streams"
            append_profile(arguments.profile, title, partial(list, map(engine.decode, batches)))
    workload = Workload(backbone, 1, baseline_step_count, 0)
    plain = PlainDecoder(backbone, workload.create_bias)
    results |= workload.measure_latency("generate_1_streams", lambda batch: plain.generate_tokens(batch[0]))
    print_results(results, arguments.json)


if __name__ == "__main__":
    main()

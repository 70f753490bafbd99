"""Replay speed against one `generate` call per step: with the pretrained adapter, and with the 0.6B shape.

    python benchmarks/replay.py [MANIFEST] [--json]

Both arms drive the same session with the same model and padding, and neither has a hypothesis cache. `generate`
runs in fp32, and the adapter in its default engine. The 0.6B shape has random weights, so a logit bias forces it to the
pretrained adapter's transcripts of the same steps.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from causalturn.core.events import Event
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.evaluation.conditions import Condition
from causalturn.inference.context_biasing import LogitBias
from causalturn.inference.engine import DecodeRequest, Hypothesis
from causalturn.inference.greedy_search import decode_greedy
from causalturn.inference.loading import add_forecast_heads, load_engine
from causalturn.models.adapter import load_merged_backbone
from causalturn.models.adapter_record import PRETRAINED_ADAPTER, read_policy
from causalturn.models.backbone import Backbone
from causalturn.models.loading import load_backbone
from causalturn.models.packed_linear import pack_for_inference
from causalturn.streaming.session import Session
from causalturn.streaming.session_runner import SessionRunner, select_nonempty_ends
from causalturn.streaming.stream import Stream
from causalturn.testing.engines import FunctionEngine
from plain_decoding import PlainDecoder, force_tokens
from workload import create_parser, load_recordings, print_results, write_random_600m

type DecodeFunction = Callable[[Sequence[DecodeRequest]], list[Hypothesis]]


def summarize_ends(events: Sequence[Event]) -> list[tuple[object, ...]]:
    return [(event.time, event.trigger, event.text) for event in select_nonempty_ends(events)]


def compare_replay(
    decode: DecodeFunction,
    decode_plain: DecodeFunction,
    plain: PlainDecoder,
    streams: Sequence[Samples],
    policy: Policy,
) -> dict[str, float]:
    """Time a batched replay with `decode`, against the time that `decode_plain` spends in `plain`."""
    for function in (decode, decode_plain):
        function([DecodeRequest(streams[0][:SAMPLE_RATE])])
    plain.seconds, start_time = 0, time.perf_counter()
    events_by_stream = SessionRunner(FunctionEngine(decode), policy).sweep(streams, [policy])
    seconds, matches = time.perf_counter() - start_time, Counter(same_ends=0, same_turn_count=0)
    for audio, (events,) in zip(streams, events_by_stream, strict=True):
        stream = Stream(FunctionEngine(decode_plain), Session(policy.copy_with(eager_threshold=None)), SAMPLE_RATE)
        ends, plain_ends = summarize_ends(events), summarize_ends(stream.feed(audio) + stream.close())
        matches.update(same_ends=ends == plain_ends, same_turn_count=len(ends) == len(plain_ends))
    timing = {"seconds": seconds, "plain_seconds": plain.seconds, "vs_plain": plain.seconds / seconds}
    return {"recordings": len(streams), **matches, **timing}


class ReferenceTranscripts:
    """The hypotheses of `decode`, cached by request, for a model with random weights to reproduce."""

    def __init__(self, decode: DecodeFunction):
        self._decode = decode
        self._hypotheses: dict[tuple[bytes, bool], Hypothesis] = {}

    def get_hypothesis(self, request: DecodeRequest) -> Hypothesis:
        if (key := (request.audio.tobytes(), request.return_features)) not in self._hypotheses:
            (self._hypotheses[key],) = self._decode(
                [DecodeRequest(request.audio, return_features=request.return_features)]
            )
        return self._hypotheses[key]

    def create_bias(self, backbone: Backbone, request: DecodeRequest) -> LogitBias:
        return force_tokens(backbone.tokenize_target(self.get_hypothesis(request).marked_text))

    def replace_tokens(self, backbone: Backbone, request: DecodeRequest, tokens: tuple[int, ...]) -> Hypothesis:
        """Return the reference hypothesis, with its probabilities and the `tokens` of `backbone`."""
        return replace(
            self.get_hypothesis(request),
            tokens=tokens,
            word_token_count=backbone.count_word_tokens(tokens),
            marked_text=backbone.detokenize(tokens),
        )


def compare_600m_replay(
    base: str, reference: ReferenceTranscripts, streams: Sequence[Samples], policy: Policy
) -> dict[str, float]:
    plain_backbone, packed_backbone = load_backbone(base), pack_for_inference(load_backbone(base))
    plain_backbone.is_adapted = packed_backbone.is_adapted = True
    plain = PlainDecoder(plain_backbone, partial(reference.create_bias, plain_backbone))

    def decode(requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        hypotheses = decode_greedy(
            packed_backbone, requests, create_bias=partial(reference.create_bias, packed_backbone)
        )
        pairs = zip(requests, hypotheses, strict=True)
        return [reference.replace_tokens(packed_backbone, request, hypothesis.tokens) for request, hypothesis in pairs]

    def decode_plain(requests: Sequence[DecodeRequest]) -> list[Hypothesis]:
        return [
            reference.replace_tokens(plain_backbone, request, plain.generate_tokens(request)) for request in requests
        ]

    reference_engine = FunctionEngine(lambda requests: [reference.get_hypothesis(request) for request in requests])
    for audio in streams:  # fills the reference's cache outside the timed regions
        Stream(reference_engine, Session(policy), SAMPLE_RATE).feed(audio)
    return compare_replay(decode, decode_plain, plain, streams, policy)


def main() -> None:
    parser, has_gpu = create_parser(__doc__), torch.cuda.is_available()
    parser.add_argument("--count", type=int, default=48, help="Recordings for the pretrained adapter.")
    parser.add_argument("--qwen-count", type=int, default=16 if has_gpu else 8, help="Recordings for the 0.6B shape.")
    parser.add_argument("--layers", type=int, help="Fewer layers for the 0.6B shape.")
    parser.add_argument("--precision", default="auto", help="Of the pretrained adapter's engine.")
    arguments = parser.parse_args()
    engine = load_engine(PRETRAINED_ADAPTER, precision=arguments.precision)
    plain, policy = PlainDecoder(load_merged_backbone(PRETRAINED_ADAPTER)), read_policy(PRETRAINED_ADAPTER)
    with TemporaryDirectory() as directory:
        recordings = load_recordings(arguments.manifest, arguments.count, Path(directory))
        streams = [Condition("clean").render_stream(recording) for recording in recordings]
        plain_engine = add_forecast_heads(FunctionEngine(plain.decode), PRETRAINED_ADAPTER)
        results = compare_replay(engine.decode, plain_engine.decode, plain, streams, policy)
        if qwen_streams := streams[: arguments.qwen_count]:
            reference = ReferenceTranscripts(engine.decode)
            texts = [reference.get_hypothesis(DecodeRequest(audio[: 20 * SAMPLE_RATE])).text for audio in qwen_streams]
            base = write_random_600m(Path(directory), texts, arguments.layers)
            qwen_results = compare_600m_replay(base, reference, qwen_streams, policy)
            results = {f"qwen_{key}": value for key, value in qwen_results.items()} | results
    print_results(results, arguments.json)


if __name__ == "__main__":
    main()

"""Endpointing and digit errors on dictated numbers."""

from collections.abc import Iterator, Sequence

from causalturn.core.timeline import Timeline
from causalturn.core.wer import count_word_errors
from causalturn.evaluation.measures import Measure, measure_proportion, measure_ratio
from causalturn.evaluation.probes.runner import join_transcripts, stream_recordings
from causalturn.streaming.session_runner import SessionRunner

#: An end is on time within this range of latencies from the end of the last digit, and premature before it.
_MIN_LATENCY, _MAX_LATENCY = -0.3, 1.75


def probe_numbers(runner: SessionRunner, kind: str, numbers: Sequence[Timeline]) -> Iterator[Measure]:
    """Measure `numbers`, which each hold one number. `kind`, such as "phone" or "slow_card", names the measures."""
    noun = f"{kind.replace('_', ' ')} number"
    premature_counts, on_time, digit_errors = [], [], []
    for number, ends in zip(numbers, stream_recordings(runner, numbers, f"{noun}s"), strict=True):
        speech_end = number.words[-1].end
        premature_counts.append((sum(end.time - speech_end < _MIN_LATENCY for end in ends), 1))
        on_time.append(
            any(_MIN_LATENCY <= end.time - speech_end <= _MAX_LATENCY and end.trigger == "model" for end in ends)
        )
        digit_errors.append(count_word_errors(number.text, join_transcripts(ends)))
    yield measure_ratio(f"{kind}_premature", f"Premature ends per {noun}", "lower", premature_counts, is_share=False)
    yield measure_proportion(f"{kind}_on_time", f"{noun.capitalize()}s ended on time by the model", "higher", on_time)
    yield measure_ratio(f"{kind}_digit_errors", f"Digit errors in {noun}s", "lower", digit_errors)

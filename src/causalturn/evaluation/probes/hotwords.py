"""Recognition of rare words, with and without a hotword list that also holds distractors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from causalturn.core.timeline import Timeline
from causalturn.core.wer import normalize_transcript
from causalturn.evaluation.measures import Measure, measure_proportion, measure_ratio
from causalturn.evaluation.probes.runner import transcribe_recordings
from causalturn.streaming.session_runner import SessionRunner

HOTWORD_LIST_LENGTH = 20
PRECEDING_SPEECH_SECONDS = 12.0


@dataclass(frozen=True)
class HotwordCase:
    #: Its context lists `spoken` and `distractors`.
    recording: Timeline
    spoken: Sequence[str]
    distractors: Sequence[str]


def probe_hotwords(
    runner: SessionRunner, cases: Sequence[HotwordCase], delayed_cases: Sequence[HotwordCase]
) -> Iterator[Measure]:
    """Measure `cases` with and without their lists, and `delayed_cases`, which start with other speech, with theirs."""
    unprompted_cases = [replace(case, recording=replace(case.recording, context="")) for case in cases]
    delayed_title = f"with that list, after {PRECEDING_SPEECH_SECONDS:g} s of other speech"
    for key, title, group in (
        ("without_hotwords", "with no list", unprompted_cases),
        ("with_hotwords", f"with a list of {HOTWORD_LIST_LENGTH}", cases),
        ("with_hotwords_later", delayed_title, delayed_cases),
    ):
        if not group:
            continue
        texts = transcribe_recordings(runner, [case.recording for case in group], "Hotwords")
        pairs = list(zip(group, texts, strict=True))
        misses = [
            (len(case.spoken) - count_occurring_words(case.spoken, text), len(case.spoken)) for case, text in pairs
        ]
        yield measure_ratio(f"misses_{key}", f"Rare words missed {title}", "lower", misses)
        if group is not unprompted_cases:
            has_distractor = [
                count_occurring_words(case.distractors, text)
                > count_occurring_words(case.distractors, case.recording.text)
                for case, text in pairs
            ]
            yield measure_proportion(
                f"distractors_{key}", f"Recordings with a distractor written {title}", "lower", has_distractor
            )


def count_occurring_words(words: Sequence[str], text: str) -> int:
    """Count the entries of `words` that occur in `text`, after normalizing both."""
    padded_text = f" {' '.join(normalize_transcript(text))} "
    return sum(f" {' '.join(normalize_transcript(word))} " in padded_text for word in words)

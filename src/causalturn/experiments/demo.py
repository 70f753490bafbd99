"""A first look at an adapter: it streams one synthetic turn that has a pause."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from causalturn.core.events import Event
from causalturn.core.samples import Samples
from causalturn.core.splicing import concatenate_timelines, slice_words
from causalturn.core.timeline import Timeline, split_at_gaps
from causalturn.evaluation.conditions import Condition
from causalturn.streaming.endpointer import Endpointer
from data_synth.augmentation import wrap_as_single_turn
from data_synth.voices import VOICES, Voice

_QUESTION = "What is your phone number?"
_ANSWER = "My number is four one five, five five five, two three six eight."
_WORDS_BEFORE_PAUSE = 6
_PAUSE_SECONDS = 1.0
_MARGIN_SECONDS = 0.1
_MIN_REPORTED_GAP_SECONDS = 0.5


def run_demo(adapter: str | None) -> list[str]:
    """Stream the turn to `adapter`, and return a line for each phrase, pause and end."""
    timeline, audio = _synthesize_turn()
    ends = [event for event in Endpointer(adapter).transcribe(audio, _QUESTION) if event.event == "end"]
    return [f'The agent asks "{_QUESTION}", and a synthetic voice answers.', *format_turn(timeline, ends)]


def format_turn(timeline: Timeline, ends: Sequence[Event]) -> list[str]:
    """Return a line for each phrase and pause of `timeline` and for each of `ends`, in order of time."""
    phrases = split_at_gaps(timeline.words, _MIN_REPORTED_GAP_SECONDS)
    entries = [(words[0].start, "speech", " ".join(word.text for word in words)) for words in phrases]
    for previous, following in pairwise(phrases):
        start, stop = previous[-1].end, following[0].start
        outcome = "ends" if any(start <= end.time <= stop for end in ends) else "holds"
        entries.append((start, "pause", f"{stop - start:.1f} s of silence: the adapter {outcome} the turn"))
    for end in ends:
        delay = end.time - max((word.end for word in timeline.words if word.end <= end.time), default=0)
        entries.append((end.time, "end", f'"{end.text}", {delay:.2f} s after the last word ({end.trigger})'))
    return [f"{time:6.2f} s  {kind:6}  {text}" for time, kind, text in sorted(entries)]


def _synthesize_turn() -> tuple[Timeline, Samples]:
    with TemporaryDirectory() as directory:
        speech = Voice(VOICES["test"][0], Path(directory)).synthesize_speech(_ANSWER)
        prefix, suffix = (
            slice_words(speech, start, stop, _MARGIN_SECONDS, _MARGIN_SECONDS)
            for start, stop in ((0, _WORDS_BEFORE_PAUSE), (_WORDS_BEFORE_PAUSE, len(speech.words)))
        )
        timeline = wrap_as_single_turn(concatenate_timelines(prefix, suffix, _PAUSE_SECONDS), np.random.default_rng(0))
        return timeline, Condition("clean").render_stream(timeline)

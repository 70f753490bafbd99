"""The silence-append intervention: turns are decoded as a corpus cuts them, and again with trailing silence."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import Samples, seconds_to_samples
from causalturn.core.timeline import Timeline
from causalturn.evaluation.measures import Measure, measure_proportion
from causalturn.evaluation.probes.turn_clips import slice_turns
from causalturn.inference.engine import DecodeRequest, Engine, decode_in_batches
from causalturn.labeling.markers import END_MARKER, has_end_marker
from causalturn.utils.statistics import sample_with_seed

_LEADING_SECONDS, _TRAILING_SECONDS = 0.3, 0.05
_APPENDED_SECONDS = 1.0
_ROOM_TONE_SECONDS = 3.0
_MIN_CLIP_SECONDS, _MAX_CLIP_SECONDS = 0.05, 20.0


def run_silence_intervention(engine: Engine, recordings: Sequence[Timeline], count: int) -> list[Measure]:
    """Measure how often `engine` writes an end marker on four variants of `count` turns of `recordings`."""
    turns = [
        turn
        for recording in recordings
        for turn in slice_turns(recording, _LEADING_SECONDS, _TRAILING_SECONDS, _MAX_CLIP_SECONDS)
    ]
    clips = sample_with_seed(turns, count)
    if not clips:
        return []

    def decode_texts(audios: Iterable[Samples]) -> list[str]:
        return [hypothesis.marked_text for hypothesis in decode_in_batches(engine, map(DecodeRequest, audios))]

    def detect_ends(timelines: Iterable[Timeline]) -> list[bool]:
        return list(map(has_end_marker, decode_texts(map(render_timeline, timelines))))

    clip_ends = detect_ends(clips)
    appended_ends = detect_ends(replace(clip, duration=clip.duration + _APPENDED_SECONDS) for clip in clips)
    mid_speech_ends = detect_ends(map(_cut_in_middle_word, clips))
    silence_markers = [END_MARKER in text for text in decode_texts(map(_render_room_tone, clips))]
    return [
        measure_proportion("clip_recall", "Turns ended, cut at the last word", None, clip_ends),
        measure_proportion("appended_recall", "Turns ended, with 1 s of room tone added", "higher", appended_ends),
        measure_proportion("mid_speech_fires", "Turns ended, cut halfway", "lower", mid_speech_ends),
        measure_proportion("silence_markers", "Room tone with a marker, with no gate", "lower", silence_markers),
    ]


def _cut_in_middle_word(clip: Timeline) -> Timeline:
    word = clip.words[(len(clip.words) - 1) // 2]
    return clip.until(max((word.start + word.end) / 2, _MIN_CLIP_SECONDS))


def _render_room_tone(clip: Timeline) -> Samples:
    audio = render_timeline(replace(clip, duration=clip.duration + _ROOM_TONE_SECONDS))
    return audio[-seconds_to_samples(_ROOM_TONE_SECONDS) :]

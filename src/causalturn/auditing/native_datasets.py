"""Observations of a pool's examples, computed from their timelines. No audio is rendered."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from causalturn.auditing.findings import Clip
from causalturn.auditing.observations import Observation, judge_by_consensus
from causalturn.core.timeline import TIME_TOLERANCE, Timeline, Word
from causalturn.core.turns import EAGER_SILENCE_SECONDS, END_SILENCE_SECONDS
from causalturn.data.pool import Example, PoolRecord, Split
from causalturn.labeling.labeler import LabelingRules
from causalturn.labeling.markers import END_MARKER, has_end_marker, strip_markers, strip_token_breaks
from causalturn.labeling.registry import Labeler, get_labeler
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import compute_file_hash, compute_fingerprint
from causalturn.utils.parallel import map_in_processes

# This judge accepts any words, so it suppresses no marker that could depend on the future.
_PERMISSIVE_RULES = LabelingRules(lambda words, context: True)


def observe_split(split: Split, name: str, record: PoolRecord) -> list[Observation]:
    """Observe each example of `split`, which is the split `name` of the pool that `record` describes."""
    patterns, has_judge = list(record.patterns.values()), record.settings.get("judge") != "none"
    if unknown := set(split.get_column("schema")) - set(record.labelers):
        raise InputError(f"{split.location} is damaged: pool.json has no labeler for the schema '{min(unknown)}'")

    @cache
    def get_content_hash(path: str) -> str:
        if identity := record.audio_files.get(path):
            return identity.hash
        return compute_file_hash(path) if Path(path).is_file() else path

    def observe_example(index: int) -> Observation:
        example = split[index]
        prefix, target = example.timeline.until(example.cut), strip_token_breaks(example.target)
        silence_seconds = example.cut - max((word.end for word in prefix.words), default=0) + TIME_TOLERANCE
        # A word in progress is not written, so the target may end with the previous turn's marker.
        has_resumed = bool(prefix.words) and not prefix.words[-1].text and has_end_marker(target)
        is_ambiguous = has_resumed or EAGER_SILENCE_SECONDS <= silence_seconds < END_SILENCE_SECONDS
        has_end_silence = None if is_ambiguous else silence_seconds >= END_SILENCE_SECONDS
        has_final_marker = has_end_marker(target) and not has_resumed
        pause_count = sum(
            word.start - previous.end + TIME_TOLERANCE >= END_SILENCE_SECONDS
            for previous, word in pairwise(prefix.words)
        )
        inner_marker_count = target.count(END_MARKER) - has_final_marker
        labeler = get_labeler(record.labelers[example.schema])
        location = f"{name} row {index} ({example.schema}, from {example.timeline.id})"
        return Observation(
            Clip(location=location, text=target, row=(name, index)),
            example.context,
            duration=example.cut,
            audio_hash=compute_fingerprint(prefix.spans, prefix.room, prefix.fill_gaps, example.cut),
            has_end_silence=has_end_silence,
            has_premature_marker=(has_final_marker and not has_end_silence) or inner_marker_count > pause_count,
            has_digital_silence=bool(has_end_silence) and not (prefix.fill_gaps or prefix.room.noise_level),
            is_complete=judge_by_consensus(target, example.context, has_end_silence, patterns) if has_judge else None,
            has_speech=bool(prefix.words),
            speaker=example.timeline.speaker,
            source=example.timeline.source,
            depends_on_future=bool(strip_markers(target)) and _depends_on_future(example, labeler),
            speech_keys=tuple(_iterate_speech_keys(example.timeline, get_content_hash)),
        )

    return list(map_in_processes(observe_example, range(len(split)), f"Auditing {name}"))


def _iterate_speech_keys(timeline: Timeline, get_content_hash: Callable[[str], str]) -> Iterator[Hashable]:
    """Yield the hash of the first recording, and each word's file content, channel and midpoint in that file."""
    if timeline.words and timeline.audio_hash:
        yield timeline.audio_hash
    for word in timeline.words:
        midpoint = (word.start + word.end) / 2
        for span in timeline.spans:
            if span.at <= midpoint < span.at + span.duration:
                yield get_content_hash(span.path), span.channel, round(span.offset + midpoint - span.at, 1)


def _depends_on_future(example: Example, labeler: Labeler) -> bool:
    """Label `example` under two futures, one in which the speaker stops and one in which the speaker continues."""
    timeline, cut = example.timeline, example.cut
    started_words = tuple(word for word in timeline.words if word.start < cut - TIME_TOLERANCE)
    next_onset = max(cut, *(word.end for word in started_words)) + 0.01
    stopping_target, continuing_target = (
        labeler.generate_target(replace(timeline, words=words, turn_ends=None), cut, example.context, _PERMISSIVE_RULES)
        for words in (started_words, (*started_words, Word("and", next_onset, next_onset + 0.2)))
    )
    return stopping_target != continuing_target

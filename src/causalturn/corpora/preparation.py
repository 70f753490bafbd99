"""Converts manifest rows to timelines. All checks that need no model run before any model is loaded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from enum import StrEnum, auto
from typing import Any

import numpy as np

from causalturn.audio.decoding import read_audio, read_blocks
from causalturn.core.language import ENGLISH
from causalturn.core.samples import db_to_amplitude
from causalturn.core.timeline import Span, Timeline, Word
from causalturn.corpora import word_timing
from causalturn.corpora.audio_checks import CACHE_VERSION, AudioScan, locate_isolated_word, scan_audio
from causalturn.corpora.config import Source, WordClock
from causalturn.corpora.manifest import Manifest, Row
from causalturn.corpora.sides import resolve_sides
from causalturn.corpora.splits import has_stated_splits, select_recordings
from causalturn.corpora.word_times import (
    MAX_OVERHANG_SECONDS,
    build_timeline_from_row,
    distribute_tokens,
    find_two_sided_calls,
    get_call_id,
    infer_word_clock,
    mark_speaker_changes,
    split_spoken_tokens,
)
from causalturn.utils.cache import get_or_compute
from causalturn.utils.errors import InputError
from causalturn.utils.fingerprints import get_file_stamp
from causalturn.utils.hub import get_model_identity
from causalturn.utils.logging import log_message, track_progress

# A speech run is crosstalk if the other side's speech covers this fraction of it, and is this much louder.
_MIN_CROSSTALK_OVERLAP, _MAX_CROSSTALK_GAIN = 0.8, db_to_amplitude(-15)


class _Timing(StrEnum):
    """The source of a row's word times."""

    STATED = auto()
    AMPLITUDE = auto()
    ALIGNMENT = auto()
    VAD = auto()
    TRANSCRIPTION = auto()


@dataclass(eq=False)
class _Recording:
    """A row during preparation. Each step updates `timeline`."""

    location: str
    row: Row
    timeline: Timeline
    timing: _Timing = _Timing.STATED
    scan: AudioScan | None = None
    is_timed: bool = False
    is_valid: bool = True
    #: The RMS of each speech run, if the timing is by VAD.
    run_levels: Sequence[float] = ()


def prepare_timelines(manifest: Manifest, source: Source, language: str = ENGLISH) -> list[Timeline]:
    """Return the timelines of `manifest` that `source` selects, and account for every unused input in `manifest`.

    The result is as if all sides were paired, their turns derived, and the recordings then grouped, split, filtered
    and sampled. Audio is decoded and aligned only where that result depends on it. The speech is in `language`.
    """
    return _Preparation(manifest, source, language).run()


class _Preparation:
    def __init__(self, manifest: Manifest, source: Source, language: str):
        self._manifest, self._source, self._language = manifest, source, language
        for location, first_location in manifest.find_duplicates().items():
            manifest.excluded["repeats an earlier row"].append(f"{location} (as {first_location})")
            del manifest.rows[location]
        resolve_sides(manifest)
        clock = infer_word_clock(manifest, source.word_clock)
        self._two_sided_calls = find_two_sided_calls([*manifest.rows.values(), *manifest.context_rows])
        self._recordings: list[_Recording] = []
        self._sides_by_call: dict[str, list[_Recording]] = defaultdict(list)
        for location, row in manifest.rows.items():
            with manifest.skip_on_error(location):
                recording = self._create_recording(location, row, clock)
                self._recordings.append(recording)
                self._validate_row(recording)
        for recording in [
            *self._recordings,
            *(self._create_recording("", row, clock) for row in manifest.context_rows),
        ]:
            if recording.timeline.call:
                self._sides_by_call[recording.timeline.call].append(recording)

    def run(self) -> list[Timeline]:
        self._check_skipped_limit()
        if self._source.split and not has_stated_splits([recording.timeline for recording in self._recordings]):
            self._scan_recordings(self._recordings)  # The split depends on the audio hashes.
        candidates = self._select_candidates()
        count = self._source.count or len(candidates)
        selected: list[_Recording] = []
        # A recording that turns out to be invalid is replaced by the next candidate.
        while batch := candidates[: count - len(selected)]:
            candidates = candidates[len(batch) :]
            partners = [side for side in self._list_call_sides(batch) if side.timing != _Timing.STATED]
            required = list(dict.fromkeys(batch + partners))
            self._scan_recordings(required)
            self._time_recordings(required)
            selected += (recording for recording in batch if recording.is_valid)
        self._manifest.report_skipped(self._count_valid_recordings() if selected else 0)
        timelines = self._derive_turns(selected)
        return [timelines[recording] for recording in self._recordings if recording in timelines]

    def _create_recording(self, location: str, row: Row, clock: WordClock) -> _Recording:
        timeline = build_timeline_from_row(row, clock, self._source.one_turn)
        call = get_call_id(row) if get_call_id(row) in self._two_sided_calls else ""
        split = self._manifest.speaker_splits.get(row.speaker, "")
        timeline = replace(timeline, call=call, split=split, language=self._language)
        return _Recording(location, row, timeline, is_valid=False)

    def _validate_row(self, recording: _Recording) -> None:
        row, source = recording.row, self._source
        if not (path := self._manifest.resolve_audio_path(row)).is_file():
            raise InputError(f"{path}: no such file")
        has_text = any(map(split_spoken_tokens, (row.text, *(segment.text for segment in row.segments))))
        if self._manifest.has_isolated_words and (has_text or recording.timeline.words):
            recording.timing = _Timing.AMPLITUDE
        elif recording.timeline.words:
            recording.timing = _Timing.STATED
        elif has_text:
            recording.timing = _Timing.ALIGNMENT
        elif source.vad:
            recording.timing = _Timing.VAD
        elif source.transcribe or self._manifest.is_untranscribed:
            recording.timing = _Timing.TRANSCRIPTION
        else:
            raise InputError(f"{row.audio_filepath} has no text")
        span = Span(str(path), row.offset, recording.timeline.duration, channel=row.channel)
        recording.timeline, recording.is_valid = replace(recording.timeline, spans=(span,)), True

    def _count_valid_recordings(self) -> int:
        return sum(recording.is_valid for recording in self._recordings)

    def _check_skipped_limit(self) -> None:
        self._manifest.check_skipped_limit(self._count_valid_recordings())

    def _select_candidates(self) -> list[_Recording]:
        recordings = [recording for recording in self._recordings if recording.is_valid]
        selection = select_recordings([recording.timeline for recording in recordings], self._source)
        side = self._source.side
        for call in selection.calls_without_side:
            # A side that is invalid or has no audio is already accounted for.
            if all(other.timeline.side.lower() != side.lower() for other in self._sides_by_call.get(call, ())):
                self._manifest.excluded[f"no side is called '{side}'"].append(call)
        return [recordings[index] for index in selection.indices]

    def _list_call_sides(self, recordings: Sequence[_Recording]) -> list[_Recording]:
        calls = dict.fromkeys(recording.timeline.call for recording in recordings)
        return [side for call in calls for side in self._sides_by_call.get(call, ())]

    def _scan_recordings(self, recordings: Sequence[_Recording]) -> None:
        pending = [recording for recording in recordings if recording.is_valid and not recording.scan]
        for recording in track_progress(pending, f"Checking {self._manifest.path.name}"):
            recording.is_valid = False
            with self._manifest.skip_on_error(recording.location):
                _scan_recording(recording)
                recording.is_valid = True
        self._check_skipped_limit()

    def _time_recordings(self, recordings: Sequence[_Recording]) -> None:
        pending = [recording for recording in recordings if recording.is_valid and not recording.is_timed]
        if self._language != ENGLISH and any(recording.timing != _Timing.VAD for recording in pending):
            log_message(f"the aligner is an English model, so word times in '{self._language}' are approximate")
        for recording in track_progress(pending, f"Timing the words of {self._manifest.path.name}"):
            recording.is_valid = False
            with self._manifest.skip_on_error(recording.location):
                for error in _time_recording(recording, self._source.transcriber):
                    self._manifest.excluded["not aligned"].append(f"{recording.timeline.id} {error}")
                recording.is_valid = True
        self._check_skipped_limit()

    def _derive_turns(self, selected: Sequence[_Recording]) -> dict[_Recording, Timeline]:
        recordings = list(dict.fromkeys([*selected, *self._list_call_sides(selected)]))
        sides = [(recording.row, self._get_spoken_timeline(recording)) for recording in recordings]
        return dict(zip(selected, mark_speaker_changes(sides), strict=False))

    def _get_spoken_timeline(self, recording: _Recording) -> Timeline:
        """Return the timeline with the best available word times, since even an invalid side marks turn ends."""
        timeline = recording.timeline
        if recording.run_levels and timeline.call:
            return _remove_crosstalk(recording, self._sides_by_call[timeline.call])
        if timeline.words:
            return timeline
        words = (
            word
            for segment in recording.row.segments
            for word in distribute_tokens(split_spoken_tokens(segment.text), segment.start, segment.end)
        )
        return replace(timeline, words=tuple(words))


def _get_audio_key(recording: _Recording) -> tuple[object, ...]:
    row = recording.row
    return CACHE_VERSION, get_file_stamp(recording.timeline.spans[0].path), row.channel, row.offset, row.duration


def _clip_words(words: Sequence[Sequence[Any]], duration: float) -> tuple[Word, ...]:
    return tuple(Word(text, min(start, duration), min(end, duration)) for text, start, end in words)


def _scan_recording(recording: _Recording) -> None:
    """Decode the row's audio once, validate it and store its measurements. This completes a row with timed words."""
    row, timeline = recording.row, recording.timeline
    audio_range = (timeline.spans[0].path, row.channel, row.offset, row.duration)
    is_isolated_word = recording.timing == _Timing.AMPLITUDE

    def measure_audio() -> tuple[AudioScan, list[tuple[Any, ...]]]:
        if not is_isolated_word:
            return scan_audio(read_blocks(*audio_range), timeline.words), list(map(astuple, timeline.words))
        word = locate_isolated_word(samples := read_audio(*audio_range), row.text)
        return scan_audio([samples], [word]), [astuple(word)]

    key = (*_get_audio_key(recording), row.text if is_isolated_word else timeline.words)
    values, words = get_or_compute("scans", key, measure_audio)
    scan, name = AudioScan(*values), row.audio_filepath
    if timeline.duration > scan.duration + MAX_OVERHANG_SECONDS:
        raise InputError(f"{name} holds {scan.duration:.2f} s where the row needs {timeline.duration:g} s")
    if not scan.peak_to_peak or (words and not scan.level):
        raise InputError(f"{name} holds no speech")
    if scan.misplaced_word_count:
        raise InputError(f"the words do not fit {name}: {scan.misplaced_word_count} of {len(words)} lie on silence")
    if recording.timing == _Timing.ALIGNMENT:
        _validate_text_range(row, scan.duration)
    recording.scan, recording.is_timed = scan, bool(words)
    recording.timeline = replace(
        timeline,
        duration=scan.duration,
        level=scan.level,
        words=_clip_words(words, scan.duration),
        spans=(replace(timeline.spans[0], duration=scan.duration),),
        audio_hash=scan.audio_hash,
    )


def _validate_text_range(row: Row, duration: float) -> None:
    if not row.segments:
        word_timing.check_alignment_duration(duration)
    elif 2 * (late_count := sum(segment.start >= duration for segment in row.segments)) > len(row.segments):
        raise InputError(
            f"{row.audio_filepath} holds {duration:.2f} s, and {late_count} of its {len(row.segments)} segments "
            "start later: times must be in seconds"
        )


def _time_recording(recording: _Recording, transcriber: str) -> list[str]:
    """Time the words of a scanned recording with a model. Return a message for each segment that failed."""
    row, timeline, timing = recording.row, recording.timeline, recording.timing
    peak_to_peak = recording.scan.peak_to_peak if recording.scan else 0
    transcriber = transcriber if timing == _Timing.TRANSCRIPTION else ""

    def compute_times() -> tuple[float, list[tuple[Any, ...]], list[float], Sequence[str]]:
        audio, run_levels = word_timing.RowAudio(timeline.spans[0]), []
        if timing == _Timing.TRANSCRIPTION:
            words, errors = word_timing.transcribe_speech(audio, peak_to_peak, transcriber, timeline.language)
        elif timing == _Timing.VAD:
            words, errors = word_timing.detect_speech(audio, peak_to_peak if timeline.call else None)
            run_levels = [float(audio.read(word.start, word.end).std()) for word in words]
        elif row.segments:
            words, errors = word_timing.align_segments(audio, row.segments)
        else:
            words, errors = word_timing.align_text(audio, row.text)
        return scan_audio(audio.read_chunks(), words).level, list(map(astuple, words)), run_levels, errors

    model_identity = transcriber and (get_model_identity(transcriber), timeline.language)
    key = (*_get_audio_key(recording), timing, row.text, row.segments, model_identity, bool(timeline.call))
    level, words, run_levels, errors = get_or_compute("word-times", key, compute_times)
    if errors and not any(text for text, _, _ in words):
        raise InputError(f"no segment of {row.audio_filepath} could be aligned; the first is the {errors[0]}")
    if not level:
        raise InputError(f"{row.audio_filepath} holds no speech")
    recording.timeline = replace(
        timeline, level=level, words=_clip_words(words, timeline.duration), transcriber=transcriber
    )
    recording.is_timed, recording.run_levels = True, run_levels
    return errors


def _remove_crosstalk(recording: _Recording, sides: Sequence[_Recording]) -> Timeline:
    """Drop the speech runs of `recording` that are only the echo of another of the call's `sides`."""
    other_runs = [
        (*astuple(run.shift_by(side.row.offset + side.row.clock_offset))[1:], level)
        for side in sides
        if side is not recording
        for run, level in zip(side.timeline.words, side.run_levels, strict=False)
    ]
    starts, ends, levels = np.reshape(other_runs, (-1, 3)).T
    shift, words = recording.row.offset + recording.row.clock_offset, []
    for run, level in zip(recording.timeline.words, recording.run_levels, strict=True):
        overlaps = np.maximum(0, np.minimum(ends, run.end + shift) - np.maximum(starts, run.start + shift))
        if overlaps[level < _MAX_CROSSTALK_GAIN * levels].sum() < _MIN_CROSSTALK_OVERLAP * (run.end - run.start):
            words.append(run)
    return replace(recording.timeline, words=tuple(words) or recording.timeline.words)

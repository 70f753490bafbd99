"""Scores any system's event log against a manifest of timed words. No audio is opened."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from statistics import median

from causalturn.core.events import Event, EventLog, read_event_logs
from causalturn.core.timeline import Timeline
from causalturn.core.turns import find_silences
from causalturn.corpora.config import Source
from causalturn.corpora.formats.registry import read_manifest
from causalturn.corpora.manifest import Row
from causalturn.corpora.word_times import (
    build_timeline_from_row,
    format_channel_suffix,
    infer_word_clock,
    mark_speaker_changes,
)
from causalturn.evaluation.metrics import Scores
from causalturn.evaluation.results import LogScore, OperatingPoint, SweepScore, UnreachedPoint
from causalturn.evaluation.scorer import Reference, score_events
from causalturn.evaluation.selection import SettingSelector
from causalturn.utils.errors import InputError

#: A recording's `audio_filepath` and channel.
RecordingKey = tuple[str, int | None]
# Limits that distinguish seconds from milliseconds. A manifest need not state durations, so an end may be later than
# its recording's known duration: by a margin for most ends of a log, or by a ratio for most ends of one recording.
_MAX_MEDIAN_WORD_SECONDS = 60
_OVERRUN_MARGIN_SECONDS = 60
_MAX_OVERRUN_RATIO = 200


class ManifestScorer:
    """Scores logs against the manifest of `source`. Its rows are joined into one recording per file and channel."""

    def __init__(self, source: Source):
        manifest = read_manifest(Path(source.path))
        manifest.reject_duplicates()
        word_durations = [word.end - word.start for row in manifest.rows.values() for word in row.words]
        if word_durations and median(word_durations) > _MAX_MEDIAN_WORD_SECONDS:
            raise InputError(
                f"the median word in {manifest.path} lasts {median(word_durations):g} s: "
                "word times must be in seconds, not milliseconds"
            )
        clock = infer_word_clock(manifest, source.word_clock)
        segments: dict[RecordingKey, list[tuple[Row, Timeline]]] = defaultdict(list)
        for location, row in manifest.rows.items():
            with manifest.skip_on_error(location):
                if not row.words:
                    raise InputError(f"{row.audio_filepath} has no timed `words`")
                timeline = build_timeline_from_row(row, clock, source.one_turn)
                segments[row.audio_filepath, row.channel].append((row, timeline))
        manifest.report_skipped(sum(map(len, segments.values())))
        self._manifest = manifest
        recordings = dict(
            zip(segments, mark_speaker_changes(list(map(_join_segments, segments.values()))), strict=True)
        )
        self._references = {key: Reference(recording) for key, recording in recordings.items()}
        self._durations = {key: recording.duration for key, recording in recordings.items()}
        #: The scored channels of each file. The list is empty if all of the file's rows were skipped.
        self._channels: dict[str, list[int | None]] = {row.audio_filepath: [] for row in manifest.rows.values()}
        for file, channel in segments:
            self._channels[file].append(channel)
        self._files_by_alias: dict[str, set[str]] = defaultdict(set)
        for row in manifest.rows.values():
            for alias in (str(manifest.resolve_audio_path(row)), _get_base_name(row.audio_filepath)):
                self._files_by_alias[alias].add(row.audio_filepath)

    def score_log(self, log: EventLog) -> Scores:
        """Score `log`. A recording that it omits is scored as having no events."""
        ends: dict[RecordingKey, list[Event]] = {key: [] for key in self._references}
        for (file, channel), events in log.items():
            if key := self._find_recording(file, channel):
                ends[key] += (event for event in events if event.event == "end")
        self._check_time_unit(ends)
        transcribes = any(end.text for recording_ends in ends.values() for end in recording_ends)
        return Scores([score_events(reference, ends[key], transcribes) for key, reference in self._references.items()])

    def _find_recording(self, file: str, channel: int | None) -> RecordingKey | None:
        """Match `file` literally, then by resolved path, then by unique base name. Return None if it was skipped."""
        if file not in self._channels:
            aliases = self._files_by_alias
            matches = aliases.get(str(Path(file).resolve())) or aliases.get(_get_base_name(file), set())
            if len(matches) != 1:
                skipped = self._manifest.skipped
                problem = "matches several files" if matches else "is not a file"
                hint = f"skipped {skipped[0]}" if skipped and not matches else "use the row's `audio_filepath`"
                raise InputError(f"the events' file '{file}' {problem} of {self._manifest.path}: {hint}")
            (file,) = matches
        channels = self._channels[file]
        if not channels:
            return None
        if channel in channels:
            return file, channel
        if len(channels) == 1 and None in (channel, channels[0]):
            return file, channels[0]
        raise InputError(
            f"'{file}{format_channel_suffix(channel)}' matches no single row: set the `channel` of its events to one "
            f"of {channels}"
        )

    def _check_time_unit(self, ends: Mapping[RecordingKey, Sequence[Event]]) -> None:
        times = {key: [end.time for end in recording_ends] for key, recording_ends in ends.items() if recording_ends}
        overruns = [
            (key, time) for key in times for time in times[key] if time > self._durations[key] + _OVERRUN_MARGIN_SECONDS
        ]
        if 2 * len(overruns) <= sum(map(len, times.values())):
            keys = {key for key in times if median(times[key]) > _MAX_OVERRUN_RATIO * self._durations[key]}
            overruns = [(key, time) for key, time in overruns if key in keys]
        if overruns:
            key, time = overruns[0]
            raise InputError(
                f"'{key[0]}' has an end at {time:g} s, but lasts {self._durations[key]:g} s in {self._manifest.path}: "
                "event times must be in seconds, not milliseconds. If they are, set the row's `duration`"
            )


def score_log_file(events_path: Path, source: Source, other_events_path: Path | None = None) -> LogScore:
    """Score the log at `events_path` against `source`, with paired differences from `other_events_path` if given."""
    scorer = ManifestScorer(source)
    scores = scorer.score_log(_read_single_log(events_path))
    differences = scores.subtract(scorer.score_log(_read_single_log(other_events_path))) if other_events_path else None
    return LogScore(**dict(scores.summarize()), minus_other=differences)


def score_sweep_files(events_path: Path, source: Source, dev_events_path: Path, dev_source: Source) -> SweepScore:
    """Select a policy for each operating point on the dev log, and score that policy in the test log."""
    logs, dev_logs = read_event_logs(events_path), read_event_logs(dev_events_path)
    scorer, dev_scorer = ManifestScorer(source), ManifestScorer(dev_source)
    if unknown_policies := set(logs) - set(dev_logs):
        raise InputError(f"the policy '{min(unknown_policies)}' of {events_path} is not in {dev_events_path}")
    selector = SettingSelector([dev_scorer.score_log(log) for log in dev_logs.values()])
    points: list[OperatingPoint | UnreachedPoint] = []
    for point, index in selector.select_operating_points().items():
        if index is None:
            points.append(UnreachedPoint(point=point))
        else:
            policy = list(dev_logs)[index]
            summary = scorer.score_log(logs.get(policy, {})).summarize()
            points.append(OperatingPoint(point=point, setting={"policy": policy}, **dict(summary)))
    return SweepScore(points=points)


def _get_base_name(path: str) -> str:
    return PurePosixPath(path.replace("\\", "/")).name


def _join_segments(segments: list[tuple[Row, Timeline]]) -> tuple[Row, Timeline]:
    """Join the rows of one file and channel into one, with times from the start of the file."""
    words = [word.shift_by(row.offset) for row, timeline in segments for word in timeline.words]
    turn_ends = tuple(
        row.offset + silence.start
        for row, timeline in segments
        for silence in find_silences(timeline)
        if silence.ends_turn
    )
    has_turns = any(timeline.turn_ends is not None for _, timeline in segments)
    first_row, first_timeline = segments[0]
    joined_timeline = replace(
        first_timeline,
        duration=max(row.offset + timeline.duration for row, timeline in segments),
        words=tuple(sorted(words, key=lambda word: word.start)),
        ends_mid_turn=max(segments, key=lambda segment: segment[0].offset)[1].ends_mid_turn,
        turn_ends=turn_ends if has_turns else None,
    )
    return first_row.model_copy(update={"offset": 0}), joined_timeline


def _read_single_log(path: Path) -> EventLog:
    logs = read_event_logs(path)
    if len(logs) > 1:
        raise InputError(f"{path} has {len(logs)} policies: pass --dev-events and --dev-manifest to select among them")
    return next(iter(logs.values()))

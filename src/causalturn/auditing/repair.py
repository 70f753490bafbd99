"""Rewrites an external dataset so that its labels are causal, and records every change."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import Literal
from zlib import crc32

import numpy as np
import soundfile

from causalturn.auditing.audit import audit_clips
from causalturn.auditing.external_datasets import (
    LabeledClip,
    ObservedClip,
    judge_clip,
    observe_clip,
    read_dataset,
    set_final_label,
)
from causalturn.auditing.findings import Audit, Finding, ResultModel
from causalturn.auditing.shortcuts import is_context_spoken
from causalturn.auditing.silences import synthesize_trailing_silence
from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.labeling.markers import END_MARKER, SENTENCE_PUNCTUATION, has_end_marker
from causalturn.utils.errors import InputError
from causalturn.utils.files import write_bytes
from causalturn.utils.logging import track_progress
from causalturn.utils.output_directory import OutputDirectory
from causalturn.utils.records import Record

LABELS_FILE = "labels.jsonl"
CHANGES_FILE = "changes.jsonl"
_RECORD_FILE = "repair.json"
_AUDIO_DIRECTORY = "audio"
_GROUP = "repair"
# The range of trailing silence that a clip is extended to, and the silence that a minimal pair keeps.
_TAIL_SECONDS = (0.5, 1.0)
_TRIMMED_TAIL_SECONDS = 0.05
_MAX_CONTEXT_ATTEMPTS = 20

Action = Literal[
    "transcribed",
    "recorded_silence_added",
    "synthetic_silence_added",
    "silence_trimmed",
    "relabeled",
    "minimal_pair_added",
    "pause_added",
    "conflicting_context_added",
    "dropped",
]


class Change(ResultModel):
    """One line of changes.jsonl."""

    #: The row's location in the input. It is the `origin` of the rows of labels.jsonl that derive from it.
    origin: str
    action: Action
    detail: str


class Repair(Record):
    """The content of `repair.json`."""

    KIND = "repair"

    input_path: str
    input_row_count: int
    change_counts: dict[Action, int]
    #: The audit of labels.jsonl.
    audit: Audit


def repair(
    labels: str | Path,
    out: str | Path,
    marker: str = END_MARKER,
    transcriber: str = "openai/whisper-base",
    overwrite: bool = False,
) -> Repair:
    """Write a causal version of a dataset to labels.jsonl, its changes to changes.jsonl, and its audit to repair.json.

    Args:
        labels: An external dataset, in any format that `audit` reads. It is never changed.
        out: The output directory.
        marker: The text that ends a turn in the input. The output always uses `END_MARKER`.
        transcriber: The model that transcribes the English rows that have no text.
        overwrite: Whether to replace an earlier repair in `out`.

    Raises:
        InputError: The dataset cannot be read, no row is left, or `out` is not writable.
    """
    labels, out = Path(labels), Path(out)
    with OutputDirectory(out, overwrite, [labels]) as output, TemporaryDirectory() as temporary_name:
        output.check_writable(_GROUP, (LABELS_FILE, CHANGES_FILE, _RECORD_FILE))
        output.check_replaceable(_GROUP)
        # Extracted and extended audio is written here first. Only the files that the output refers to are kept.
        temporary_directory = Path(temporary_name).resolve()
        dataset = read_dataset(labels, marker, temporary_directory, transcriber)
        output.inputs += dataset.input_files
        repairer = _Repairer(temporary_directory)
        clips = repairer.repair_clips(dataset.clips)
        if not clips:
            raise InputError(f"no row of {labels} is left after the repair: see `causalturn audit {labels}`")
        skipped = (message.partition(": ") for message in dataset.skipped)
        changes = [Change(origin=origin, action="dropped", detail=reason) for origin, _, reason in skipped]
        changes += repairer.changes
        with output.stage(_GROUP) as directory:
            _write_labels(directory, [item.clip for item in clips], temporary_directory)
            write_bytes(
                directory / CHANGES_FILE, "".join(f"{change.model_dump_json()}\n" for change in changes).encode()
            )
        # The written file is audited, so that the result is what `causalturn audit` reports.
        written = read_dataset(out / LABELS_FILE, END_MARKER, temporary_directory)
        result = Repair(
            input_path=str(labels),
            input_row_count=len(dataset.clips) + len(dataset.skipped),
            change_counts=Counter(change.action for change in changes),
            audit=audit_clips(str(out / LABELS_FILE), written.clips),
        )
        with output.claim(_GROUP, [_RECORD_FILE]):
            result.write(out / _RECORD_FILE)
    return result


def _write_labels(directory: Path, clips: Sequence[LabeledClip], temporary_directory: Path) -> None:
    lines = []
    for clip in clips:
        path = clip.path
        if path.parent == temporary_directory:
            path = Path(_AUDIO_DIRECTORY, path.name)
            (directory / _AUDIO_DIRECTORY).mkdir(exist_ok=True)
            copyfile(clip.path, directory / path)
        row: dict[str, object] = {"audio": path.as_posix()}
        if clip.has_transcript:
            row["text"] = clip.target
        row["endpoint_bool"] = has_end_marker(clip.target)
        if clip.channel is not None:
            row["channel"] = clip.channel
        optional_keys = ("offset", "duration", "context", "speaker", "source", "split", "language", "transcriber")
        row |= {key: value for key in optional_keys if (value := getattr(clip, key))}
        lines.append(json.dumps(row | {"origin": _get_origin(clip)}, ensure_ascii=False) + "\n")
    write_bytes(directory / LABELS_FILE, "".join(lines).encode())


def _get_origin(clip: LabeledClip) -> str:
    return clip.location.partition("\n")[0]


def _derive_clip(clip: LabeledClip, action: Action) -> LabeledClip:
    """Return a copy of `clip` for an added row. Its location is unique, and has the same origin."""
    return replace(clip, location=f"{clip.location}\n{action}")


def _with_label(clip: LabeledClip, fires: bool) -> LabeledClip:
    """A holding transcript loses its final punctuation, which depends on what follows."""
    target = set_final_label(clip.target, fires)
    return replace(clip, target=target if fires else target.rstrip("".join(SENTENCE_PUNCTUATION)))


class _Repairer:
    """Applies the repairs, and collects their `changes`. New audio is written to `audio_directory`."""

    def __init__(self, audio_directory: Path):
        self.changes: list[Change] = []
        self._audio_directory = audio_directory

    def repair_clips(self, clips: Sequence[ObservedClip]) -> list[ObservedClip]:
        """Return a version of `clips` in which the audit finds no leak."""
        # If silence is added to firing clips only, or none holds through a silence, silence alone predicts the label.
        needs_pauses = any(item.observation.fires and not item.observation.has_end_silence for item in clips) or any(
            finding.test == "timeout" for finding in audit_clips("", clips).findings
        )
        repaired = [
            result for item in track_progress(clips, "Repairing") for result in self._repair_clip(item, needs_pauses)
        ]
        for finding in audit_clips("", repaired).leaks:
            if finding.test == "agreeing context":
                repaired += self._add_conflicting_contexts(repaired, finding)
        # Each pass drops at least one row, since every leak in an external dataset lists its rows.
        while leaks := audit_clips("", repaired).leaks:
            repaired = self._drop_offenders(repaired, leaks[0])
        return repaired

    def _record(self, clip: LabeledClip, action: Action, detail: str) -> None:
        self.changes.append(Change(origin=_get_origin(clip), action=action, detail=detail))

    def _repair_clip(self, item: ObservedClip, needs_pauses: bool) -> Iterator[ObservedClip]:
        clip, observation = item.clip, item.observation
        if clip.transcriber:
            self._record(clip, "transcribed", f"by {clip.transcriber}")
        if not observation.has_speech:
            yield self._relabel(item, fires=False, reason="the transcript is empty")
            return
        # The label that these words should have once a silence follows them.
        is_complete = judge_clip(clip, has_end_silence=True)
        reason = f"the word list and the learned judge agree that the words are {'' if is_complete else 'in'}complete"
        should_fire = observation.fires if is_complete is None else is_complete
        if observation.has_end_silence:
            yield self._relabel(item, should_fire, reason)
        elif observation.fires or (observation.has_end_silence is None and not should_fire):
            if not (extended := self._add_silence(item)):
                self._record(clip, "dropped", "no silence can be measured after its speech, even after extending it")
                return
            self._record(clip, extended[1], f"{extended[0].observation.duration - observation.duration:.2f} s")
            yield self._relabel(extended[0], should_fire, reason)
            if should_fire and not clip.is_evaluation:
                self._record(clip, "minimal_pair_added", "the same speech without trailing silence, which holds")
                yield _trim_silence(item, _with_label(_derive_clip(clip, "minimal_pair_added"), fires=False))
        elif observation.has_end_silence is None:
            self._record(clip, "silence_trimmed", "complete words that hold, with too little silence to decide")
            yield _trim_silence(item, clip)
        else:
            yield item
            if needs_pauses and is_complete is False and not clip.is_evaluation:
                extended = self._add_silence(replace(item, clip=_derive_clip(clip, "pause_added")))
                if extended:
                    self._record(clip, "pause_added", "the same incomplete words and a silence, which hold")
                    yield extended[0]

    def _relabel(self, item: ObservedClip, fires: bool, reason: str) -> ObservedClip:
        if fires == item.observation.fires:
            return item
        self._record(item.clip, "relabeled", f"now {'fires' if fires else 'holds'}: {reason}")
        return observe_clip(_with_label(item.clip, fires), item.clip.read_samples())

    def _add_silence(self, item: ObservedClip) -> tuple[ObservedClip, Action] | None:
        """Extend `item` with the silence that follows it in its file, or else with synthetic noise."""
        clip, duration = item.clip, item.observation.duration
        seed = crc32(item.observation.audio_hash.encode())
        added_seconds = np.random.default_rng(seed).uniform(*_TAIL_SECONDS) - item.trailing_silence_seconds
        if clip.duration:
            longer_clip = replace(clip, duration=round(duration + added_seconds, 3))
            try:
                extended = observe_clip(longer_clip, longer_clip.read_samples())
            except InputError:  # The file ends first.
                pass
            else:
                # The silence must start where the clip's speech ends, or the extension contains untranscribed speech.
                speech_end = extended.observation.duration - extended.trailing_silence_seconds
                if extended.observation.has_end_silence and speech_end <= duration + 0.1:
                    return extended, "recorded_silence_added"
        audio = clip.read_samples()
        audio = np.concatenate((audio, synthesize_trailing_silence(audio, added_seconds, seed)))
        path = self._write_audio(audio, f"{item.observation.audio_hash[:24]}.flac")
        longer_clip = replace(clip, path=path, channel=None, offset=0, duration=None)
        extended = observe_clip(longer_clip, longer_clip.read_samples())
        return (extended, "synthetic_silence_added") if extended.observation.has_end_silence else None

    def _write_audio(self, audio: Samples, name: str) -> Path:
        flac = io.BytesIO()
        soundfile.write(flac, np.clip(audio, -1, 1), SAMPLE_RATE, "PCM_24", format="FLAC")
        write_bytes(self._audio_directory / name, flac.getvalue())
        return self._audio_directory / name

    def _add_conflicting_contexts(self, clips: Sequence[ObservedClip], finding: Finding) -> list[ObservedClip]:
        """Return a twin of every second offender, with the context of another offender that it does not match."""
        locations, rng, twins = set(finding.rows), np.random.default_rng(0), []
        flagged_observations = [item.clip for item in clips if item.clip.location in locations]
        for clip in flagged_observations[::2]:
            contexts = (
                flagged_observations[index].context
                for index in rng.integers(len(flagged_observations), size=_MAX_CONTEXT_ATTEMPTS)
            )
            if context := next((context for context in contexts if not is_context_spoken(context, clip.target)), None):
                self._record(clip, "conflicting_context_added", f"the same clip with the context: {context}")
                twin = replace(_derive_clip(clip, "conflicting_context_added"), context=context)
                twins.append(observe_clip(twin, twin.read_samples()))
        return twins

    def _drop_offenders(self, clips: Sequence[ObservedClip], finding: Finding) -> list[ObservedClip]:
        """Drop the rows of `finding`. For an overlap with the evaluation set, drop the training rows instead."""
        locations = set(finding.rows)
        if finding.test == "shared speakers":
            shared = [item.observation for item in clips if item.clip.location in locations]
            speakers = {observation.speaker for observation in shared} - {""}
            audio_hashes = {observation.audio_hash for observation in shared}
            origins = {
                _get_origin(item.clip)
                for item in clips
                if not item.clip.is_evaluation
                and (item.observation.speaker in speakers or item.observation.audio_hash in audio_hashes)
            }
            locations = {item.clip.location for item in clips if _get_origin(item.clip) in origins}
        for item in clips:
            if item.clip.location in locations:
                self._record(item.clip, "dropped", f"{finding.test} test: {finding.problem}")
        return [item for item in clips if item.clip.location not in locations]


def _trim_silence(item: ObservedClip, clip: LabeledClip) -> ObservedClip:
    """Observe `clip`, which has the audio of `item`, without its trailing silence."""
    excess_seconds = item.trailing_silence_seconds - _TRIMMED_TAIL_SECONDS
    if item.observation.has_end_silence is None and 0 < excess_seconds < item.observation.duration:
        clip = replace(clip, duration=round(item.observation.duration - excess_seconds, 3))
    return observe_clip(clip, clip.read_samples())

"""Labeled clips from any supported manifest format, and their observations. Silence is measured from the audio."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from causalturn.audio.decoding import read_audio
from causalturn.auditing.findings import Clip
from causalturn.auditing.learnability import extract_probe_features
from causalturn.auditing.observations import Observation, judge_by_consensus
from causalturn.auditing.silences import (
    MAX_ABSENT_SECONDS,
    MIN_SUFFICIENT_SECONDS,
    Silences,
    measure_silences_by_energy,
    measure_silences_by_vad,
)
from causalturn.core.samples import SAMPLE_RATE, Samples, seconds_to_samples
from causalturn.core.timeline import Span, Timeline
from causalturn.corpora.formats.registry import read_manifest
from causalturn.corpora.manifest import Manifest, Row
from causalturn.labeling.dictation.patterns import load_builtin_patterns
from causalturn.labeling.markers import EAGER_MARKER, END_MARKER, has_end_marker, strip_markers, strip_token_breaks
from causalturn.utils.errors import InputError, SetupError
from causalturn.utils.parallel import map_in_processes

_MAX_CLIP_SECONDS = 300
_DIGITAL_SILENCE_SAMPLES = seconds_to_samples(0.1)
# The VAD needs this much audio before a silence for its state to converge.
_VAD_CONTEXT_SECONDS = 3
# A final sound that is shorter than this is a noise or the start of a word, and is in no transcript.
_MIN_WORD_SECONDS = 0.3
# Only this much of a clip's end is transcribed. It fits every backbone's window.
_MAX_TRANSCRIBED_SECONDS = 25
_EVALUATION_SPLITS = {"test", "dev", "eval", "val", "valid", "validation", "holdout"}
_ENGLISH = re.compile(r"(en|eng|english)([-_].*)?|", re.IGNORECASE)


class _LabelColumns(BaseModel):
    """The columns that `Row` does not have."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    target: str | None = Field(None, validation_alias=AliasChoices("target", "spoken_text"))
    endpoint_bool: bool | None = None
    prompt: str = ""
    source: str = Field("", validation_alias=AliasChoices("source", "corpus", "dataset"))
    split: str = ""
    language: str = ""


@dataclass(frozen=True)
class LabeledClip:
    """One row of an external dataset."""

    location: str
    path: Path
    #: The transcript, with `END_MARKER` at each turn end. Without a transcript, the marker alone or an empty string.
    target: str
    has_transcript: bool = True
    channel: int | None = None
    offset: float = 0.0
    duration: float | None = None
    context: str = ""
    speaker: str = ""
    source: str = ""
    split: str = ""
    language: str = ""
    #: The model that wrote the transcript, if the dataset has none.
    transcriber: str = ""

    @property
    def is_evaluation(self) -> bool:
        return self.split.lower() in _EVALUATION_SPLITS

    @property
    def is_english(self) -> bool:
        return bool(_ENGLISH.fullmatch(self.language))

    def read_samples(self) -> Samples:
        """Decode the clip, or raise `InputError` if it is unreadable or too long."""
        max_seconds = _MAX_CLIP_SECONDS + 1
        audio = read_audio(self.path, self.channel, self.offset, min(self.duration or max_seconds, max_seconds))
        if len(audio) > _MAX_CLIP_SECONDS * SAMPLE_RATE:
            raise InputError(f"{self.path} exceeds the limit of {_MAX_CLIP_SECONDS} s for one example")
        return audio


@dataclass(frozen=True)
class ObservedClip:
    clip: LabeledClip
    observation: Observation
    trailing_silence_seconds: float
    #: The input of the learnability probe, of shape (features,).
    features: NDArray[np.float32]


@dataclass(frozen=True)
class ExternalDataset:
    clips: list[ObservedClip]
    #: The location of each unusable row, with the reason.
    skipped: list[str]
    input_files: list[Path]


def read_dataset(
    path: Path, marker: str, audio_directory: Path, transcriber: str | None = None, is_evaluation: bool = False
) -> ExternalDataset:
    """Read and observe the rows of an external dataset.

    Args:
        path: A manifest or a dataset directory, in any format that `read_manifest` supports.
        marker: The text that ends a turn in its transcripts.
        audio_directory: Receives the audio that the dataset embeds.
        transcriber: The model that transcribes the English rows that have no text.
        is_evaluation: Whether every row is an evaluation row. If none is labeled, each is then taken to fire.
    """
    if not marker.strip():
        raise InputError("--marker cannot be empty")
    manifest = read_manifest(path, audio_directory)
    clips, has_labels, is_csv = {}, False, path.suffix.lower() in (".csv", ".tsv", ".txt")
    for key, row in manifest.rows.items():
        with manifest.skip_on_error(key):
            columns = _LabelColumns.model_validate(row.model_extra or {})
            # In a CSV, the empty transcript of a silent clip cannot be told from a missing one.
            has_text = is_csv or columns.target is not None or {"text", "segments", "words"} & row.model_fields_set
            if not (has_text or is_evaluation or columns.endpoint_bool is not None):
                raise InputError("it has no label: add `text` or `endpoint_bool`")
            clips[key] = _build_clip(manifest, key, row, columns, marker)
            has_labels = has_labels or columns.endpoint_bool is not None or END_MARKER in clips[key].target
    if clips and not (has_labels or is_evaluation):
        raise InputError(
            f"{path} has no endpoint_bool column, and no text with {marker}: name its marker with --marker"
        )
    if is_evaluation:
        suffix = "" if has_labels else END_MARKER
        clips = {
            key: replace(clip, location=f"--test {clip.location}", target=clip.target + suffix, split="test")
            for key, clip in clips.items()
        }

    def try_observe_clip(clip: LabeledClip) -> ObservedClip | InputError:
        try:
            return observe_clip(clip, clip.read_samples())
        except SetupError:
            raise
        except InputError as error:
            return error

    observed = []
    results = map_in_processes(try_observe_clip, list(clips.values()), f"Measuring {path.name}")
    for key, result in zip(clips, results, strict=True):
        with manifest.skip_on_error(key):
            if isinstance(result, InputError):
                raise result
            observed.append(result)
    manifest.report_skipped(len(observed))
    observed = _add_transcripts(observed, transcriber) if transcriber else observed
    return ExternalDataset(observed, manifest.skipped, manifest.list_input_files())


def _build_clip(manifest: Manifest, key: str, row: Row, columns: _LabelColumns, marker: str) -> LabeledClip:
    text = row.text or columns.target or " ".join(interval.text for interval in row.segments or row.words)
    target = _normalize_markers(text, marker)
    if columns.endpoint_bool is not None:
        target = set_final_label(target, columns.endpoint_bool)
    return LabeledClip(
        location=f"{key} ({Path(row.audio_filepath).name})",
        path=manifest.resolve_audio_path(row),
        target=target,
        # Where the label is in the text, an empty text is the transcript of silence.
        has_transcript=bool(text) or columns.endpoint_bool is None,
        channel=row.channel,
        offset=row.offset,
        duration=row.duration,
        context=row.context or columns.prompt,
        speaker=row.speaker if row.speaker_known else "",
        source=columns.source,
        split=columns.split,
        language=columns.language,
    )


def _normalize_markers(text: str, marker: str) -> str:
    text = re.sub(rf"\s*{re.escape(EAGER_MARKER)}", EAGER_MARKER, strip_token_breaks(text), flags=re.IGNORECASE)
    return re.sub(rf"\s*{re.escape(marker)}(?:[\s.?!]*$)?", END_MARKER, text, flags=re.IGNORECASE).strip()


def set_final_label(target: str, fires: bool) -> str:
    """Return `target` with a final end marker if `fires`, and otherwise without one."""
    if fires == has_end_marker(target):
        return target
    return target + END_MARKER if fires else target.removesuffix(END_MARKER).removesuffix(EAGER_MARKER)


def _add_transcripts(observed: Sequence[ObservedClip], transcriber: str) -> list[ObservedClip]:
    """Transcribe the English clips that have no transcript, and observe them again."""
    results = list(observed)
    indices = [index for index, item in enumerate(observed) if item.clip.is_english and not item.clip.has_transcript]
    if not indices:
        return results
    from causalturn.inference.transcripts import transcribe_with_cache  # It imports torch.

    timelines = []
    for index in indices:
        clip, clip_seconds = observed[index].clip, observed[index].observation.duration
        duration = min(clip_seconds, _MAX_TRANSCRIBED_SECONDS)
        span = Span(str(clip.path), clip.offset + clip_seconds - duration, duration, channel=clip.channel)
        timelines.append(Timeline(clip.location, clip.speaker, duration, spans=(span,)))
    for index, text in zip(indices, transcribe_with_cache(transcriber, timelines, stock_padding=True), strict=True):
        clip = observed[index].clip
        clip = replace(
            clip, target=strip_markers(text).strip() + clip.target, has_transcript=True, transcriber=transcriber
        )
        results[index] = observe_clip(clip, clip.read_samples())
    return results


def observe_clip(clip: LabeledClip, audio: Samples) -> ObservedClip:
    """Measure the silences and the probe's features of `clip`, whose samples are `audio`."""
    fires = has_end_marker(clip.target)
    has_speech = bool(strip_markers(clip.target)) or not clip.has_transcript
    inner_marker_count = clip.target.count(END_MARKER) - fires
    by_energy = measure_silences_by_energy(audio)
    silences = _confirm_silences(audio, by_energy, fires, inner_marker_count) if has_speech else by_energy
    # If a brief sound interrupts the last silence, the final marker may precede that sound.
    is_interrupted = (
        fires
        and by_energy.seconds_after_last_silence < _MIN_WORD_SECONDS
        and by_energy.inner_count > inner_marker_count
    )
    min_ambiguous_seconds = 0 if is_interrupted else MAX_ABSENT_SECONDS
    is_ambiguous = min_ambiguous_seconds <= silences.trailing_seconds < MIN_SUFFICIENT_SECONDS
    has_end_silence = None if is_ambiguous else silences.trailing_seconds >= MIN_SUFFICIENT_SECONDS
    audio_hash = sha256(audio.data).hexdigest()
    observation = Observation(
        Clip(
            location=clip.location, text=clip.target, audio=(str(clip.path), clip.channel, clip.offset, clip.duration)
        ),
        clip.context,
        duration=len(audio) / SAMPLE_RATE,
        audio_hash=audio_hash,
        has_end_silence=has_end_silence,
        has_premature_marker=silences.inner_count < inner_marker_count or (fires and has_end_silence is False),
        has_digital_silence=not audio[-_DIGITAL_SILENCE_SAMPLES:].any(),
        is_complete=judge_clip(clip, has_end_silence),
        has_speech=has_speech,
        speaker=clip.speaker,
        source=clip.source,
        fires_at_speech_end=fires and has_end_silence is False and by_energy.has_decayed,
        speech_keys=(audio_hash,) if has_speech else (),
    )
    # The probe gets the energy measurement, since the confirmed one depends on the label.
    features = extract_probe_features(audio, by_energy.trailing_seconds, clip.target if clip.is_english else "")
    return ObservedClip(clip, observation, silences.trailing_seconds, features)


def judge_clip(clip: LabeledClip, has_end_silence: bool | None) -> bool | None:
    """Apply `judge_by_consensus` to `clip`, or return None if it has no English transcript."""
    if not (clip.has_transcript and clip.is_english):
        return None
    return judge_by_consensus(clip.target, clip.context, has_end_silence, list(load_builtin_patterns().values()))


def _confirm_silences(audio: Samples, by_energy: Silences, fires: bool, inner_marker_count: int) -> Silences:
    """Where the energy measurement contradicts the label, also run the VAD, and keep the result that favors the label.

    Energy is fast to compute, but noise can mislead it.
    """
    trailing_seconds = by_energy.trailing_seconds
    contradicts_label = trailing_seconds < MAX_ABSENT_SECONDS if fires else trailing_seconds >= MIN_SUFFICIENT_SECONDS
    if by_energy.inner_count < inner_marker_count:
        by_vad = measure_silences_by_vad(audio)
    elif contradicts_label:
        by_vad = measure_silences_by_vad(audio[-seconds_to_samples(_VAD_CONTEXT_SECONDS + trailing_seconds) :])
    else:
        return by_energy
    if not by_vad.has_speech:
        return by_energy
    select_seconds = max if fires else min
    return Silences(
        max(by_energy.inner_count, by_vad.inner_count), select_seconds(trailing_seconds, by_vad.trailing_seconds)
    )

"""Offline and streaming WER on whole clips, compared with the base model on its standard input."""

from collections.abc import Iterator, Sequence

from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from causalturn.audio.rendering import render_timeline
from causalturn.core.splicing import slice_words
from causalturn.core.text import FILLERS
from causalturn.core.timeline import Timeline, split_at_gaps
from causalturn.core.turns import MIN_PAUSE_SECONDS
from causalturn.core.wer import count_word_errors, normalize_transcript
from causalturn.evaluation.measures import Measure, measure_proportion, measure_ratio
from causalturn.evaluation.probes.runner import transcribe_offline, transcribe_recordings
from causalturn.evaluation.probes.turn_clips import slice_turns
from causalturn.inference.engine import DecodeRequest, Hypothesis, decode_in_batches
from causalturn.labeling.markers import END_MARKER
from causalturn.streaming.session_runner import SessionRunner
from causalturn.utils import distributed
from causalturn.utils.errors import InputError

_MAX_CLIP_SECONDS = 28.0
_LEADING_SECONDS, _TRAILING_SECONDS = 0.3, 0.1


def count_normalized_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """As `count_word_errors`, but fillers, contractions and abbreviations are not errors.

    Whisper's normalizer gets numbers as single digits, since it tells "10:00 AM" from "ten o'clock a m".
    """
    normalize_text = EnglishTextNormalizer({})
    normalize_text.standardize_numbers = str
    word_lists = (normalize_transcript(text, split_numbers=True) for text in (reference, hypothesis))
    return count_word_errors(
        *(normalize_text(" ".join(word for word in words if word not in FILLERS)) for words in word_lists)
    )


def probe_transcription(runner: SessionRunner, recordings: Sequence[Timeline], base: str | None) -> Iterator[Measure]:
    """Measure `recordings`, each cut 0.1 s after its last word, so that an end marker is correct only in a pause.

    If `base` names the base model, also measure its WER and the streaming WER.
    """
    clips = [clip for recording in recordings if recording.text for clip in _slice_clips(recording) if clip.text]
    if not clips:
        raise InputError(f"the transcription probe has no transcribed recording of at most {_MAX_CLIP_SECONDS:g} s")

    def count_errors(texts: Sequence[str]) -> list[tuple[int, int]]:
        return [count_normalized_errors(clip.text, text) for clip, text in zip(clips, texts, strict=True)]

    def decode_shard(shard: Sequence[Timeline]) -> list[Hypothesis]:
        return decode_in_batches(runner.engine, (DecodeRequest(render_timeline(clip)) for clip in shard))

    hypotheses = distributed.map_across_ranks(decode_shard, clips)
    offline_errors = count_errors([hypothesis.text for hypothesis in hypotheses])
    yield measure_ratio("wer", "Offline WER", "lower", offline_errors)
    if base:
        base_errors = count_errors(transcribe_offline(base, clips))
        streaming_errors = count_errors(transcribe_recordings(runner, clips, "Streaming WER"))
        yield measure_ratio("streaming_wer", "Streaming WER", None, streaming_errors)
        yield measure_ratio("base_wer", "Offline WER of the base model", None, base_errors)
        for key, title, errors in (
            ("wer", "Offline", offline_errors),
            ("streaming_wer", "Streaming", streaming_errors),
        ):
            differences = [
                (error_count - base_error_count, word_count)
                for (error_count, word_count), (base_error_count, _) in zip(errors, base_errors, strict=True)
            ]
            yield measure_ratio(f"{key}_above_base", f"{title} WER minus the base model's", None, differences)
    has_stray_marker = [
        hypothesis.marked_text.endswith(END_MARKER)
        or hypothesis.marked_text.count(END_MARKER) >= len(split_at_gaps(clip.words, MIN_PAUSE_SECONDS))
        for clip, hypothesis in zip(clips, hypotheses, strict=True)
    ]
    yield measure_proportion(
        "stray_markers", "Clips with an end marker where there is no pause", "lower", has_stray_marker
    )


def _slice_clips(recording: Timeline) -> list[Timeline]:
    """Return each turn of a call's side, or else the whole `recording`, without clips over `_MAX_CLIP_SECONDS`."""
    if recording.other_turns:
        return list(slice_turns(recording, _LEADING_SECONDS, _TRAILING_SECONDS, _MAX_CLIP_SECONDS))
    clip = slice_words(recording, 0, len(recording.words), _LEADING_SECONDS, _TRAILING_SECONDS)
    return [clip] if clip.duration <= _MAX_CLIP_SECONDS else []

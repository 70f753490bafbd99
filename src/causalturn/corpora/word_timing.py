"""Times the words of a row that has none: by forced alignment, by voice activity detection or by transcription."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from causalturn.audio.decoding import read_audio
from causalturn.core.samples import SAMPLE_RATE, Samples, remove_dc_offset, seconds_to_samples
from causalturn.core.timeline import Span, Word
from causalturn.corpora.manifest import Interval
from causalturn.corpora.word_times import MAX_OVERHANG_SECONDS, split_spoken_tokens
from causalturn.utils.errors import InputError, SetupError

MAX_ALIGNMENT_SECONDS = 300
_MAX_BUFFERED_SECONDS = 1800
_SEGMENT_MARGIN_SECONDS = 0.15
# The minimum and maximum duration of a speech run that is passed to the transcriber.
_TRANSCRIBED_RUN_LIMITS = (0.1, 20.0)
# Silero misses very quiet speech, so quieter recordings are amplified to this peak-to-peak amplitude.
_VAD_AMPLITUDE, _MAX_VAD_GAIN = 0.5, 500


class RowAudio:
    """The audio of `span`, decoded once. Over 30 minutes, it is decoded on demand instead, to bound memory."""

    def __init__(self, span: Span):
        self._span = span
        self.duration = span.duration
        self._samples: Samples | None = None

    def read(self, start: float, end: float) -> Samples:
        """Return the samples from `start` to `end`, in seconds from the start of the span."""
        span = self._span
        if self.duration > _MAX_BUFFERED_SECONDS:
            return read_audio(span.path, span.channel, span.offset + start, min(end, self.duration) - start)
        if self._samples is None:
            self._samples = read_audio(span.path, span.channel, span.offset, span.duration)
        return self._samples[seconds_to_samples(start) : seconds_to_samples(end)]

    def read_chunks(self) -> Iterator[Samples]:
        """Yield all samples, in consecutive chunks."""
        for start in np.arange(0, self.duration, _MAX_BUFFERED_SECONDS).tolist():
            yield self.read(start, start + _MAX_BUFFERED_SECONDS)


class TimedWords(NamedTuple):
    """The words of a row, and one message for each segment that could not be aligned."""

    words: list[Word]
    errors: Sequence[str] = ()


def check_alignment_duration(seconds: float) -> None:
    """Raise `InputError` if a text of `seconds` is too long to align."""
    if seconds > MAX_ALIGNMENT_SECONDS:
        raise InputError(
            f"{seconds:.0f} s is over the limit of {MAX_ALIGNMENT_SECONDS} s for aligning one text: "
            "give `words` or `segments`, or split the row"
        )


def align_text(audio: RowAudio, text: str) -> TimedWords:
    """Align `text` to all of `audio`."""
    from causalturn.corpora.alignment import align_words

    return TimedWords(align_words(audio.read(0, audio.duration), split_spoken_tokens(text)))


def align_segments(audio: RowAudio, segments: Sequence[Interval]) -> TimedWords:
    """Align each of `segments`. One that fails becomes untranscribed speech, so that it never counts as silence."""
    words, errors = [], []
    for segment in segments:
        try:
            words += _align_segment(audio, segment)
        except SetupError:
            raise
        except InputError as error:
            errors.append(f"segment at {segment.start:g} s: {error}")
            if segment.start < audio.duration:
                words.append(Word("", segment.start, segment.end))
    return TimedWords(sorted(words, key=lambda word: word.start), errors)


def _align_segment(audio: RowAudio, segment: Interval) -> list[Word]:
    from causalturn.corpora.alignment import align_words

    if not segment.text:
        raise InputError("it has no text")
    if not (tokens := split_spoken_tokens(segment.text)):
        return []
    if segment.start + MAX_OVERHANG_SECONDS > audio.duration:
        raise InputError(f"the audio ends at {audio.duration:.2f} s")
    check_alignment_duration(segment.end - segment.start)
    start = max(0, segment.start - _SEGMENT_MARGIN_SECONDS)
    samples = audio.read(start, segment.end + _SEGMENT_MARGIN_SECONDS)
    return [word.shift_by(start) for word in align_words(samples, tokens)]


def detect_speech(audio: RowAudio, peak_to_peak: float | None, limits: Sequence[float] = ()) -> TimedWords:
    """Return Silero's speech runs as words without text.

    Args:
        audio: The recording.
        peak_to_peak: Its amplitude, if a quiet recording is to be amplified first.
        limits: The minimum and maximum duration of a run, if not Silero's defaults.
    """
    from causalturn.audio.vad import find_speech_segments

    gain = np.clip(_VAD_AMPLITUDE / peak_to_peak, 1, _MAX_VAD_GAIN) if peak_to_peak else 1
    runs, position = [], 0.0
    for chunk in audio.read_chunks():
        runs += [
            run.shift_by(position) for run in find_speech_segments(remove_dc_offset(chunk) * np.float32(gain), *limits)
        ]
        position += len(chunk) / SAMPLE_RATE
    return TimedWords(runs)


def transcribe_speech(audio: RowAudio, peak_to_peak: float, model: str, language: str) -> TimedWords:
    """Transcribe the speech that Silero finds in `audio` with `model`, in `language`."""
    from causalturn.corpora.transcription import transcribe_runs

    runs = detect_speech(audio, peak_to_peak, _TRANSCRIBED_RUN_LIMITS).words
    return TimedWords(transcribe_runs(audio.read, runs, model, language))

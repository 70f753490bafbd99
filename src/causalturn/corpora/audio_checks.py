"""Measurements and checks of audio that need no model."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from causalturn.audio.decoding import find_distinct_channels, read_blocks
from causalturn.core.samples import SAMPLE_RATE, Samples, db_to_amplitude, seconds_to_samples
from causalturn.core.timeline import Word
from causalturn.corpora.manifest import Interval
from causalturn.utils.cache import get_or_compute
from causalturn.utils.fingerprints import FINGERPRINT_LENGTH, get_file_stamp

#: Part of cache keys. Increment it when a change to measurement, VAD or alignment invalidates cached results.
CACHE_VERSION = 3
_FRAME_SAMPLES = seconds_to_samples(0.02)
# Frame powers relative to the recording's speech: below the first a word is silent, above the second a frame is loud.
_SILENT_POWER, _LOUD_POWER = db_to_amplitude(-25) ** 2, db_to_amplitude(-10) ** 2
# Words do not fit their audio if this many are silent, and if they also miss much of the loud audio. The second
# condition accepts a speaker whose level drops.
_MIN_SILENT_WORDS, _MAX_SILENT_FRACTION, _MIN_COVERED_FRACTION = 3, 0.2, 0.8
_AUDIBLE_AMPLITUDE = db_to_amplitude(-30)


class AudioScan(NamedTuple):
    """The measurements of one pass over a recording."""

    duration: float
    #: The RMS inside the words.
    level: float
    peak_to_peak: float
    #: The hash of the decoded samples.
    audio_hash: str
    #: The number of words that lie on silence, if the words do not fit the audio; otherwise 0.
    misplaced_word_count: int


def scan_audio(blocks: Iterable[Samples], words: Sequence[Word] = ()) -> AudioScan:
    """Measure the consecutive `blocks` of a recording against its timed `words`, holding one block at a time."""
    bounds = np.array([(seconds_to_samples(word.start), seconds_to_samples(word.end)) for word in words], int)
    bounds = bounds.reshape(-1, 2)
    position, energy, sample_count, peak_to_peak = 0, 0.0, 0, 0.0
    digest, meter = hashlib.sha256(), _PowerMeter()
    for block in filter(len, blocks):
        block_bounds, centered = np.clip(bounds - position, 0, len(block)), block - block.mean()
        for start, end in block_bounds[block_bounds[:, 1] > block_bounds[:, 0]].tolist():
            energy += float(centered[start:end] @ centered[start:end])
            sample_count += end - start
        position, peak_to_peak = position + len(block), max(peak_to_peak, float(np.ptp(block)))
        digest.update(block.tobytes())
        meter.add_block(block)
    return AudioScan(
        duration=position / SAMPLE_RATE,
        level=math.sqrt(energy / max(sample_count, 1)),
        peak_to_peak=peak_to_peak,
        audio_hash=digest.hexdigest()[:FINGERPRINT_LENGTH],
        misplaced_word_count=_count_misplaced_words(meter.powers, bounds // _FRAME_SAMPLES),
    )


class _PowerMeter:
    """Accumulates the power of each frame of a recording, from blocks of any length."""

    def __init__(self) -> None:
        self.powers = self._remainder = np.zeros(0, np.float32)

    def add_block(self, block: Samples) -> None:
        samples = np.concatenate((self._remainder, block))
        frames, self._remainder = np.split(samples, [len(samples) // _FRAME_SAMPLES * _FRAME_SAMPLES])
        self.powers = np.concatenate((self.powers, frames.reshape(-1, _FRAME_SAMPLES).var(axis=1)))


def _count_misplaced_words(powers: NDArray[np.float32], word_frames: NDArray[np.int64]) -> int:
    """`powers` has shape (frames,), and `word_frames` (words, 2): the first and the last frame of each word."""
    if len(word_frames) < _MIN_SILENT_WORDS or not len(powers):
        return 0
    is_in_word = np.zeros(len(powers), bool)
    for first, last in word_frames:
        is_in_word[first : last + 1] = True
    # The 90th percentile of the speech, if the loudest frames are the speech.
    speech_power = np.sort(powers)[-max(1, int(is_in_word.sum()) // 10)]
    word_peaks = np.array([powers[first : last + 1].max(initial=0) for first, last in word_frames])
    silent_count = int((word_peaks < _SILENT_POWER * speech_power).sum())
    if silent_count < max(_MIN_SILENT_WORDS, _MAX_SILENT_FRACTION * len(word_frames)):
        return 0
    return silent_count if is_in_word[powers > _LOUD_POWER * speech_power].mean() < _MIN_COVERED_FRACTION else 0


def locate_isolated_word(audio: Samples, text: str) -> Word:
    """Return the word `text`, from the first to the last audible sample of `audio`."""
    audible = np.flatnonzero(np.abs(audio - audio.mean()) >= _AUDIBLE_AMPLITUDE * np.ptp(audio) / 2)
    return Word(text, round(audible[0] / SAMPLE_RATE, 3), round(audible[-1] / SAMPLE_RATE, 3))


def get_distinct_channels(path: Path) -> list[int]:
    """Return `find_distinct_channels(path)`, from the cache if possible."""
    if not path.is_file():
        return find_distinct_channels(path)
    return get_or_compute("channels", (CACHE_VERSION, get_file_stamp(path)), lambda: find_distinct_channels(path))


def match_channels(path: Path, speakers: Sequence[Sequence[Interval]]) -> list[int | None]:
    """Return the channel of each speaker, given as the intervals in which they speak; None if `path` has one signal.

    A speaker gets the channel that has the largest fraction of its energy in their intervals, which is independent
    of the channels' gains.
    """
    channels = get_distinct_channels(path)
    if len(channels) == 1:
        return [None] * len(speakers)
    times = [[(interval.start, interval.end) for interval in intervals] for intervals in speakers]

    def compute_matches() -> list[int]:
        fractions = []
        for channel in channels:
            meter = _PowerMeter()
            for block in read_blocks(path, channel):
                meter.add_block(block)
            energies = np.append(0, meter.powers).cumsum(dtype=float)
            frame_times = np.arange(len(energies)) * _FRAME_SAMPLES / SAMPLE_RATE
            totals = [np.diff(np.interp(pairs, frame_times, energies)).sum() for pairs in times]
            fractions.append(np.array(totals) / max(energies[-1], np.finfo(float).tiny))
        return [channels[index] for index in np.argmax(fractions, axis=0)]

    return get_or_compute("channel-matches", (CACHE_VERSION, get_file_stamp(path), times), compute_matches)

"""Detects speech that continues well below the level of the speech before it, in frames of 10 ms.

Such speech is either another voice in the room or the same speaker after a drop in level. The level cannot tell which,
so the session decides from the words before it.
"""

from collections import deque
from dataclasses import dataclass
from statistics import pstdev

from causalturn.core.samples import Samples, db_to_amplitude
from causalturn.streaming.frames import FRAME_SAMPLES, compute_speech_level

# The reference level is that of the latest foreground speech, and needs a minimum amount of it.
_MIN_REFERENCE_FRAMES, _MAX_REFERENCE_FRAMES = 30, 400
# Speech is foreground within this distance of the reference level. Leaving an attenuated run takes a higher level.
_MAX_DB_BELOW_REFERENCE, _MAX_DB_BELOW_REFERENCE_TO_RESTORE = 7.0, 4.0
# A run of other speech is attenuated once it has this many voiced frames, and its level is this far below.
_MIN_ATTENUATED_FRAMES, _MIN_ATTENUATION_DB = 90, 12.0
# The reference is dropped after this long without speech, so that a later soft answer is never attenuated speech.
_MAX_GAP_FRAMES = 150
# Foreground speech ends at the first offset within the maximum tail after its last frame, or else after the default.
_MAX_TAIL_FRAMES, _DEFAULT_TAIL_FRAMES = 70, 25
_MIN_GAIN_DB = 18
# Syllables vary in level. A gate without a VAD also reports steady noise, which does not.
_MIN_LEVEL_DEVIATION_DB = 3.0


@dataclass(frozen=True)
class LevelChange:
    """A run of attenuated speech started (`is_attenuated`) or stopped, which was detected at sample `detected_at`."""

    detected_at: int
    #: The sample at which the foreground speech ended, or at which the run stopped.
    position: int
    is_attenuated: bool
    #: How far the run's level is below the foreground's, in dB.
    attenuation: float = 0.0


class AttenuationDetector:
    """Compares each voiced frame with the level of the foreground speech before it."""

    def __init__(self) -> None:
        self._foreground_levels: deque[float] = deque(maxlen=_MAX_REFERENCE_FRAMES)
        self._reference_level: float | None = None
        # The levels of the voiced frames since the last foreground frame.
        self._pending_levels: deque[float] = deque(maxlen=_MAX_REFERENCE_FRAMES)
        self._attenuated_frame_count = 0
        self._last_voiced_frame = self._last_foreground_frame = 0
        self._foreground_end: int | None = None
        self._is_attenuated = False
        #: The changes that have been detected. The caller removes them.
        self.changes: list[LevelChange] = []

    def process_voiced_frame(self, frame_count: int, level: float) -> bool:
        """Return whether the voiced frame that ends at `frame_count` is foreground speech."""
        self._last_voiced_frame = frame_count
        margin = _MAX_DB_BELOW_REFERENCE_TO_RESTORE if self._is_attenuated else _MAX_DB_BELOW_REFERENCE
        if self._reference_level is None or level > self._reference_level - margin:
            self._add_foreground_frame(frame_count, level)
            return True
        if not self._is_attenuated:
            self._pending_levels.append(level)
            self._attenuated_frame_count += 1
            if self._attenuated_frame_count >= _MIN_ATTENUATED_FRAMES:
                self._test_attenuation(frame_count, self._reference_level - compute_speech_level(self._pending_levels))
        return False

    def process_unvoiced_frame(self, frame_count: int) -> None:
        if frame_count - self._last_voiced_frame == _MAX_GAP_FRAMES:
            self._foreground_levels.clear()
            self._pending_levels.clear()
            self._reference_level = None
            self._end_attenuation(frame_count)

    def process_offset(self, frame_index: int) -> None:
        """Record a speech offset. The speech between it and the last foreground frame may be a word's tail."""
        if self._foreground_end is None and frame_index - self._last_foreground_frame <= _MAX_TAIL_FRAMES:
            self._foreground_end, self._attenuated_frame_count = frame_index, 0

    def _test_attenuation(self, frame_count: int, attenuation: float) -> None:
        if attenuation >= _MIN_ATTENUATION_DB and pstdev(self._pending_levels) >= _MIN_LEVEL_DEVIATION_DB:
            end = self._foreground_end or self._last_foreground_frame + _DEFAULT_TAIL_FRAMES
            self._is_attenuated = True
            self._pending_levels.clear()
            self.changes.append(LevelChange(frame_count * FRAME_SAMPLES, end * FRAME_SAMPLES, True, attenuation))

    def _add_foreground_frame(self, frame_count: int, level: float) -> None:
        self._end_attenuation(frame_count)
        self._foreground_levels.extend((*self._pending_levels, level))
        self._pending_levels.clear()
        self._last_foreground_frame, self._foreground_end, self._attenuated_frame_count = frame_count, None, 0
        if len(self._foreground_levels) >= _MIN_REFERENCE_FRAMES and not frame_count % 4:
            self._reference_level = compute_speech_level(self._foreground_levels)

    def _end_attenuation(self, frame_count: int) -> None:
        if self._is_attenuated:
            self._is_attenuated = False
            self.changes.append(LevelChange(frame_count * FRAME_SAMPLES, frame_count * FRAME_SAMPLES, False))


@dataclass(frozen=True)
class Gain:
    """Amplifies a speaker's attenuated speech, which a model tends to omit, from sample `start` to sample `end`."""

    start: int
    decibels: int
    #: None while the run continues.
    end: int | None = None

    @classmethod
    def from_level_change(cls, change: LevelChange) -> Gain | None:
        """Return None if the attenuation is too small to need a gain."""
        return cls(change.position, round(change.attenuation)) if change.attenuation >= _MIN_GAIN_DB else None

    def apply_to(self, audio: Samples, origin: int) -> Samples:
        """Return an amplified copy of `audio`, which starts at the sample `origin`."""
        amplified = audio.copy()
        end = None if self.end is None else max(0, self.end - origin)
        amplified[max(0, self.start - origin) : end] *= db_to_amplitude(self.decibels)
        return amplified

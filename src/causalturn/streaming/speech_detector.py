"""Causal detection of speech onsets and offsets, in frames of 10 ms."""

from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from causalturn.audio.vad import LazyVadStream
from causalturn.core.policy import Policy
from causalturn.core.samples import Samples, db_to_amplitude
from causalturn.streaming.attenuation import AttenuationDetector, LevelChange
from causalturn.streaming.frames import FRAME_SAMPLES, VOICED_PROBABILITY, Frame, LevelMeter, compute_frame_power

_MIN_SPEECH_FRAMES = 5
_MIN_SILENCE_FRAMES = 8
_MAX_UNVOICED_ONSET_FRAMES = 30
_WARM_UP_FRAMES = 100
_NOISE_FLOOR_WINDOW_FRAMES = 400
_NOISE_FLOOR_QUANTILE = 0.1
_MIN_NOISE_FLOOR_DB = -85.0
_MIN_DB_ABOVE_FLOOR = 7.0
_MAX_DB_BELOW_PEAK = 28.0
_PEAK_DECAY_DB_PER_FRAME = 0.04
# The VAD probabilities that speech needs to start and to continue.
_ONSET_PROBABILITY, _CONTINUATION_PROBABILITY = 0.2, 0.05
# After a drop in level, a syllable is this many frames this far above the quietest frame of the silence.
_MIN_SOFT_SYLLABLE_FRAMES, _MIN_SOFT_SYLLABLE_RISE_DB = 8, 12.0
_SOFT_SYLLABLE_PROBABILITY = 0.35
# An offset is a drop in level if the sound falls this far within a few frames, but stays above the noise floor.
_MIN_DROP_DB, _DROP_FRAMES = 20.0, 3
# The VAD adapts to loud speech and misses speech after a drop, so a second one starts there, on amplified audio. It
# stops when the level is back within the margin of the peak, or after the timeout without a voiced frame.
_DROP_GAIN, _DROP_RECOVERY_MARGIN_DB, _DROP_TIMEOUT_FRAMES = db_to_amplitude(20), 15.0, 150


@dataclass(frozen=True)
class SpeechBoundary:
    """Speech started (`is_speech`) or stopped at sample `position`, which was detected at sample `detected_at`."""

    detected_at: int
    position: int
    is_speech: bool


@dataclass
class Detection:
    """What a speech detector found in some audio."""

    boundaries: list[SpeechBoundary] = field(default_factory=list)
    level_changes: list[LevelChange] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)


@dataclass
class _LevelDrop:
    """The second VAD, whose audio starts after `start_frame` frames of the stream."""

    start_frame: int
    last_voiced_frame: int
    recovery_level: float
    vad: LazyVadStream = field(default_factory=lambda: LazyVadStream(_DROP_GAIN))


class SpeechDetector:
    """Implements `Policy.gate`.

    A frame is speech if its level is well above the noise floor and not far below the recent peak of speech, and the
    VAD does not reject it. The level determines the boundaries, because the VAD's are late and imprecise.
    """

    def __init__(self, policy: Policy):
        self._rms_threshold = policy.rms_threshold if policy.gate == "rms" else None
        self._vad = LazyVadStream() if policy.gate == "voice" else None
        self._level_drop: _LevelDrop | None = None
        self._level_meter = LevelMeter()
        self._attenuation_detector = AttenuationDetector()
        self._recent_levels: deque[float] = deque()
        self._sorted_levels: list[float] = []
        self._latest_levels: deque[float] = deque(maxlen=_MIN_SPEECH_FRAMES)
        self._peak_level = -np.inf
        self._min_silence_level = np.inf
        self._soft_syllable_frames = 0
        self._frame_count = 0
        self._is_speech = False
        self._has_detected_speech = False
        # The number of consecutive frames that contradict `_is_speech`.
        self._transition_frames = 0
        self._detection = Detection()

    def process_audio(self, samples: Samples) -> Detection:
        """Analyze the next `samples`, whose length is a positive multiple of `FRAME_SAMPLES`."""
        detection = self._detection = Detection()
        self._attenuation_detector.changes = detection.level_changes
        levels = self._level_meter.measure_levels(samples)
        if self._rms_threshold is not None:
            active_frames = np.sqrt(compute_frame_power(samples)) >= self._rms_threshold
            for level, is_active in zip(levels, active_frames.tolist(), strict=True):
                self._frame_count += 1
                self._debounce_frame(is_active, 1.0)
                detection.frames.append(Frame(level, float(is_active), is_active))
            return detection
        if self._vad:
            self._vad.append_audio(samples)
        if self._level_drop:
            self._level_drop.vad.append_audio(samples)
        for index, level in enumerate(levels, 1):
            was_speech, noise_floor = self._is_speech, self._update_noise_floor(level)
            self._process_frame(level, noise_floor)
            if (
                was_speech
                and not self._is_speech
                and self._vad
                and not self._level_drop
                and self._is_level_drop(noise_floor)
            ):
                recovery_level = self._peak_level - _DROP_RECOVERY_MARGIN_DB
                self._level_drop = _LevelDrop(self._frame_count, self._frame_count, recovery_level)
                self._level_drop.vad.append_audio(samples[index * FRAME_SAMPLES :])
        return detection

    def _process_frame(self, level: float, noise_floor: float) -> None:
        self._frame_count += 1
        self._latest_levels.append(level)
        # The minimum over several frames, which a click does not raise.
        sustained_level = min(self._latest_levels)
        is_above_floor = level > noise_floor + _MIN_DB_ABOVE_FLOOR
        is_warming_up = not self._has_detected_speech and self._frame_count <= _WARM_UP_FRAMES
        # The VAD has no effect on a frame at the noise floor, so it need not run yet.
        probability = self._get_probability() if is_above_floor or is_warming_up else 0.0
        if self._level_drop:
            probability = max(probability, self._update_level_drop(self._level_drop, level, is_above_floor))

        self._peak_level -= _PEAK_DECAY_DB_PER_FRAME
        if probability >= VOICED_PROBABILITY or (self._is_speech and probability >= _ONSET_PROBABILITY):
            self._peak_level = max(self._peak_level, sustained_level)
        if is_warming_up and self._peak_level > noise_floor + 2 * _MIN_DB_ABOVE_FLOOR:
            # Speech at the very start of a stream is detectable only once a quieter frame has lowered the noise floor.
            self._add_boundary(0, is_speech=True)
        elif self._vad and self._completes_soft_syllable(level, probability):
            self._peak_level = sustained_level
            self._add_boundary(self._frame_count - _MIN_SOFT_SYLLABLE_FRAMES, is_speech=True)
        else:
            self._debounce_frame(is_above_floor and level > self._peak_level - _MAX_DB_BELOW_PEAK, probability)

        is_foreground = self._is_speech and probability >= VOICED_PROBABILITY
        if is_foreground:
            is_foreground = self._attenuation_detector.process_voiced_frame(self._frame_count, sustained_level)
        else:
            self._attenuation_detector.process_unvoiced_frame(self._frame_count)
        self._detection.frames.append(Frame(level, probability, is_foreground))

    def _get_probability(self) -> float:
        return self._vad.get_probability(self._frame_count * FRAME_SAMPLES) if self._vad else 1.0

    def _is_level_drop(self, noise_floor: float) -> bool:
        """Return whether the offset that has just been detected is a drop in level."""
        if len(self._recent_levels) < _MIN_SILENCE_FRAMES + _DROP_FRAMES:
            return False
        level = median(self._recent_levels[-offset] for offset in range(1, _MIN_SILENCE_FRAMES + 1))
        previous_level = self._recent_levels[-_MIN_SILENCE_FRAMES - _DROP_FRAMES]
        return noise_floor + _MIN_DB_ABOVE_FLOOR < level < previous_level - _MIN_DROP_DB

    def _update_level_drop(self, drop: _LevelDrop, level: float, is_above_floor: bool) -> float:
        """Return the probability of the second VAD, and stop it if the drop is over."""
        position = (self._frame_count - drop.start_frame) * FRAME_SAMPLES
        probability = drop.vad.get_probability(position) if is_above_floor else 0.0
        if probability >= VOICED_PROBABILITY:
            drop.last_voiced_frame = self._frame_count
        if level > drop.recovery_level or self._frame_count - drop.last_voiced_frame > _DROP_TIMEOUT_FRAMES:
            self._level_drop = None
        return probability

    def _completes_soft_syllable(self, level: float, probability: float) -> bool:
        """Return whether speech has resumed, however far below its peak. Reverberation only decays, so it is not."""
        self._min_silence_level = min(self._min_silence_level, level) if not self._is_speech else np.inf
        is_syllable = (
            probability >= _SOFT_SYLLABLE_PROBABILITY and level > self._min_silence_level + _MIN_SOFT_SYLLABLE_RISE_DB
        )
        self._soft_syllable_frames = self._soft_syllable_frames + 1 if is_syllable else 0
        return self._soft_syllable_frames >= _MIN_SOFT_SYLLABLE_FRAMES

    def _update_noise_floor(self, level: float) -> float:
        self._recent_levels.append(level)
        insort(self._sorted_levels, level)
        if len(self._recent_levels) > _NOISE_FLOOR_WINDOW_FRAMES:
            del self._sorted_levels[bisect_left(self._sorted_levels, self._recent_levels.popleft())]
        return max(self._sorted_levels[int(_NOISE_FLOOR_QUANTILE * len(self._sorted_levels))], _MIN_NOISE_FLOOR_DB)

    def _debounce_frame(self, is_active: bool, probability: float) -> None:
        is_active = is_active and not (self._is_speech and probability < _CONTINUATION_PROBABILITY)
        if is_active == self._is_speech:
            self._transition_frames = 0
            return
        self._transition_frames = min(self._transition_frames + 1, _MAX_UNVOICED_ONSET_FRAMES)
        is_sustained = self._transition_frames >= (_MIN_SILENCE_FRAMES if self._is_speech else _MIN_SPEECH_FRAMES)
        if is_sustained and not (is_active and probability < _ONSET_PROBABILITY):
            self._add_boundary(self._frame_count - self._transition_frames, is_active)

    def _add_boundary(self, frame_index: int, is_speech: bool) -> None:
        self._is_speech, self._has_detected_speech, self._transition_frames = is_speech, True, 0
        if not is_speech:
            self._attenuation_detector.process_offset(frame_index)
        boundary = SpeechBoundary(self._frame_count * FRAME_SAMPLES, frame_index * FRAME_SAMPLES, is_speech)
        self._detection.boundaries.append(boundary)


def detect_boundaries(audio: Samples, policy: Policy) -> list[SpeechBoundary]:
    """Return the boundaries that a session with `policy` detects in the whole frames of the recording `audio`."""
    sample_count = len(audio) // FRAME_SAMPLES * FRAME_SAMPLES
    return SpeechDetector(policy).process_audio(audio[:sample_count]).boundaries if sample_count else []

"""A session's audio and unprocessed speech boundaries. Positions are sample indices from the start of the stream."""

from collections import deque
from copy import copy

import numpy as np

from causalturn.core.policy import Policy
from causalturn.core.samples import Samples
from causalturn.streaming.attenuation import LevelChange
from causalturn.streaming.frames import FRAME_SAMPLES, Frame
from causalturn.streaming.speech_detector import SpeechBoundary, SpeechDetector

_ENERGY_WINDOW_FRAMES = 10


class AudioBuffer:
    """Holds the samples that a session may still decode, and runs the speech detector of `policy` on them."""

    def __init__(self, policy: Policy):
        self._speech_detector = SpeechDetector(policy)
        self._samples = np.zeros(0, np.float32)
        self._frames: list[Frame] = []
        self._start_position = 0
        #: The end of the last whole frame. Later samples are not visible, so that packet sizes have no effect.
        self.end_position = 0
        self.boundaries: deque[SpeechBoundary] = deque()
        self.level_changes: deque[LevelChange] = deque()

    @property
    def sample_count(self) -> int:
        """The number of samples that are held in memory."""
        return len(self._samples)

    def append(self, samples: Samples) -> None:
        self._samples = np.concatenate((self._samples, samples)) if len(self._samples) else samples
        end_position = (self._start_position + len(self._samples)) // FRAME_SAMPLES * FRAME_SAMPLES
        if end_position > self.end_position:
            detection = self._speech_detector.process_audio(self.get_samples(self.end_position, end_position))
            self.boundaries += detection.boundaries
            self.level_changes += detection.level_changes
            self._frames += detection.frames
            self.end_position = end_position

    def get_samples(self, start: int, end: int) -> Samples:
        """Return a view of the samples from `start` to `end`, which must not have been discarded."""
        return self._samples[start - self._start_position : end - self._start_position]

    def get_frames(self, start: int, end: int) -> list[Frame]:
        """As `get_samples`, for the speech detector's measurements."""
        return self._frames[
            (start - self._start_position) // FRAME_SAMPLES : (end - self._start_position) // FRAME_SAMPLES
        ]

    def discard_before(self, position: int) -> None:
        position -= position % FRAME_SAMPLES
        if position > self._start_position:
            self._frames = self._frames[(position - self._start_position) // FRAME_SAMPLES :]
            self._samples = self._samples[position - self._start_position :]
            self._start_position = position

    def find_quietest_position(self, start: int, end: int) -> int:
        """Return the center of the 100 ms window with the least energy between `start` and `end`."""
        frame_count = (end - start) // FRAME_SAMPLES
        frames = self.get_samples(start, start + frame_count * FRAME_SAMPLES).reshape(-1, FRAME_SAMPLES)
        window_energies = np.convolve(frames.var(axis=1), np.ones(_ENERGY_WINDOW_FRAMES), "valid")
        return start + (int(window_energies.argmin()) + _ENERGY_WINDOW_FRAMES // 2) * FRAME_SAMPLES

    def copy(self) -> AudioBuffer:
        """Return a buffer of the same complete recording for another session. Neither may be appended to afterwards."""
        duplicate = copy(self)
        duplicate.boundaries, duplicate.level_changes = self.boundaries.copy(), self.level_changes.copy()
        return duplicate

"""Renders a recording as a test stream: with trailing room tone, under an acoustic condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from causalturn.audio.augmentation import apply_acoustics
from causalturn.audio.rendering import render_timeline
from causalturn.core.samples import Samples, db_to_amplitude, seconds_to_samples
from causalturn.core.timeline import AcousticConfig, Timeline, split_at_gaps
from causalturn.core.turns import END_SILENCE_SECONDS
from causalturn.evaluation.config import ConditionName
from causalturn.utils.errors import InputError

#: The minimum duration of a stream after its last word, since a live call continues after the speech ends.
TRAILING_SILENCE_SECONDS = 4.0
CONDITION_DESCRIPTIONS: dict[ConditionName, str] = {
    "clean": "clean",
    "mulaw": "8 kHz mu-law",
    "noise20": "noise at 20 dB",
    "noise10": "noise at 10 dB",
    "reverb": "reverberation",
    "quiet": "quiet speaker",
    "zeros": "pasted on zeros (the paper's protocol)",
}
_QUIET_SPEECH_RMS = db_to_amplitude(-50)
_SNR_DB = {"noise20": 20, "noise10": 10}


@dataclass(frozen=True)
class Condition:
    """`noises` and `impulses` are audio paths. A recording's id determines which of them it gets."""

    name: ConditionName
    noises: Sequence[str] = ()
    impulses: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.name == "reverb" and not self.impulses:
            raise InputError("the reverb condition needs eval.impulses: the paths of room impulse responses")

    def render_stream(self, timeline: Timeline) -> Samples:
        """Render `timeline` under this condition, extended to 4 s after its last word."""
        speech_end = max(word.end for word in timeline.words)
        duration = max(timeline.duration, speech_end + TRAILING_SILENCE_SECONDS)
        audio = render_timeline(replace(timeline, duration=duration))
        if self.name == "zeros":
            return _zero_non_speech(audio, timeline)
        return apply_acoustics(audio, self._build_acoustic_config(timeline))

    def _build_acoustic_config(self, timeline: Timeline) -> AcousticConfig:
        seed, speech_rms = crc32(timeline.id.encode()), timeline.level * timeline.room.gain
        match self.name:
            case "mulaw":
                return AcousticConfig(telephone=True)
            case "noise20" | "noise10":
                noise_file = self.noises[seed % len(self.noises)] if self.noises else None
                noise_level = speech_rms / db_to_amplitude(_SNR_DB[self.name])
                return AcousticConfig(seed, noise_level=noise_level, noise_file=noise_file)
            case "reverb":
                return AcousticConfig(impulse=self.impulses[seed % len(self.impulses)])
            case "quiet":
                return AcousticConfig(gain=min(1, _QUIET_SPEECH_RMS / speech_rms))
        return AcousticConfig()


def _zero_non_speech(audio: Samples, timeline: Timeline) -> Samples:
    output = np.zeros_like(audio)
    for words in split_at_gaps(timeline.words, END_SILENCE_SECONDS):
        utterance = slice(seconds_to_samples(words[0].start), seconds_to_samples(max(word.end for word in words)))
        output[utterance] = audio[utterance]
    return output

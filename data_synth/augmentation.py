"""Random acoustic conditions. One noise floor, gain and channel is applied to a whole example, speech and silence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator

from causalturn.core.samples import db_to_amplitude
from causalturn.core.timeline import AcousticConfig, Timeline

_RECORDED_NOISE_PROBABILITY = 0.4
_REVERBERATION_PROBABILITY = 0.2
_LEADING_SILENCE_SECONDS = 0.5


@dataclass(frozen=True)
class AcousticSampler:
    """The distribution of augmentations. The fields are the `pool` settings of the same names, with resolved paths."""

    noises: Sequence[str] = ()
    impulses: Sequence[str] = ()
    telephone_share: float = 0.33
    squelch_share: float = 0.0

    def sample_acoustics(self, rng: Generator, speech_level: float) -> AcousticConfig:
        """Sample the augmentation for an example whose speech has the RMS `speech_level`."""
        use_noise_file = bool(self.noises) and rng.random() < _RECORDED_NOISE_PROBABILITY
        use_impulse = bool(self.impulses) and rng.random() < _REVERBERATION_PROBABILITY
        acoustics = AcousticConfig(
            seed=int(rng.integers(2**31)),
            impulse=self.impulses[int(rng.integers(len(self.impulses)))] if use_impulse else None,
            noise_level=speech_level / db_to_amplitude(rng.uniform(8, 35) if use_noise_file else rng.uniform(15, 50)),
            noise_file=self.noises[int(rng.integers(len(self.noises)))] if use_noise_file else None,
            noise_colour=float(rng.uniform(0.3, 0.99)),
            gain=db_to_amplitude(rng.triangular(-52, -24, -16)) / speech_level,
            telephone=bool(rng.random() < self.telephone_share),
        )
        if rng.random() >= self.squelch_share:
            return acoustics
        squelch = speech_level / db_to_amplitude(rng.uniform(22, 34))
        return replace(acoustics, squelch=squelch, noise_level=min(acoustics.noise_level, squelch / 2))


def sample_noise_floor(rng: Generator, speech_level: float) -> AcousticConfig:
    """Sample noise 30 to 40 dB below `speech_level`, for a spliced stream that would have digital silence."""
    return AcousticConfig(
        seed=int(rng.integers(2**31)), noise_level=speech_level / db_to_amplitude(rng.uniform(30, 40))
    )


def wrap_as_single_turn(speech: Timeline, rng: Generator) -> Timeline:
    """Return `speech` as a recording of one turn, with 0.5 s of leading silence and a noise floor."""
    empty = replace(speech, duration=0, words=(), spans=(), turn_ends=(), room=sample_noise_floor(rng, speech.level))
    return replace(empty.overlay_timeline(speech, _LEADING_SILENCE_SECONDS), fill_gaps=False)

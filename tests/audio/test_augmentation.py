import numpy as np
import pytest
import soundfile

from causalturn.audio.augmentation import apply_acoustics, synthesize_matching_noise
from causalturn.core.samples import SAMPLE_RATE, compute_rms
from causalturn.core.timeline import AcousticConfig
from tests.support.tones import synthesize_tones

AUDIO, _ = synthesize_tones("0.3 red green 0.3")


def test_fill_noise_matches_the_noise_floor():
    assert compute_rms(synthesize_matching_noise(AUDIO, SAMPLE_RATE, seed=0)) == pytest.approx(1e-3, rel=0.15)


def test_augmentation_is_causal(tmp_path):
    impulse_path = str(tmp_path / "impulse.wav")
    soundfile.write(impulse_path, 0.9 ** np.arange(400), SAMPLE_RATE)
    config = AcousticConfig(seed=1, impulse=impulse_path, noise_level=0.01, telephone=True, squelch=0.03)
    for cut in range(1000, len(AUDIO), 1000):
        assert np.allclose(apply_acoustics(AUDIO[:cut], config), apply_acoustics(AUDIO, config)[:cut], atol=1e-6)


def test_squelch_keeps_words_and_zeroes_silence():
    audio, words = synthesize_tones("1 red 1 green 1")
    squelched = apply_acoustics(audio, AcousticConfig(squelch=0.005))
    for word in words:
        start, end = (round(word[key] * SAMPLE_RATE) for key in ("start", "end"))
        assert np.array_equal(squelched[start + 160 : end], audio[start + 160 : end])
        assert not squelched[start - SAMPLE_RATE // 2 : start].any()

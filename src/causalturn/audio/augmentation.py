"""Fill noise, and acoustic augmentation in which no output sample depends on a later input sample."""

from functools import lru_cache

import numpy as np
from scipy import ndimage, signal

from causalturn.audio.decoding import read_audio
from causalturn.core.samples import SAMPLE_RATE, Samples, compute_rms
from causalturn.core.timeline import AcousticConfig

NOISE_CHANNEL = 0
_NOISE_FRAME_SAMPLES = 512
# The fraction of frames, by lowest variance, from which the noise floor is estimated.
_NOISE_FRAME_FRACTION = 0.1
_MAX_NOISE_FILE_SECONDS = 600
_TELEPHONE_FILTER = signal.ellip(6, 0.5, 70, (250, 3400), "bandpass", fs=SAMPLE_RATE, output="sos")
_MU = 255
# The squelch measures power with a time constant of 10 ms.
_SQUELCH_POLE = 1 - 100 / SAMPLE_RATE
_HANGOVER_SAMPLE_RANGE = (SAMPLE_RATE // 100, SAMPLE_RATE // 7)


def synthesize_matching_noise(recording: Samples, sample_count: int, seed: int) -> Samples:
    """Return `sample_count` samples of noise with the spectrum and level of the quietest frames of `recording`."""
    frame_size = _NOISE_FRAME_SAMPLES
    frames = recording[: len(recording) // frame_size * frame_size].reshape(-1, frame_size)
    # Digital silence, such as a codec's padding, is not the noise floor.
    frames = frames[np.count_nonzero(frames, axis=1) > frame_size // 4]
    if not len(frames):
        return np.zeros(sample_count, np.float32)
    noise_frames = frames[np.argsort(frames.var(axis=1))[: max(2, int(len(frames) * _NOISE_FRAME_FRACTION))]]
    noise_frames = noise_frames - noise_frames.mean()
    window = signal.windows.hann(frame_size, sym=False)
    magnitude = np.sqrt(np.mean(np.abs(np.fft.rfft(noise_frames * window)) ** 2, axis=0))
    response = np.fft.fftshift(np.fft.irfft(magnitude)) * window
    response *= compute_rms(noise_frames) / max(float(np.linalg.norm(response)), 1e-12)
    white_noise = np.random.default_rng(seed).standard_normal(sample_count + frame_size - 1, np.float32)
    return signal.oaconvolve(white_noise, response.astype(np.float32), "valid")


def apply_acoustics(samples: Samples, config: AcousticConfig) -> Samples:
    """Apply the reverberation, noise, squelch, gain and telephone codec of `config`. The length is unchanged."""
    if config.impulse:
        samples = signal.oaconvolve(samples, _load_impulse_response(config.impulse))[: len(samples)]
    if config.noise_level:
        samples = samples + config.noise_level * _generate_unit_noise(config, len(samples))
    if config.squelch:
        samples = samples * _compute_squelch_mask(samples, config)
    samples = np.clip(samples * config.gain, -1, 1)
    if config.telephone:
        samples = _apply_telephone_codec(samples)
    return samples.astype(np.float32)


@lru_cache(maxsize=64)
def _load_impulse_response(path: str) -> Samples:
    """Trim the response to its direct path, which preserves word times, and normalize its energy."""
    response = read_audio(path, channel=0)
    response = response[np.argmax(np.abs(response)) :]
    return response / np.linalg.norm(response)


def read_noise_recording(path: str) -> Samples:
    """Return the part of a noise file that is used: its `NOISE_CHANNEL`, up to ten minutes."""
    return read_audio(path, NOISE_CHANNEL, duration=_MAX_NOISE_FILE_SECONDS)


@lru_cache(maxsize=64)
def _load_unit_noise(path: str) -> Samples:
    noise = read_noise_recording(path)
    return noise / max(compute_rms(noise), 1e-9)


def _generate_unit_noise(config: AcousticConfig, sample_count: int) -> Samples:
    """Return noise with an RMS of about 1."""
    rng = np.random.default_rng(config.seed)
    if config.noise_file:
        noise = _load_unit_noise(config.noise_file)
        return noise.take(np.arange(sample_count) + rng.integers(len(noise)), mode="wrap")
    pole = config.noise_colour
    return signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal(sample_count, np.float32))


def _compute_squelch_mask(samples: Samples, config: AcousticConfig) -> Samples:
    """Return 1 where the smoothed power exceeds the threshold and during a hangover after it, and 0 elsewhere."""
    power = signal.lfilter([1 - _SQUELCH_POLE], [1, -_SQUELCH_POLE], np.square(samples))
    radius = int(np.random.default_rng(config.seed).integers(*_HANGOVER_SAMPLE_RANGE)) // 2
    return ndimage.maximum_filter1d(power > config.squelch**2, 2 * radius + 1, mode="constant", origin=radius)


def _apply_telephone_codec(samples: Samples) -> Samples:
    """Downsample to 8 kHz, quantize to 8-bit mu-law, and upsample."""
    narrowband = np.clip(signal.sosfilt(_TELEPHONE_FILTER, samples)[::2], -1, 1)
    codes = np.round(127 * np.log1p(_MU * np.abs(narrowband)) / np.log1p(_MU))
    upsampled = np.zeros(len(samples))
    upsampled[::2] = 2 * np.sign(narrowband) * np.expm1(codes / 127 * np.log1p(_MU)) / _MU
    return signal.sosfilt(_TELEPHONE_FILTER, upsampled)

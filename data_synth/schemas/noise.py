"""The schema of loud sounds that are not speech."""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.random import Generator

from causalturn.audio.augmentation import NOISE_CHANNEL, read_noise_recording
from causalturn.audio.vad import compute_speech_probabilities
from causalturn.core.samples import SAMPLE_RATE, Samples, db_to_amplitude, seconds_to_samples
from causalturn.core.timeline import Span, Timeline
from causalturn.utils.errors import InputError
from data_synth.contexts import build_hotword_context
from data_synth.names import sample_name
from data_synth.schemas.inputs import SchemaInputs
from data_synth.schemas.registry import Candidate, register_schema

_DURATION_SECONDS = (0.6, 3.0)
# Relative to the level of speech.
_LEVEL_DB = (-15, 3)
_HOTWORD_PROBABILITY, _MAX_HOTWORDS = 0.5, 20
# `pool.noises` may include background voices, which must not get an empty target at the level of speech.
_MAX_MEAN_SPEECH_PROBABILITY = 0.2
_MIN_RMS = 1e-4


@cache
def _read_noise(path: str) -> Samples | None:
    """Return the samples of `path`, or None if it is a recording of speech."""
    samples = read_noise_recording(path)
    return samples if compute_speech_probabilities(samples).mean() <= _MAX_MEAN_SPEECH_PROBABILITY else None


@register_schema("noise", seed_key="noise", labeler="causal")
def sample_noise(inputs: SchemaInputs, rng: Generator) -> Candidate | None:
    """An excerpt of one of `pool.noises`, about as loud as speech. Half of the examples have a hotword list."""
    noises = [(path, samples) for path in inputs.config.noises if (samples := _read_noise(path)) is not None]
    if not noises:
        raise InputError("pool.shares.noise needs a recording without speech in pool.noises")
    path, samples = noises[rng.integers(len(noises))]
    length = min(len(samples), seconds_to_samples(rng.uniform(*_DURATION_SECONDS)))
    start = int(rng.integers(len(samples) - length + 1))
    if (rms := float(np.std(samples[start : start + length]))) < _MIN_RMS:
        return None
    duration = length / SAMPLE_RATE
    timeline = Timeline(f"noise-{start}", inputs.speech.sample_utterance(rng).speaker, duration)
    gain = timeline.level * db_to_amplitude(rng.uniform(*_LEVEL_DB)) / rms
    names = [sample_name(rng, inputs.split) for _ in range(rng.integers(1, _MAX_HOTWORDS + 1))]
    context = build_hotword_context(names, rng) if rng.random() < _HOTWORD_PROBABILITY else ""
    span = Span(path, start / SAMPLE_RATE, duration, channel=NOISE_CHANNEL, gain=gain)
    return Candidate(replace(timeline, spans=(span,), context=context), duration)

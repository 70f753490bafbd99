"""The `voice` gate on synthetic speech. The session's tests cover the level-based detection."""

from dataclasses import replace

import numpy as np
import pytest

from causalturn.audio.rendering import render_timeline
from causalturn.audio.vad import VadStream, compute_speech_probabilities, import_silero
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, seconds_to_samples
from causalturn.core.timeline import AcousticConfig, Timeline
from causalturn.streaming.audio_buffer import AudioBuffer
from data_synth.voices import load_voices


@pytest.fixture(scope="module")
def timeline(tmp_path_factory):
    voice = load_voices("test", tmp_path_factory.mktemp("speech"))[0]
    empty = Timeline("call", "voice", 0, room=AcousticConfig(noise_level=1e-3), fill_gaps=False)
    return replace(empty.overlay_timeline(voice.synthesize_speech("Send me a new one."), 1.5), duration=7)


def detect_boundaries(audio, gate, split_points=()):
    buffer = AudioBuffer(Policy(gate=gate))
    for packet in np.split(audio, split_points):
        buffer.append(packet)
    return list(buffer.boundaries)


def detect_boundary_times(audio, gate):
    return [boundary.position / SAMPLE_RATE for boundary in detect_boundaries(audio, gate)]


def add_noise_bursts(audio, start_seconds):
    noisy, rng = audio.copy(), np.random.default_rng(0)
    for start in range(seconds_to_samples(start_seconds), len(audio) - SAMPLE_RATE, SAMPLE_RATE // 3):
        noisy[start : start + 2400] += 0.03 * rng.standard_normal(2400) * np.linspace(1, 0, 2400)
    return noisy


@pytest.mark.parametrize("gain", [1, 0.02])
def test_level_determines_boundaries_in_clean_audio(timeline, gain):
    audio = render_timeline(timeline) * np.float32(gain)
    times = detect_boundary_times(audio, "voice")
    assert times == pytest.approx(detect_boundary_times(audio, "adaptive"), abs=0.03)
    assert [times[0], times[-1]] == pytest.approx([timeline.words[0].start, timeline.words[-1].end], abs=0.1)


def test_voice_gate_rejects_noise_bursts_after_last_word(timeline):
    speech_end = timeline.words[-1].end
    audio = add_noise_bursts(render_timeline(timeline), speech_end + 0.3)
    assert detect_boundary_times(audio, "adaptive")[-1] > speech_end + 2
    assert detect_boundary_times(audio, "voice")[-1] == pytest.approx(speech_end, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_boundaries_and_probabilities_are_independent_of_packet_size(timeline, seed):
    audio = add_noise_bursts(render_timeline(timeline), 0.2)
    split_points = np.sort(np.random.default_rng(seed).integers(len(audio), size=300))
    assert detect_boundaries(audio, "voice", split_points) == detect_boundaries(audio, "voice")
    probabilities = list(map(VadStream().process_audio, np.split(audio, split_points)))
    assert np.array_equal(np.concatenate(probabilities), compute_speech_probabilities(audio))


def test_probabilities_match_silero_package(timeline):
    audio = np.tile(render_timeline(timeline), 4)[: 800 * 512]
    expected = import_silero().load_silero_vad(sequence=True).audio_forward(audio)
    assert np.array_equal(compute_speech_probabilities(audio), expected)

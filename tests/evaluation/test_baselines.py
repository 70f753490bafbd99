import asyncio
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from causalturn.audio import vad
from causalturn.audio.rendering import render_timeline
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE
from causalturn.core.timeline import AcousticConfig, Timeline
from causalturn.evaluation.baselines import transducer
from causalturn.evaluation.baselines.controls import RandomDetector
from causalturn.evaluation.baselines.registry import DETECTOR_FACTORIES, create_detectors
from causalturn.evaluation.baselines.smart_turn import PIPECAT_DEFAULTS, SmartTurn
from causalturn.evaluation.baselines.timeouts import GateTimeout, RmsTimeout, SileroTimeout
from causalturn.evaluation.conditions import Condition
from causalturn.evaluation.config import TransducerConfig
from causalturn.evaluation.live_check import check_causality
from causalturn.evaluation.replay import replay_recordings
from data_synth.voices import load_voices
from tests.support.tones import TONE_POLICY, synthesize_tones


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    voice = load_voices("test", tmp_path_factory.mktemp("speech"))[1]
    timeline = Timeline("call", "voice", 0, level=0.1, room=AcousticConfig(noise_level=3e-4), fill_gaps=False)
    for text, gap in (
        ("I was wondering if, um,", 1),
        ("you could help me with my bill.", 0.7),
        ("What time do you close?", 4),
    ):
        timeline = timeline.overlay_timeline(voice.synthesize_speech(text), timeline.duration + gap)
    return render_timeline(replace(timeline, duration=timeline.duration + 4)), timeline


def get_end_times(detector, audio, **setting):
    return [event.time for event in detector.run_live(audio, setting)]


def test_timeouts_fire_once_in_each_silence_that_is_long_enough():
    audio, _ = synthesize_tones("1 red 0.4 green 0.95 blue 3")  # words end at 1.3, 2.05 and 3.35
    assert get_end_times(RmsTimeout(), audio, threshold=0.01, timeout=0.6) == pytest.approx([2.66, 3.96])
    assert get_end_times(GateTimeout(TONE_POLICY), audio, timeout=0.6) == pytest.approx([2.65, 3.95], abs=0.021)
    assert get_end_times(RmsTimeout(on_chunks=True), audio, threshold=0.01, timeout=0.5) == [3.0, 4.0]
    assert get_end_times(RmsTimeout(), audio, threshold=1e-4, timeout=0.6) == []


def test_silero_detects_speech_and_keeps_the_torch_thread_count(call):
    audio, timeline = call
    thread_count = torch.get_num_threads()
    expected = [timeline.words[index].end + 1.5 for index in (11, -1)]
    assert get_end_times(SileroTimeout(), audio, threshold=0.5, timeout=1.5) == pytest.approx(expected, abs=0.25)
    assert torch.get_num_threads() == thread_count


def test_the_random_detector_fires_at_its_rate():
    assert len(get_end_times(RandomDetector(), synthesize_tones("1000")[0])) == pytest.approx(1900, rel=0.06)


@pytest.mark.parametrize("name", DETECTOR_FACTORIES)
def test_every_registered_detector_is_causal(call, name):
    audio = np.where(np.abs(call[0]) < 2e-3, 0, call[0]) if name == "zero" else call[0]
    for detector in create_detectors(name, Policy()):
        setting = detector.sweep[len(detector.sweep) // 2]
        assert detector.run_live(audio, setting)
        check_causality(detector, setting, [audio])


def test_smart_turn_ends_turns_when_pipecat_itself_does(call, monkeypatch):
    from pipecat.audio.turn.smart_turn import base_smart_turn
    from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3
    from pipecat.audio.vad.silero import SileroVADAnalyzer

    pcm = np.round(call[0] * 32768).astype(np.int16)
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(base_smart_turn, "time", SimpleNamespace(monotonic=lambda: clock.now, perf_counter=lambda: 0))

    async def run_pipecat():
        vad_analyzer, analyzer, is_speaking, ends = SileroVADAnalyzer(), LocalSmartTurnAnalyzerV3(), False, []
        for component in (vad_analyzer, analyzer):
            component.set_sample_rate(SAMPLE_RATE)
        analyzer.update_vad_start_secs(vad_analyzer.params.start_secs)
        for end in range(512, len(pcm) + 1, 512):
            clock.now, frame = end / SAMPLE_RATE, pcm[end - 512 : end].tobytes()
            state, was_speaking = (await vad_analyzer.analyze_audio(frame)).name, is_speaking
            is_speaking = {"SPEAKING": True, "QUIET": False}.get(state, is_speaking)
            turn_state = analyzer.append_audio(frame, is_speaking)
            if was_speaking and not is_speaking:
                turn_state, _ = await analyzer.analyze_end_of_turn()
            ends += [clock.now] * (turn_state.name == "COMPLETE")
        return ends

    expected = asyncio.run(run_pipecat())
    assert len(expected) >= 2
    assert get_end_times(SmartTurn(), call[0], **PIPECAT_DEFAULTS) == pytest.approx(expected, abs=0.04)


def test_smart_turn_runs_inside_an_event_loop(call):
    async def run_in_notebook():
        return get_end_times(SmartTurn(), call[0][: 8 * SAMPLE_RATE], **PIPECAT_DEFAULTS | {"fallback": 0.3})

    assert asyncio.run(run_in_notebook())


def test_a_replay_runs_silero_once_for_all_detectors(call, monkeypatch):
    monkeypatch.setattr(transducer, "get_transducer_identity", str)
    monkeypatch.setattr(transducer, "load_transducer", mock.MagicMock())
    monkeypatch.setattr(transducer, "transcribe_turns", lambda model, audio, turns, *_: [[] for _ in turns])
    model = mock.Mock(wraps=vad._load_model())
    monkeypatch.setattr(vad, "_load_model", lambda: model)
    vad.compute_speech_probabilities(Condition("clean").render_stream(call[1]))
    single_pass_count = model.run.call_count
    model.run.reset_mock()
    detectors = transducer.create_transducer_detectors("RNN-T", TransducerConfig(model="model"))
    for detector in detectors:
        detector.transcribes = False
    plan = {detector: detector.sweep[:1] for detector in (*detectors, *create_detectors("silero", Policy()))}
    results = replay_recordings([call[1]], Condition("clean"), plan, "test")
    assert all(result.events[0] for (result,) in results.values())
    assert model.run.call_count <= single_pass_count


def test_smart_turn_on_plain_silero_ends_quiet_turns_that_pipecat_misses(call):
    quiet_audio, setting = call[0][: 8 * SAMPLE_RATE] / 60, PIPECAT_DEFAULTS | {"fallback": 0.3}
    assert not get_end_times(SmartTurn(), quiet_audio, **setting)
    assert get_end_times(SmartTurn(uses_plain_silero=True), quiet_audio, **setting)

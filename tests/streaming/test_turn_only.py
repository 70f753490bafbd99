"""Turn-only mode, with a forecast from tones."""

import numpy as np
import pytest

from causalturn import Endpointer, InputError
from causalturn.core.samples import SAMPLE_RATE
from causalturn.labeling.forecast_targets import TURN_ONLY_WINDOW_SECONDS
from causalturn.streaming.session_runner import SessionRunner
from tests.support.serving import ToneEngine
from tests.support.tones import TONE_POLICY, decode_with_forecast, sample_script, synthesize_tones

POLICY = TONE_POLICY.copy_with(endpoint_rule="forecast", transcribe=False, eager_threshold=None)


def stream_audio(audio, engine=None, split_points=(), **changes):
    stream = Endpointer.from_engine(engine or ToneEngine(decode_with_forecast), POLICY.copy_with(**changes)).stream()
    return [event for packet in np.split(audio, split_points) for event in stream.feed(packet)] + stream.close()


def test_each_stop_costs_one_short_encoder_pass_and_events_have_no_text():
    engine = ToneEngine(decode_with_forecast)
    audio, words = synthesize_tones(f"1 {'red green ' * 30} and 1 blue the gold 2 red the 3 gold")
    events = stream_audio(audio, engine, np.arange(0, len(audio), 800))
    assert [(event.event, event.trigger) for event in events] == [
        pair for trigger in ("model", "timeout", "flush") for pair in (("start", None), ("end", trigger))
    ]
    assert [events[1].time, events[3].time] == pytest.approx([words[-4]["end"] + 0.2, words[-2]["end"] + 2], abs=0.02)
    assert events[0].time == pytest.approx(1.15, abs=0.02)
    assert {event.text for event in events} == {None}
    requests = [request for batch in engine.batches for request in batch]
    assert [(request.transcribe, request.return_features) for request in requests] == [(False, True)] * 3
    assert len(requests[0].audio) == TURN_ONLY_WINDOW_SECONDS * SAMPLE_RATE


@pytest.mark.parametrize("seed", range(4))
def test_ends_depend_on_neither_packet_sizes_nor_optional_events(seed):
    rng = np.random.default_rng(seed)
    audio = synthesize_tones(sample_script(rng), seed=seed)[0]
    events = stream_audio(audio, eager_threshold=0.5, max_segment=4)
    split_points = np.sort(rng.integers(len(audio), size=300))
    assert stream_audio(audio, split_points=split_points, eager_threshold=0.5, max_segment=4) == events
    ((ends,),) = SessionRunner(ToneEngine(decode_with_forecast), POLICY).sweep(
        [audio], [POLICY.copy_with(max_segment=4)]
    )
    assert ends
    assert ends == [event for event in events if event.event == "end"]


def test_marker_rule_is_rejected():
    with pytest.raises(InputError, match="endpoint_rule=forecast"):
        Endpointer(transcribe=False, endpoint_rule="marker")

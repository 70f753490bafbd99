from unittest import mock

import numpy as np

from causalturn.audio import vad


def test_memoized_probabilities_equal_computed_ones_and_need_no_model_call(monkeypatch):
    session = mock.Mock(wraps=vad._load_model())
    monkeypatch.setattr(vad, "_load_model", lambda: session)
    rng = np.random.default_rng(0)
    first, second, suffix = (rng.normal(0, 0.1, vad._MAX_BATCH_SAMPLES).astype(np.float32) for _ in range(3))
    # The last batches have the same samples, but follow different states.
    second[-vad.FRAME_SAMPLES :] = first[-vad.FRAME_SAMPLES :]
    streams = [np.concatenate((prefix, suffix)) for prefix in (first, second)]
    expected = list(map(vad.compute_speech_probabilities, streams))
    for expected_call_count in (4, 0):
        session.reset_mock()
        with vad.memoize_probabilities():
            np.testing.assert_array_equal(list(map(vad.compute_speech_probabilities, streams)), expected)
        assert session.run.call_count == expected_call_count
    vad.compute_speech_probabilities(streams[0])
    assert session.run.call_count == 2

from functools import partial

import numpy as np
import pytest

from causalturn.audio import vad
from tests.support.labeled_clips import write_dataset


@pytest.fixture
def write_labels(tmp_path, monkeypatch):
    """`write_dataset` in `tmp_path`. The VAD is disabled, since it classifies some tones as speech and not others."""
    monkeypatch.setattr(vad, "compute_speech_probabilities", lambda audio: np.zeros(1))
    return partial(write_dataset, tmp_path)

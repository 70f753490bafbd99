"""A streaming RNN-T with ends from a Silero timeout. Its state policy changes the text, but not the end times."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from causalturn.audio.vad import FRAME_SECONDS
from causalturn.core.detector import Detector, build_grid
from causalturn.core.events import Event
from causalturn.core.samples import Samples
from causalturn.core.state_policy import STATE_NAMES, SUBSTANTIAL_TOKENS, StateName
from causalturn.evaluation.baselines.timeouts import SilenceFinder, SileroTimeout
from causalturn.evaluation.config import TransducerConfig
from causalturn.transducers.base import Transducer
from causalturn.transducers.conversation import transcribe_turns
from causalturn.transducers.loading import get_transducer_identity, load_transducer

_VAD_THRESHOLD = 0.5
# Each setting transcribes the whole set, so the sweep is coarse. `SileroTimeout` has the fine one.
_TIMEOUTS = (0.3, 0.45, 0.6, 1.0)
_PRE_ROLL_SECONDS = 0.2


@dataclass(frozen=True)
class _StreamFeatures:
    audio: Samples
    #: The start time of each speech frame.
    speech_times: list[float]
    find_silences: SilenceFinder


class TransducerDetector(Detector):
    """One state policy of the model that `get_model` returns. `k` is the rollback policy's token threshold."""

    transcribes = True
    is_baseline = False

    def __init__(self, name: str, config: TransducerConfig, state: StateName, get_model: Callable[[], Transducer]):
        self.name = f"{name}, {state}"
        self.sweep = build_grid(timeout=_TIMEOUTS, **({"k": SUBSTANTIAL_TOKENS} if state == "rollback" else {}))
        self._identity = (get_transducer_identity(config.model), config.look_ahead_ms, self.sweep)
        self._state = state
        self._get_model = get_model
        self._silero_timeout = SileroTimeout()

    def get_identity(self) -> object:
        return self._identity

    def preprocess(self, audio: Samples) -> _StreamFeatures:
        activity = self._silero_timeout.compute_activity(audio)
        speech_times = (activity >= _VAD_THRESHOLD).nonzero()[0] * FRAME_SECONDS
        return _StreamFeatures(audio, speech_times.tolist(), self._silero_timeout.create_silence_finder(activity))

    def ends(self, features: _StreamFeatures, timeout: float, k: int = 0) -> Iterator[Event]:
        end_times = [end.time for end in self._silero_timeout.ends(features.find_silences, _VAD_THRESHOLD, timeout)]
        speech_times, turns = iter(features.speech_times), []
        for previous_end, end_time in zip([0.0, *end_times], end_times, strict=False):
            onset = next(time for time in speech_times if time >= previous_end - FRAME_SECONDS / 2)
            turns.append((max(previous_end, onset - _PRE_ROLL_SECONDS), end_time))
        model = self._get_model()
        tokens_by_turn = transcribe_turns(model, features.audio, turns, self._state, k)
        for end_time, tokens in zip(end_times, tokens_by_turn, strict=True):
            yield Event("end", end_time, model.text(tokens), trigger="timeout")


def create_transducer_detectors(name: str, config: TransducerConfig) -> list[Detector]:
    """Create a detector for each state policy. They share one model, which is loaded on first use."""
    get_model = cache(lambda: load_transducer(config.model, config.look_ahead_ms))
    return [TransducerDetector(name, config, state, get_model) for state in STATE_NAMES]

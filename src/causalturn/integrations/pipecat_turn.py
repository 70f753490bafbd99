"""A Pipecat turn analyzer, which works beside any speech-to-text service."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor

from pipecat.audio.turn.base_turn_analyzer import BaseTurnAnalyzer, BaseTurnParams, EndOfTurnState

from causalturn.core.samples import SAMPLE_RATE
from causalturn.inference.engine import Hypothesis
from causalturn.streaming.endpointer import Endpointer
from causalturn.streaming.packet_decoder import PacketDecoder
from causalturn.streaming.session import Session


class CausalTurnAnalyzer(BaseTurnAnalyzer):
    """Runs one call's session in turn-only mode. Decodes run in a worker thread.

    A turn is complete once the session has ended it and Pipecat's VAD reports silence.

    Args:
        endpointer: The model, which calls can share; by default the pretrained adapter is loaded. Its policy must
            have `endpoint_rule: forecast`.
        sample_rate: The audio's sample rate in Hz; by default the pipeline's.
    """

    def __init__(self, endpointer: Endpointer | None = None, *, sample_rate: int | None = None):
        super().__init__(sample_rate=sample_rate)
        endpointer = endpointer or Endpointer()
        self._engine = endpointer.engine
        self._session = Session(endpointer.policy.copy_with(transcribe=False, eager_threshold=None))
        self._decoder = PacketDecoder(sample_rate or SAMPLE_RATE)
        self._executor = ThreadPoolExecutor(1, "causalturn-turn")
        self._pending_decode: Future[list[Hypothesis]] | None = None
        # The stream time at which Pipecat's VAD last reported speech; None if it has not in this turn.
        self._last_speech_time: float | None = None
        self._has_ended = False

    @property
    def speech_triggered(self) -> bool:
        return self._last_speech_time is not None

    @property
    def params(self) -> BaseTurnParams:
        return BaseTurnParams()

    def set_sample_rate(self, sample_rate: int) -> None:
        super().set_sample_rate(sample_rate)
        self._decoder = PacketDecoder(self.sample_rate)

    def append_audio(self, buffer: bytes, is_speech: bool) -> EndOfTurnState:
        self._session.push_audio(self._decoder.decode(buffer))
        self._run_session()
        if is_speech:
            self._last_speech_time = self._session.audio_seconds
            return EndOfTurnState.INCOMPLETE
        return self._pop_state()

    async def analyze_end_of_turn(self) -> tuple[EndOfTurnState, None]:
        """Return the state once all audio so far is processed. A later end is reported by `append_audio`."""
        while self._pending_decode:
            await asyncio.shield(asyncio.wrap_future(self._pending_decode))
            self._run_session()
        return self._pop_state(), None

    def clear(self) -> None:
        self._last_speech_time, self._has_ended = None, False
        self._session.force_end()
        self._run_session()

    async def cleanup(self) -> None:
        self._executor.shutdown(wait=False)

    def _run_session(self) -> None:
        """Process the audio up to the next unfinished decode, without waiting for it."""
        if self._pending_decode:
            if not self._pending_decode.done():
                return
            decode, self._pending_decode = self._pending_decode, None
            self._session.complete_step(*decode.result())
        if step := self._session.get_next_step():
            self._pending_decode = self._executor.submit(self._engine.decode, [self._session.build_request(step)])
        for event in self._session.pop_events():
            self._has_ended = event.event == "end" and event.trigger != "flush"

    def _pop_state(self) -> EndOfTurnState:
        """Report each end once. Sound that only Pipecat's VAD takes for speech ends after the policy's `timeout`."""
        session = self._session
        if self._last_speech_time is None:
            return EndOfTurnState.INCOMPLETE
        is_timeout = session.audio_seconds - self._last_speech_time >= session.policy.timeout
        if not (self._has_ended or (is_timeout and not session.has_open_turn)):
            return EndOfTurnState.INCOMPLETE
        self._last_speech_time, self._has_ended = None, False
        return EndOfTurnState.COMPLETE

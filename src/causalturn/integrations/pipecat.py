"""A Pipecat speech-to-text service that also decides when the user's turn ends. A frame's `result` is its event."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InterimTranscriptionFrame,
    ProposedUserStartedSpeakingFrame,
    ProposedUserStoppedSpeakingFrame,
    StartFrame,
    STTMetadataFrame,
    TranscriptionFrame,
)
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import STTService
from pipecat.turns.eager_end_of_turn_mixin import EagerEndOfTurnSTTServiceMixin
from pipecat.utils.time import time_now_iso8601

from causalturn.core.events import Event
from causalturn.integrations.agent_stream import AgentStream
from causalturn.streaming.endpointer import Endpointer
from causalturn.streaming.live_calls import build_context


class CausalTurnSTTService(EagerEndOfTurnSTTServiceMixin, STTService):
    """Transcribes one call in this process. The assistant aggregator's turns become the model's context.

    Args:
        endpointer: The model, which calls can share; by default the pretrained adapter is loaded.
        keyterms: Hotwords.
        should_interrupt: Whether the start of a user turn interrupts the agent.
        **options: Passed to Pipecat's base classes, for example `enable_eager_end_of_turn=True`.
    """

    def __init__(
        self,
        endpointer: Endpointer | None = None,
        *,
        keyterms: Sequence[str] = (),
        should_interrupt: bool = True,
        **options: Any,
    ):
        super().__init__(settings=STTSettings(model="causalturn", language=None), **options)
        self._endpointer = endpointer or Endpointer()
        self._endpointer.engine.validate_context(build_context(keyterms, ""))
        self._keyterms = keyterms
        self._should_interrupt = should_interrupt
        self._event_task: asyncio.Task[None] | None = None

    @property
    def supports_ttfs(self) -> bool:
        """False, because the transcript arrives with the end of the turn and the pipeline need not wait for it."""
        return False

    def service_metadata_frame(self) -> STTMetadataFrame:
        """Tell the user aggregator to follow this service's turns."""
        frame = super().service_metadata_frame()
        frame.user_turn_strategies = self.recommended_user_turn_strategies(enable_interruptions=self._should_interrupt)
        return frame

    async def start(self, frame: StartFrame) -> None:
        await super().start(frame)
        self._stream = AgentStream(self._endpointer, self.sample_rate, self._keyterms, self.eager_end_of_turn_enabled)
        self._event_task = self.create_task(self._forward_events())

    async def stop(self, frame: EndFrame) -> None:
        if task := self._event_task:
            self._stream.close()
            await task
            self._event_task = None
        await super().stop(frame)

    async def cleanup(self) -> None:
        if task := self._event_task:
            self._event_task = None
            await self.cancel_task(task)
        await super().cleanup()

    async def run_stt(self, audio: bytes) -> AsyncGenerator[Frame | None]:
        if self._event_task and not self._event_task.done():
            self._stream.push_audio(audio)
        yield None

    async def _process_assistant_turn(self, text: str) -> None:
        self._stream.set_agent_text(text)

    async def _forward_events(self) -> None:
        try:
            async for event in self._stream.read_events():
                await self._push_event(event)
        except Exception as error:
            await self.push_error(f"causalturn failed: {error!r}", exception=error)

    async def _push_event(self, event: Event) -> None:
        text, user_id = event.text or "", self._user_id
        if event.event == "start":
            await self.broadcast_frame(ProposedUserStartedSpeakingFrame)
        match event.event:
            case "start" | "partial":
                await self.push_frame(InterimTranscriptionFrame(text, user_id, time_now_iso8601(), result=event))
            case "eager_end":
                await self._push_eager_end_of_turn(text, user_id=user_id, result=event)
            case "resumed":
                await self._cancel_eager_end_of_turn()
            case "end":
                self._clear_eager_end_of_turn()
                await self.push_frame(
                    TranscriptionFrame(text, user_id, time_now_iso8601(), result=event, finalized=True)
                )
                await self.broadcast_frame(ProposedUserStoppedSpeakingFrame)

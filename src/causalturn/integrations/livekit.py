"""A LiveKit Agents speech-to-text plugin that also decides when the user's turn ends."""

import asyncio
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from livekit import rtc
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, APIConnectOptions, ConversationItemAddedEvent, stt
from livekit.agents.types import TimedString

from causalturn.core.events import Event
from causalturn.core.samples import SAMPLE_RATE
from causalturn.integrations.agent_stream import AgentStream
from causalturn.streaming.endpointer import Endpointer
from causalturn.streaming.live_calls import build_context

_TRANSCRIPT_TYPES = {
    "start": stt.SpeechEventType.INTERIM_TRANSCRIPT,
    "partial": stt.SpeechEventType.INTERIM_TRANSCRIPT,
    "resumed": stt.SpeechEventType.INTERIM_TRANSCRIPT,
    "eager_end": stt.SpeechEventType.PREFLIGHT_TRANSCRIPT,
    "end": stt.SpeechEventType.FINAL_TRANSCRIPT,
}


class CausalTurnSTT(stt.STT):
    """Transcribes one `AgentSession` in this process. The assistant's messages become the model's context.

    Args:
        endpointer: The model, which sessions can share; by default the pretrained adapter is loaded.
        keyterms: Hotwords.
        eager_ends: Whether to send preflight transcripts, on which LiveKit starts a reply speculatively.
        language: The language code that transcripts are labeled with; by default the endpointer's.
    """

    def __init__(
        self,
        endpointer: Endpointer | None = None,
        *,
        keyterms: Sequence[str] = (),
        eager_ends: bool = False,
        language: str | None = None,
    ):
        capabilities = stt.STTCapabilities(
            streaming=True, interim_results=True, offline_recognize=False, chat_context=True
        )
        super().__init__(capabilities=capabilities)
        self._endpointer = endpointer or Endpointer()
        self._endpointer.engine.validate_context(build_context(keyterms, ""))
        self._keyterms = keyterms
        self._eager_ends = eager_ends
        self._language = language or self._endpointer.language
        self._agent_text = ""
        self._agent_stream: AgentStream | None = None

    @property
    def model(self) -> str:
        return self._endpointer.engine.model_id or "unknown"

    @property
    def provider(self) -> str:
        return "causalturn"

    def stream(
        self, *, language: Any = None, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> stt.SpeechStream:
        """Open a stream. A session reopens its stream at an agent handoff, so the context carries over."""
        self._agent_stream = AgentStream(self._endpointer, SAMPLE_RATE, self._keyterms, self._eager_ends)
        self._agent_stream.set_agent_text(self._agent_text)
        return _SpeechStream(self, self._agent_stream, language or self._language, conn_options)

    async def _recognize_impl(self, *arguments: Any, **options: Any) -> stt.SpeechEvent:
        raise NotImplementedError("CausalTurnSTT supports only stream(); use Endpointer.transcribe for a recording")

    def _push_conversation_item(self, event: ConversationItemAddedEvent) -> None:
        item = event.item
        if item.type == "message" and item.role == "assistant" and item.text_content:
            self._agent_text = item.text_content
            if self._agent_stream:
                self._agent_stream.set_agent_text(self._agent_text)


class _SpeechStream(stt.SpeechStream):
    def __init__(self, plugin: CausalTurnSTT, agent_stream: AgentStream, language: str, options: APIConnectOptions):
        self._agent_stream = agent_stream
        self._language = language
        super().__init__(stt=plugin, conn_options=options, sample_rate=SAMPLE_RATE)

    async def _run(self) -> None:
        forwarding = asyncio.create_task(self._forward_audio())
        try:
            async for event in self._agent_stream.read_events():
                self._send_event(event)
        finally:
            forwarding.cancel()

    async def _forward_audio(self) -> None:
        async for item in self._input_ch:
            if isinstance(item, rtc.AudioFrame):
                self._agent_stream.push_audio(item.data.tobytes())
            else:
                self._agent_stream.end_turn()
        self._agent_stream.close()

    def _send_event(self, event: Event) -> None:
        if event.event == "start":
            self._event_ch.send_nowait(stt.SpeechEvent(stt.SpeechEventType.START_OF_SPEECH))
        transcript = stt.SpeechData(self._language, event.text or "", metadata={"p_end": event.p_end})
        if words := event.words:
            offset = self.start_time_offset
            transcript.words = [
                TimedString(word.word, word.start + offset, word.end + offset, word.confidence, offset)
                for word in words
            ]
            transcript.start_time, transcript.end_time = words[0].start + offset, words[-1].end + offset
            transcript.confidence = fmean(word.confidence for word in words)
        self._event_ch.send_nowait(stt.SpeechEvent(_TRANSCRIPT_TYPES[event.event], alternatives=[transcript]))
        if event.event == "end":
            self._event_ch.send_nowait(stt.SpeechEvent(stt.SpeechEventType.END_OF_SPEECH))

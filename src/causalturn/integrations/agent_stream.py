"""The framework-independent part of the plugins."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial

from causalturn.core.events import Event
from causalturn.streaming.endpointer import Endpointer
from causalturn.streaming.live_calls import build_context, compute_stall_timeout
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message

_MAX_SENTENCE_LENGTH = 200
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])(?<!\bMr\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bMrs\.)\s+(?![a-z])")
_BYTES_PER_SAMPLE = 2


def extract_last_sentence(text: str) -> str:
    """Return the last question in `text`, which the caller is about to answer, or else its last sentence."""
    sentences = _SENTENCE_BOUNDARY.split(" ".join(text.split()))
    sentence = next((sentence for sentence in reversed(sentences) if sentence.endswith("?")), sentences[-1])
    return sentence if len(sentence) <= _MAX_SENTENCE_LENGTH else sentence[-_MAX_SENTENCE_LENGTH:].partition(" ")[2]


class AgentStream:
    """One call of a voice agent. The input methods never block, and take effect in order during `read_events`.

    Args:
        endpointer: The engine and the policy.
        rate: The sample rate of the 16-bit mono audio.
        keyterms: Hotwords, which precede the agent's sentence in the context.
        eager_ends: Whether to emit `eager_end` and `resumed` events, at the policy's `eager_threshold`.
    """

    def __init__(self, endpointer: Endpointer, rate: int, keyterms: Sequence[str], eager_ends: bool):
        self._policy = endpointer.policy if eager_ends else endpointer.policy.copy_with(eager_threshold=None)
        self._rate = rate
        self._keyterms = keyterms
        context = build_context(keyterms, "")
        self._stream = Endpointer.from_engine(endpointer.engine, self._policy).stream_async(rate, context)
        # None closes the stream.
        self._operations: asyncio.Queue[Callable[[], Awaitable[list[Event]]] | None] = asyncio.Queue()
        # The event loop time at which the open turn ends for lack of audio, as when the caller is muted.
        self._stall_deadline: float | None = None

    def push_audio(self, audio: bytes) -> None:
        self._operations.put_nowait(partial(self._feed_audio, audio))

    def set_agent_text(self, text: str) -> None:
        """Put the last sentence of the agent's reply `text` in the context."""
        self._operations.put_nowait(partial(self._set_agent_sentence, extract_last_sentence(text)))

    def end_turn(self) -> None:
        self._operations.put_nowait(self._stream.end_turn)

    def close(self) -> None:
        """End the open turn, and then `read_events`."""
        self._operations.put_nowait(None)

    async def read_events(self) -> AsyncIterator[Event]:
        """Process the input and yield its events until `close`."""
        while operation := await self._wait_for_operation():
            for event in await operation():
                yield event
        for event in await self._stream.close():
            yield event

    async def _wait_for_operation(self) -> Callable[[], Awaitable[list[Event]]] | None:
        try:
            async with asyncio.timeout_at(self._stall_deadline):
                return await self._operations.get()
        except TimeoutError:
            self._stall_deadline = None
            return self._stream.end_turn

    async def _feed_audio(self, audio: bytes) -> list[Event]:
        events = await self._stream.feed(audio)
        stall_timeout = compute_stall_timeout(self._policy, len(audio) / _BYTES_PER_SAMPLE / self._rate)
        self._stall_deadline = asyncio.get_running_loop().time() + stall_timeout
        return events

    async def _set_agent_sentence(self, sentence: str) -> list[Event]:
        try:
            await self._stream.set_context(build_context(self._keyterms, sentence))
        except InputError as error:
            log_message(f"the agent's sentence is left out of the context: {error}")
            await self._stream.set_context(build_context(self._keyterms, ""))
        return []

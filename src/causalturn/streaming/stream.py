"""The live interface to one session, with blocking and asyncio variants."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from causalturn.core.events import Event
from causalturn.inference.engine import Engine
from causalturn.streaming.driver import run_sessions
from causalturn.streaming.packet_decoder import Encoding, Packet, PacketDecoder
from causalturn.streaming.session import Session
from causalturn.streaming.state import SessionState


class Stream:
    """One call. Each method blocks until the audio so far is decoded. `Endpointer.stream` creates one."""

    def __init__(self, engine: Engine, session: Session, rate: int, encoding: Encoding = "linear16"):
        self._engine = engine
        self._session = session
        self._decoder = PacketDecoder(rate, encoding)

    def feed(self, packet: Packet) -> list[Event]:
        """Append mono audio of any length, and return the events that it causes.

        Args:
            packet: Floats from -1 to 1 or int16 samples, of shape (n,) or (n, 1); or bytes in the stream's encoding.
        """
        self._session.push_audio(self._decoder.decode(packet))
        return self._run_session()

    def set_context(self, text: str) -> None:
        """Replace the context for all further decodes, for example with the agent's last sentence.

        Raises `InputError`, and keeps the previous context, if `text` exceeds the model's context limit.
        """
        self._engine.validate_context(text)
        self._session.set_context(text.strip())

    def end_turn(self) -> list[Event]:
        """End the open turn, if there is one, and return its events. The stream stays open."""
        self._session.force_end()
        return self._run_session()

    def close(self) -> list[Event]:
        """End the open turn, if there is one, and return its events. The stream accepts no more audio."""
        if self._session.state is SessionState.CLOSED:
            return []
        self._session.push_audio(self._decoder.flush())
        self._session.close()
        return self._run_session()

    def _run_session(self) -> list[Event]:
        run_sessions(self._engine, [self._session])
        return self._session.pop_events()


class AsyncStream:
    """A `Stream` whose methods run in a worker thread, in call order. `Endpointer.stream_async` creates one.

    If the caller of a method is cancelled, the method still completes, and the next call returns its events.
    """

    def __init__(self, stream: Stream):
        self._stream = stream
        # The thread exits when this object is garbage collected.
        self._executor = ThreadPoolExecutor(1, "causalturn-stream")
        self._events: deque[Event] = deque()

    async def feed(self, packet: Packet) -> list[Event]:
        """As `Stream.feed`. `packet` must not be modified until this returns."""
        return await self._collect_events(lambda: self._stream.feed(packet))

    async def set_context(self, text: str) -> None:
        """As `Stream.set_context`."""
        await self._run_in_worker(lambda: self._stream.set_context(text))

    async def end_turn(self) -> list[Event]:
        """As `Stream.end_turn`."""
        return await self._collect_events(self._stream.end_turn)

    async def close(self) -> list[Event]:
        """As `Stream.close`."""
        return await self._collect_events(self._stream.close)

    async def _collect_events(self, method: Callable[[], list[Event]]) -> list[Event]:
        await self._run_in_worker(lambda: self._events.extend(method()))
        return [self._events.popleft() for _ in range(len(self._events))]

    async def _run_in_worker(self, function: Callable[[], None]) -> None:
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._executor, function))

"""One call: applies a websocket's messages to a session in order, and sends the session's events."""

import asyncio
import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

from pydantic import ValidationError
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from causalturn.core.samples import SAMPLE_RATE
from causalturn.serving.config import ServerConfig
from causalturn.serving.metrics import ServerMetrics
from causalturn.serving.protocol import CONTROL_MESSAGE, AgentSaid, Configure, Query, Thresholds, TurnInfoEncoder
from causalturn.serving.scheduler import EngineError, Priority, Scheduler
from causalturn.streaming.endpointer import Endpointer
from causalturn.streaming.live_calls import build_context, compute_stall_timeout
from causalturn.streaming.packet_decoder import PacketDecoder
from causalturn.streaming.session import Session
from causalturn.streaming.state import SessionState, Step, StepKind
from causalturn.utils.errors import InputError, format_validation_error
from causalturn.utils.logging import log_message

#: The limits on input that has been received but not processed.
MAX_BUFFERED_SECONDS, MAX_BUFFERED_MESSAGES = 300, 50_000
#: The seconds for which a client may send nothing, and may block a send.
IDLE_TIMEOUT, SEND_TIMEOUT = 600, 10
# A call that is this many seconds ahead of real time is a file upload, whose ends are not urgent.
_UPLOAD_LEAD_SECONDS = 2
# A turn's first transcript interrupts the agent, so partial steps are required up to this segment length.
_TURN_START_SAMPLES = 2 * SAMPLE_RATE
_MAX_DESCRIPTION_LENGTH = 300


class _CallError(Exception):
    """Ends the call with an `Error` message."""

    def __init__(self, code: str, description: str, close_code: CloseCode = CloseCode.POLICY_VIOLATION):
        super().__init__(description)
        self.code, self.close_code = code, close_code


class Call:
    """The state of one connection. The constructor raises `InputError` if the keyterms exceed the context limit."""

    def __init__(
        self,
        connection: ServerConnection,
        query: Query,
        endpointer: Endpointer,
        scheduler: Scheduler,
        config: ServerConfig,
        metrics: ServerMetrics,
    ):
        self.request_id = str(uuid4())
        self._connection = connection
        self._engine = endpointer.engine
        self._scheduler = scheduler
        self._log_turns = config.log_turns
        self._metrics = metrics
        policy = endpointer.policy.copy_with(eager_threshold=config.eager_threshold, count_inner_markers=False)
        self._session = Session(query.apply_to(policy))
        self._decoder = PacketDecoder(query.sample_rate, query.encoding)
        self._encoder = TurnInfoEncoder(bool(query.numerals))
        self._set_context(query.keyterm, "")
        self._sequence_ids = count()
        # None requests a shutdown.
        self._message_queue: asyncio.Queue[bytes | str | None] = asyncio.Queue()
        self._bytes_per_sample = query.bytes_per_sample
        self._bytes_per_second = query.sample_rate * query.bytes_per_sample
        self._buffered_bytes = 0
        self._incomplete_sample = b""
        self._start_time = time.monotonic()
        # The event loop time at which the open turn ends for lack of audio.
        self._stall_deadline: float | None = None

    async def run(self) -> None:
        """Serve the call until either side closes it."""
        with suppress(ConnectionClosed, TimeoutError):
            await self._send_message("Connected")
            try:
                await self._run_tasks()
            except _CallError as error:
                self._metrics.call_errors.labels(error.code).inc()
                await self._send_message("Error", code=error.code, description=str(error))
                await self._connection.close(error.close_code, error.code)

    def request_shutdown(self) -> None:
        """Process the messages received so far, end the open turn, and close the connection with code 1001."""
        self._message_queue.put_nowait(None)

    async def _run_tasks(self) -> None:
        tasks = [asyncio.create_task(self._receive_messages()), asyncio.create_task(self._process_messages())]
        try:
            await next(asyncio.as_completed(tasks))
        except EngineError as error:
            raise _CallError("INTERNAL_SERVER_ERROR", str(error), CloseCode.INTERNAL_ERROR) from error
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _receive_messages(self) -> None:
        async for message in self._connection:
            self._buffered_bytes += len(message)
            is_over_duration = self._buffered_bytes > MAX_BUFFERED_SECONDS * self._bytes_per_second
            if is_over_duration or self._message_queue.qsize() >= MAX_BUFFERED_MESSAGES:
                limit = f"{MAX_BUFFERED_SECONDS} s of audio or {MAX_BUFFERED_MESSAGES} messages"
                raise _CallError("BUFFER_FULL", f"over {limit} are unprocessed: send more slowly")
            self._message_queue.put_nowait(message)

    async def _process_messages(self) -> None:
        while self._session.state is not SessionState.CLOSED:
            message = await self._wait_for_message()
            if message is None:
                await self._close_stream()
                await self._connection.close(CloseCode.GOING_AWAY, "the server is shutting down")
                return
            if isinstance(message, bytes):
                await self._handle_audio(message)
            else:
                await self._handle_control_message(message)
            self._buffered_bytes -= len(message)
            await asyncio.sleep(0)

    async def _wait_for_message(self) -> bytes | str | None:
        """Return the next message. Meanwhile, end the open turn if its audio has stalled."""
        if self._stall_deadline is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._stall_deadline):
                    return await self._message_queue.get()
            self._stall_deadline = None
            self._session.force_end()
            await self._run_session(flush_trigger="timeout")
        try:
            async with asyncio.timeout(IDLE_TIMEOUT):
                return await self._message_queue.get()
        except TimeoutError:
            raise _CallError("IDLE", f"no message arrived for {IDLE_TIMEOUT} s") from None

    async def _handle_audio(self, message: bytes) -> None:
        if not message:
            return
        audio = self._incomplete_sample + message
        length = len(audio) - len(audio) % self._bytes_per_sample
        audio, self._incomplete_sample = audio[:length], audio[length:]
        # One second at a time, so that a large message does not block the event loop.
        for start in range(0, length, self._bytes_per_second):
            self._session.push_audio(self._decoder.decode(audio[start : start + self._bytes_per_second]))
            await self._run_session()
            await asyncio.sleep(0)
        packet_seconds = len(message) / self._bytes_per_second
        self._metrics.audio_seconds.inc(packet_seconds)
        stall_deadline = asyncio.get_running_loop().time() + compute_stall_timeout(self._session.policy, packet_seconds)
        self._stall_deadline = stall_deadline if self._session.has_open_turn else None

    async def _handle_control_message(self, text: str) -> None:
        try:
            message = CONTROL_MESSAGE.validate_json(text)
        except ValidationError as error:
            description = format_validation_error(error)[:_MAX_DESCRIPTION_LENGTH]
            if error.errors()[0]["loc"][:1] == ("Configure",):
                await self._send_configure_failure("INVALID_CONFIGURE", description)
            else:
                await self._send_message("Warning", code="UNPARSABLE_CLIENT_MESSAGE", description=description)
            return
        if isinstance(message, Configure):
            await self._apply_configure(message)
        elif isinstance(message, AgentSaid):
            try:
                self._set_context(self._keyterms, message.text)
            except InputError as error:
                await self._send_message("Warning", code="CONTEXT_TOO_LONG", description=str(error))
        elif message.type == "ForceEndTurn":
            await self._force_end()
        elif message.type == "CloseStream":
            await self._close_stream()

    async def _apply_configure(self, message: Configure) -> None:
        """Apply all of `message`, or none of it."""
        try:
            if message.keyterms is not None:
                self._set_context(message.keyterms, self._agent_sentence)
        except InputError as error:
            await self._send_configure_failure("CONTEXT_TOO_LONG", str(error))
            return
        if message.thresholds:
            self._session.set_policy(message.thresholds.apply_to(self._session.policy))
        if message.numerals is not None:
            self._encoder.numerals = message.numerals
        thresholds = Thresholds.from_policy(self._session.policy).to_message()
        await self._send_message(
            "ConfigureSuccess", thresholds=thresholds, keyterms=self._keyterms, numerals=self._encoder.numerals
        )
        await self._run_session()

    def _set_context(self, keyterms: Sequence[str], agent_sentence: str) -> None:
        context = build_context(keyterms, agent_sentence)
        self._engine.validate_context(context)
        self._keyterms: list[str] = list(keyterms)
        self._agent_sentence: str = agent_sentence
        self._session.set_context(context)
        self._encoder.context = context

    async def _force_end(self) -> None:
        turn_index = self._encoder.turn_index
        self._session.force_end()
        await self._run_session()
        if self._encoder.turn_index == turn_index:
            await self._send_message("Warning", code="FORCE_END_TURN_NO_ACTIVE_TURN", description="no turn is open")

    async def _close_stream(self) -> None:
        self._session.push_audio(self._decoder.flush())
        self._session.close()
        await self._run_session()

    async def _run_session(self, flush_trigger: str = "manual") -> None:
        """Process all buffered audio and send its events. A forced end is reported as `flush_trigger`."""
        while True:
            step = self._session.get_next_step()
            for event in self._session.pop_events():
                if event.event == "start":
                    self._encoder.window_start = self._session.turn_start_seconds
                await self._send_turn_infos(self._encoder.encode_event(event, flush_trigger))
                if self._log_turns and event.event == "end":
                    log_message(event.to_json(self.request_id))
            if step is None:
                break
            await self._run_step(step)
        await self._send_turn_infos(self._encoder.encode_updates(self._session.audio_seconds))

    async def _run_step(self, step: Step) -> None:
        hypothesis = await self._scheduler.decode(self._session.build_request(step), self._get_priority(step))
        if hypothesis is None:
            self._session.skip_step()
            return
        if step.kind is not StepKind.TURN_CONTEXT and hypothesis.text:
            self._encoder.confidence = hypothesis.confidence
        self._session.complete_step(hypothesis)

    def _get_priority(self, step: Step) -> Priority:
        if step.kind is StepKind.EAGER:
            return Priority.EAGER
        if step.kind is StepKind.PARTIAL:
            may_start_turn = not step.is_turn_started and step.end - step.start <= _TURN_START_SAMPLES
            return Priority.REQUIRED if may_start_turn else Priority.PARTIAL
        return Priority.DECISION if step.may_end_turn and not self._is_upload() else Priority.REQUIRED

    def _is_upload(self) -> bool:
        """A backlog alone does not make an upload: a live call that the server has delayed has one too."""
        buffered_seconds = self._buffered_bytes / self._bytes_per_second
        lead_seconds = self._session.audio_seconds + buffered_seconds - (time.monotonic() - self._start_time)
        return min(buffered_seconds, lead_seconds) >= _UPLOAD_LEAD_SECONDS

    async def _send_turn_infos(self, turn_infos: Iterable[dict[str, Any]]) -> None:
        for fields in turn_infos:
            if trigger := fields.get("trigger"):
                self._metrics.turn_ends.labels(trigger).inc()
            await self._send_message("TurnInfo", **fields)

    async def _send_configure_failure(self, code: str, description: str) -> None:
        """Deepgram's SDK reads `code`, and Pipecat reads `error_code`."""
        await self._send_message("ConfigureFailure", code=code, error_code=code, description=description)

    async def _send_message(self, message_type: str, **fields: Any) -> None:
        header = {"type": message_type, "request_id": self.request_id, "sequence_id": next(self._sequence_ids)}
        async with asyncio.timeout(SEND_TIMEOUT):
            await self._connection.send(json.dumps(header | fields))

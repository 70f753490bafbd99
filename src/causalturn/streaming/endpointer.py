"""The Python interface: a loaded adapter that transcribes files, arrays and live streams."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from causalturn.audio.decoding import read_blocks
from causalturn.core.events import Event
from causalturn.core.language import ENGLISH
from causalturn.core.policy import Policy
from causalturn.core.samples import SAMPLE_RATE, Samples
from causalturn.inference.engine import Engine
from causalturn.inference.loading import load_engine
from causalturn.models.adapter_record import read_adapter_record, resolve_adapter_directory
from causalturn.streaming.driver import run_sessions
from causalturn.streaming.packet_decoder import Encoding
from causalturn.streaming.session import Session
from causalturn.streaming.state import SessionState
from causalturn.streaming.stream import AsyncStream, Stream
from causalturn.utils.allocator import retain_freed_memory
from causalturn.utils.errors import InputError

_MAX_FILES_PER_BATCH = 32


class Endpointer:
    """An engine and a policy, shared by any number of streams.

    Args:
        adapter: The directory or Hugging Face id of an adapter or an export; by default the pretrained adapter.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        precision: `auto`, `int8`, `fp32` or `bf16`. `auto` is int8 for Whisper on a CPU, and otherwise fp32.
        language: The ISO 639-1 code of the speech; by default the adapter's language.
        **policy: Overrides of the adapter's stored `Policy`.
    """

    def __init__(
        self,
        adapter: str | Path | None = None,
        *,
        device: str = "auto",
        precision: str = "auto",
        language: str | None = None,
        **policy: Any,
    ):
        directory = resolve_adapter_directory(adapter)
        record = read_adapter_record(directory)
        self.language = language or record.language
        if self.language != ENGLISH and policy.get("format_numbers"):
            raise InputError(f"format_numbers=true needs the language {ENGLISH}, not {self.language}")
        self.policy = record.check_policy(record.policy.copy_with(**policy)).restrict_to_language(self.language)
        retain_freed_memory()
        self.engine = load_engine(directory, device, precision, language)

    @classmethod
    def from_pretrained(cls, id_or_directory: str | Path, **options: Any) -> Self:
        """Load an adapter or an export from a directory or from Hugging Face. `options` are the constructor's."""
        return cls(id_or_directory, **options)

    @classmethod
    def from_engine(cls, engine: Engine, policy: Policy, language: str = ENGLISH) -> Self:
        """Use an `engine` that is already loaded, such as a `causalturn.testing.engines.FunctionEngine`."""
        endpointer = cls.__new__(cls)
        endpointer.engine, endpointer.policy, endpointer.language = engine, policy, language
        return endpointer

    def create_session(self, context: str = "") -> Session:
        """Return a new session. Raises `InputError` if `context` exceeds the model's context limit."""
        self.engine.validate_context(context)
        return Session(self.policy, context.strip())

    def stream(self, rate: int = SAMPLE_RATE, context: str = "", encoding: Encoding = "linear16") -> Stream:
        """Open a live stream.

        Args:
            rate: The audio's sample rate in Hz.
            context: The initial text for the model's context slot.
            encoding: The format of packets that are bytes: `linear16`, `mulaw` or `alaw`.
        """
        return Stream(self.engine, self.create_session(context), rate, encoding)

    def stream_async(self, rate: int = SAMPLE_RATE, context: str = "", encoding: Encoding = "linear16") -> AsyncStream:
        """Open a live stream that never blocks the event loop. The arguments are those of `stream`."""
        return AsyncStream(self.stream(rate, context, encoding))

    def transcribe(
        self, audio: str | Path | NDArray[Any], context: str = "", channel: int | None = None, rate: int = SAMPLE_RATE
    ) -> list[Event]:
        """Return the events of one recording.

        Args:
            audio: A file, or an array of floats or int16 of shape (samples,) or (samples, channels).
            context: The text for the model's context slot.
            channel: The index of the channel to transcribe.
            rate: The sample rate of an array in Hz. A file states its own.
        """
        if isinstance(audio, str | os.PathLike):
            return [event for _, event in self.transcribe_many([audio], context, channel)]
        stream = self.stream(rate, context)
        return stream.feed(_select_channel(np.asarray(audio), channel)) + stream.close()

    def transcribe_many(
        self,
        paths: Sequence[str | Path],
        context: str = "",
        channel: int | None = None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Iterator[tuple[str | Path, Event]]:
        """Yield each file's path with each of its events, in the order of `paths`.

        Files are decoded in shared batches, which is faster than one by one and gives the same events.

        Args:
            paths: The audio files.
            context: The text for the model's context slot.
            channel: The index of the channel to transcribe.
            on_error: Receives the error of each unreadable file, whose audio then ends there. By default it is raised.
        """
        for batch in batched(paths, _MAX_FILES_PER_BATCH, strict=False):
            readers = [_read_file(path, channel, on_error) for path in batch]
            if len(readers) == 1:  # there is nothing to batch, so small blocks give the first events sooner
                readers = [_split_into_seconds(readers[0])]
            yield from ((batch[index], event) for index, event in self._transcribe_batch(readers, context))

    def _transcribe_batch(self, readers: Sequence[Iterator[Samples]], context: str) -> Iterator[tuple[int, Event]]:
        """Yield each event with its reader's index, as soon as all earlier readers have finished."""
        sessions = [self.create_session(context) for _ in readers]
        index = 0
        while index < len(sessions):
            for session, reader in zip(sessions, readers, strict=True):
                if (block := next(reader, None)) is None:
                    session.close()
                else:
                    session.push_audio(block)
            run_sessions(self.engine, sessions)
            while index < len(sessions):
                yield from ((index, event) for event in sessions[index].pop_events())
                if sessions[index].state is not SessionState.CLOSED:
                    break
                index += 1


def _read_file(
    path: str | Path, channel: int | None, on_error: Callable[[InputError], None] | None
) -> Iterator[Samples]:
    try:
        yield from read_blocks(path, channel)
    except InputError as error:
        if on_error is None:
            raise
        on_error(error)


def _split_into_seconds(blocks: Iterator[Samples]) -> Iterator[Samples]:
    return (block[start : start + SAMPLE_RATE] for block in blocks for start in range(0, len(block), SAMPLE_RATE))


def _select_channel(audio: NDArray[Any], channel: int | None) -> NDArray[Any]:
    channel_count = audio.shape[1] if audio.ndim == 2 else 1
    if channel is None and channel_count > 1:
        raise InputError(f"audio of shape {audio.shape} has {channel_count} channels: choose one with `channel`")
    if not 0 <= (channel or 0) < channel_count:
        raise InputError(f"audio of shape {audio.shape} has no channel {channel}: channels are counted from 0")
    return audio[:, channel or 0] if audio.ndim == 2 else audio
